"""scikit-learn estimators whose samples are Gaussians, named and called as pyRiemann's are.

They work in float64, whatever JAX's setting, and keep NumPy arrays. This needs scikit-learn.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn import covariance
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

import jaxgm as gm
from jaxgm._collections.arguments import check_collection
from jaxgm._distances.traits import Metric, traits_of
from jaxgm._runtime.chunks import rows_of
from jaxgm._runtime.devices import to_host
from jaxgm._types import Gaussian, as_batch, check

_ALIASES = {"riemann": "fisher_rao", "kullback": "kl", "kullback_sym": "jeffreys"}  # pyRiemann's.
_SHRUNK = {"oas": covariance.oas, "lwf": covariance.ledoit_wolf}
# For barycentres. A class's is an estimate, with a sampling error far above this. Features are
# compared across runs and libraries, so their reference gets pyRiemann's own tolerance.
_CENTROID_RTOL, _REFERENCE_RTOL = 1e-5, 1e-8
_FEW_ENTRIES = 2**18  # In the matrices of a table that takes a fraction of a second.


def _in_float64[F: Callable[..., Any]](method: F) -> Any:
    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64(True):
            return method(*args, **kwargs)

    return call


def _gaussians(X: Any) -> Gaussian:
    """A batch, a list of Gaussians, or covariances [n, k, k] with zero means."""
    if not isinstance(X := as_batch(X), Gaussian):
        matrices = check.as_array("X", X)
        if matrices.ndim != 3 or matrices.shape[1] != matrices.shape[2]:
            raise ValueError(
                f"`X` must be Gaussians, or covariances [n, k, k], not of shape {matrices.shape}. "
                "For epochs [n, channels, times], put gm.interop.Gaussians() first in a Pipeline."
            )
        X = Gaussian(np.zeros(matrices.shape[1], matrices.dtype), matrices)
    check_collection("X", X)
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), X)


def _metric(metric: Any, job: str) -> Metric:
    """From a function, the name of one, or a dict of those by `job`."""
    if callable(metric := metric[job] if isinstance(metric, dict) else metric):
        return metric
    known = {name: f for name, f in vars(gm).items() if traits_of(f).declared}
    names = sorted(name for name, f in known.items() if not traits_of(f).similarity)
    return known[check.one_of("metric", _ALIASES.get(metric, metric), names, "a function")]


def _centre(metric: Any, items: Gaussian, weights: Any, rtol: float) -> Gaussian:
    """Under `fisher_rao`, if the metric has no barycentre of its own."""
    traits = traits_of(chosen := _metric(metric, "mean"))
    chosen = chosen if traits.geometry or traits.centre else gm.fisher_rao
    centre = to_host(gm.barycenter(items, weights, metric=chosen, rtol=rtol))
    check.refuse(np.isnan(centre.mean).any(), "X", "is too widely spread to have a barycentre.")
    return centre


def _to_centroids(metric: Any, items: Gaussian, centroids: Gaussian) -> Any:
    """`pairwise`. For a small table, the solver that found them is quicker than compiling another.

    One that keeps a memory gives every digit, if it is allowed no slack.
    """
    own, of_mean = (traits_of(_metric(metric, job)) for job in ("distance", "mean"))
    alike = type(items) is type(centroids) and items.dim == centroids.dim
    small = len(items) * len(centroids) * items.dim**2 <= _FEW_ENTRIES
    if alike and small and own.geometry and own == of_mean and not own.squared:
        column = rows_of(items, (slice(None), None))
        follow, memory = own.geometry.follower(column, _CENTROID_RTOL)
        if memory is not None:
            return np.sqrt(np.maximum(follow(centroids, column, np.zeros(()), memory)[0], 0))
    return gm.pairwise(_metric(metric, "distance"), items, centroids)


def _solved(values: Any) -> np.ndarray:
    check.refuse(np.isnan(values := np.array(values)).any(1), "X", "is too far to measure.")
    return values


def _chances(metric: Metric, distances: np.ndarray) -> np.ndarray:
    """As pyRiemann has them. Its d² is twice ours."""
    return softmax(-2 * distances ** (1 if traits_of(metric).squared else 2), 1)


class Gaussians(TransformerMixin, BaseEstimator):
    """From epochs [n, channels, times], as in MNE, to a batch of n Gaussians over the channels.

    It takes the place of pyRiemann's `Covariances`, and keeps the means. In a list, the epochs may
    differ in length.

    Args:
        estimator: "scm" is `Gaussian.from_samples`. "oas" and "lwf" are scikit-learn's shrunk
            covariances, which suit channels that share a unit.
        shrinkage, shrink_to: for "scm", as in `Gaussian.from_samples`.
    """

    def __init__(
        self, estimator: str = "scm", *, shrinkage: Any = 0.0, shrink_to: Any = "diagonal"
    ) -> None:
        self.estimator = estimator
        self.shrinkage = shrinkage
        self.shrink_to = shrink_to

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """It learns nothing."""
        return self

    @_in_float64
    def transform(self, X: Any) -> Gaussian:
        """One Gaussian for each epoch."""
        check.one_of("estimator", self.estimator, ["scm", *_SHRUNK])
        epochs = [np.asarray(check.as_array("X", epoch), np.float64).T for epoch in X]
        if not epochs or any(epoch.ndim != 2 for epoch in epochs):
            raise ValueError("`X` must be [n, channels, times], or a list of [channels, times].")
        if self.estimator == "scm":
            options = {"shrinkage": self.shrinkage, "shrink_to": self.shrink_to}
            return to_host(Gaussian.from_samples(epochs, **options))
        if np.any(self.shrinkage):
            raise ValueError(f'`shrinkage` is for "scm". {self.estimator!r} chooses its own.')
        covariances = [_SHRUNK[self.estimator](epoch)[0] for epoch in epochs]
        return to_host(Gaussian(np.array([x.mean(0) for x in epochs]), np.array(covariances)))


class _Classifier(ClassifierMixin, BaseEstimator):
    def _labelled(self, X: Any, y: ArrayLike) -> tuple[Gaussian, np.ndarray]:
        """The Gaussians, and each one's place in `classes_`."""
        items, y = _gaussians(X), column_or_1d(y, warn=True)
        check_consistent_length(items.mean, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return items, labels

    def fit_predict(self, X: Any, y: ArrayLike) -> np.ndarray:
        """`fit`, and then `predict`."""
        return self.fit(X, y).predict(X)


class MDM(TransformerMixin, _Classifier):
    """Minimum distance to mean: the class whose barycentre is nearest.

    Each of these estimators takes a batch or a list of Gaussians, or covariances [n, k, k].

    Args:
        metric: a distance, its name, or {"mean": ..., "distance": ...}. "riemann" is `fisher_rao`,
            which also gives the barycentres for a distance that has none.
        n_jobs: unused, since every core is.

    Attributes:
        classes_, centroids_: the labels, and a batch of their barycentres.
    """

    def __init__(self, metric: Any = "fisher_rao", n_jobs: int | None = 1) -> None:
        self.metric = metric
        self.n_jobs = n_jobs

    @_in_float64
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find each class's barycentre."""
        items, labels = self._labelled(X, y)
        weights = np.asarray(check.as_weights(sample_weight, len(items), np.float64))
        classes = (labels == label for label in range(len(self.classes_)))
        centres = [
            _centre(self.metric, items[own], weights[own], _CENTROID_RTOL) for own in classes
        ]
        self.centroids_ = to_host(gm.stack(centres))
        return self

    @_in_float64
    def transform(self, X: Any) -> np.ndarray:
        """[n, classes]: the distance to each barycentre."""
        check_is_fitted(self)
        return _solved(_to_centroids(self.metric, _gaussians(X), self.centroids_))

    def predict(self, X: Any) -> np.ndarray:
        """The nearest class."""
        nearest = self.transform(X).argmin(1)
        return self.classes_[nearest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """In proportion to exp(-2d²). These are not calibrated."""
        return _chances(_metric(self.metric, "distance"), self.transform(X))


class KNN(_Classifier):
    """The commonest class among the nearest training items. A tie goes to the first class.

    Args:
        n_neighbors: how many vote.
        metric, n_jobs: as for `MDM`.
    """

    def __init__(
        self, n_neighbors: int = 5, metric: Any = "fisher_rao", n_jobs: int | None = 1
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.n_jobs = n_jobs

    @_in_float64
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Keep the items and their classes."""
        _metric(self.metric, "distance")
        self.gaussians_, self.labels_ = self._labelled(X, y)
        if check.whole_number("n_neighbors", self.n_neighbors, 1) > len(self.labels_):
            raise ValueError(f"`n_neighbors` is past the {len(self.labels_)} training items.")
        return self

    @_in_float64
    def kneighbors(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The distances to the nearest training items, and their indices: [n, n_neighbors]."""
        check_is_fitted(self)
        metric = _metric(self.metric, "distance")
        distances, indices = gm.nearest(metric, _gaussians(X), self.gaussians_, self.n_neighbors)
        return _solved(distances), np.array(indices)

    def _votes(self, indices: np.ndarray, weights: Any) -> np.ndarray:
        votes = np.zeros((len(indices), len(self.classes_)))
        np.add.at(votes, (np.arange(len(indices))[:, None], self.labels_[indices]), weights)
        return votes

    def predict(self, X: Any) -> np.ndarray:
        """By one vote each."""
        commonest = self._votes(self.kneighbors(X)[1], 1).argmax(1)
        return self.classes_[commonest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """By votes in proportion to exp(-2d²), as in pyRiemann, so `predict` can differ."""
        distances, indices = self.kneighbors(X)
        return self._votes(indices, _chances(_metric(self.metric, "distance"), distances))


class TangentSpace(TransformerMixin, BaseEstimator):
    """From Gaussians to k(k + 3) / 2 features: the `coordinates` of their `log` at the barycentre.

    Args:
        metric: as for `MDM`. It chooses the barycentre, and the map is always Fisher-Rao's.
        tsupdate: use the barycentre of each set that is transformed, which recentres it.

    Attributes:
        reference_: the barycentre of the training set.
    """

    def __init__(self, metric: Any = "fisher_rao", tsupdate: bool = False) -> None:
        self.metric = metric
        self.tsupdate = tsupdate

    @_in_float64
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the barycentre."""
        self.reference_ = _centre(self.metric, _gaussians(X), sample_weight, _REFERENCE_RTOL)
        return self

    @_in_float64
    def transform(self, X: Any) -> np.ndarray:
        """[n, k(k + 3) / 2]."""
        check_is_fitted(self)
        items = _gaussians(X)
        at = (
            _centre(self.metric, items, None, _REFERENCE_RTOL) if self.tsupdate else self.reference_
        )
        return _solved(gm.coordinates(at, gm.log(at, items)))

    @_in_float64
    def inverse_transform(self, X: Any) -> Gaussian:
        """The Gaussians that have these features."""
        check_is_fitted(self)
        return to_host(gm.exp(self.reference_, gm.from_coordinates(self.reference_, X)))
