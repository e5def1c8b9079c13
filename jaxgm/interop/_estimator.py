"""The fits that choose their own size, as scikit-learn estimators. This needs scikit-learn."""

import warnings
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxgm import fit
from jaxgm._types.check import refuse_masks
from jaxgm.fit import Fit


class _Estimator(DensityMixin, BaseEstimator):
    _ADVICE = ""  # For a fit that did not converge.

    def _fitted(self, key: Array, points: np.ndarray) -> Fit:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit the rows of `X`."""
        refuse_masks("X", X)
        points = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        key = jax.random.key(check_random_state(self.random_state).randint(2**31))
        with jax.enable_x64(True):
            found = self._fitted(key, points)
            arrays = found.weights, found.means, found.covariances
            self.weights_, self.means_, self.covariances_ = map(np.array, arrays)
        self.n_components_, self.n_iter_ = found.n_components, found.steps
        self.fit_, self.converged_ = found, found.converged
        self.labels_ = self._apply("predict", points).astype(np.intp)
        if not self.converged_:
            message = f"{type(self).__name__} did not converge.{self._ADVICE}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _points(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        refuse_masks("X", X)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _apply(self, method: str, points: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.array(getattr(self.fit_, method)(points))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's most responsible component."""
        return self._apply("predict", self._points(X)).astype(np.intp)

    def fit_predict(self, X: ArrayLike, y: None = None) -> np.ndarray:
        """`fit`, and then `labels_`."""
        return self.fit(X).labels_

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each component's responsibility for each row."""
        return self._apply("predict_proba", self._points(X))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Each row's log density."""
        return self._apply("log_prob", self._points(X))

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The mean log density."""
        return float(self.score_samples(X).mean())


class AutoMixture(_Estimator):
    """A mixture that chooses its number of components and kind of covariance, by `fit.auto`.

    The parameters are `fit.auto`'s. It works in float64, whatever JAX's setting.

    Attributes:
        n_components_, weights_, means_, covariances_, converged_, n_iter_: as GaussianMixture's.
        covariance_type_: "full" or "diag".
        labels_: each training point's component.
        fit_: the `fit.Fit`.
    """

    def __init__(
        self,
        *,
        covariance: Any = None,
        max_components: int = 1000,
        resolution: Any = None,
        random_state: Any = None,
    ) -> None:
        self.covariance = covariance
        self.max_components = max_components
        self.resolution = resolution
        self.random_state = random_state

    def _fitted(self, key: Array, points: np.ndarray) -> Fit:
        names = "covariance", "max_components", "resolution"
        found = fit.auto(
            key, points, progress=False, **{name: getattr(self, name) for name in names}
        )
        self.covariance_type_ = found.state.covariance.replace("diagonal", "diag")
        return found


class EGM(_Estimator):
    """A mixture of spherical Gaussians that chooses its own number of components, by `fit.egm`.

    The parameters are `fit.egm`'s. It works in float64, whatever JAX's setting.

    Attributes:
        n_components_, weights_, means_, covariances_, converged_, n_iter_: as GaussianMixture's.
        labels_: each training point's component.
        fit_: the `fit.Fit`.
    """

    covariance_type = "spherical"
    _ADVICE = " Raise `max_iter`."

    def __init__(
        self,
        *,
        size: int | None = None,
        tau: float = 0.55,
        expansion: float = 0.2,
        max_iter: int = 200,
        tol: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.size = size
        self.tau = tau
        self.expansion = expansion
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fitted(self, key: Array, points: np.ndarray) -> Fit:
        settings: Any = {name: getattr(self, name) for name in ("size", "tau", "expansion", "tol")}
        return fit.egm(key, points, max_steps=self.max_iter, progress=False, **settings)
