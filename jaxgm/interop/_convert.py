"""Other libraries' Gaussians and mixtures."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime.files import needing
from jaxgm._types import Gaussian, Mixture, SingularGaussian, check
from jaxgm.fit import Fit

CovarianceType = Literal["full", "tied", "diag", "spherical"]


def _matrices(covariances: np.ndarray, kind: str, count: int, dim: int) -> np.ndarray:
    if kind in ("full", "tied"):
        return np.broadcast_to(covariances, (count, dim, dim))
    return covariances.reshape(count, -1, 1) * np.eye(dim, dtype=covariances.dtype)


def from_sklearn(model: Any) -> Mixture:
    """The Mixture of a fitted GaussianMixture or BayesianGaussianMixture, of any type."""
    if not hasattr(model, "covariance_type") or not hasattr(model, "covariances_"):
        raise TypeError(f"`model` must be a fitted GaussianMixture, not {model!r}. Call its `fit`.")
    covariances = _matrices(model.covariances_, model.covariance_type, *model.means_.shape)
    return Mixture(model.weights_.astype(model.means_.dtype), Gaussian(model.means_, covariances))


def _own_type(fit: Fit) -> str:
    """A sphere is flat in a constant column."""
    kind = fit.state.covariance
    return kind if kind == "full" or (kind == "spherical" and fit.state.varying.all()) else "diag"


def to_sklearn(a: Mixture | Fit, covariance_type: CovarianceType | None = None) -> Any:
    """A fitted GaussianMixture with the same density, ready for `predict`, `score` and `sample`.

    `covariance_type` defaults to a fit's own, or to "full". One that would change the density is
    refused.
    """
    model = needing("sklearn.mixture", "sklearn", "to_sklearn").GaussianMixture
    kind = covariance_type or (_own_type(a) if isinstance(a, Fit) else "full")
    a = a.mixture if isinstance(a, Fit) else a
    if not isinstance(a, Mixture) or a.batch_shape or len(set(a.dims)) > 1:
        raise ValueError("`a` must be a single gm.Mixture, whose components share a dimension.")
    weights, means, chol = (np.array(x, np.float64) for x in jax.tree.leaves(a))
    full, roots = chol @ chol.mT, np.triu(np.linalg.inv(chol).mT)
    variances = np.linalg.diagonal(full).copy()
    forms = {"full": full, "tied": full[0], "diag": variances, "spherical": variances.mean(1)}
    check.one_of("covariance_type", kind, list(forms))
    change = roots.mT @ (_matrices(forms[kind], kind, *means.shape) - full) @ roots
    if not abs(change).max() <= epsilon(a.weights) ** 0.5:
        raise ValueError(f'These covariances are not "{kind}". Use covariance_type="full".')
    model = model(len(weights), covariance_type=kind)
    model.weights_, model.means_, model.covariances_ = weights / weights.sum(), means, forms[kind]
    if kind in ("full", "tied"):
        model.precisions_cholesky_ = roots if kind == "full" else roots[0]
        model.precisions_ = model.precisions_cholesky_ @ model.precisions_cholesky_.mT
    else:
        model.precisions_cholesky_, model.precisions_ = forms[kind] ** -0.5, 1 / forms[kind]
    model.n_features_in_, model.converged_, model.n_iter_ = means.shape[1], True, 0
    model.lower_bound_, model.lower_bounds_ = -np.inf, []  # A warm start goes on from these.
    return model


def from_scipy(distribution: Any) -> Gaussian:
    """The Gaussian of a frozen `scipy.stats.multivariate_normal`, or of a `norm` or `Normal`."""
    from scipy import stats

    if isinstance(distribution, type(stats.multivariate_normal(0))):
        flat = bool(distribution.cov_object.rank < distribution.dim)
        return Gaussian(distribution.mean, distribution.cov, allow_singular=flat)
    is_norm = getattr(getattr(distribution, "dist", None), "name", None) == "norm"
    if not is_norm and not isinstance(distribution, getattr(stats, "Normal", ())):
        raise TypeError(f"`distribution` must be one of SciPy's normals, not {distribution!r}.")
    variance = distribution.var() if is_norm else distribution.variance()
    return Gaussian(
        np.asarray(distribution.mean())[..., None], np.asarray(variance)[..., None, None]
    )


def to_scipy(p: Gaussian) -> Any:
    """A frozen `scipy.stats.multivariate_normal`, for a single Gaussian."""
    from scipy import stats

    if not isinstance(p, Gaussian) or p.batch_shape:
        raise ValueError("`p` must be a single gm.Gaussian. For a batch, convert each p[i].")
    if isinstance(p, SingularGaussian):
        mean, root = (np.asarray(x, np.float64) for x in (p.mean, p.factor))
        return stats.multivariate_normal(mean, root @ root.T, allow_singular=True)
    factor = stats.Covariance.from_cholesky(np.asarray(p.chol, np.float64))
    return stats.multivariate_normal(np.asarray(p.mean, np.float64), factor)


def from_numpyro(distribution: Any) -> Gaussian | Mixture:
    """From NumPyro's MultivariateNormal, Normal or `Normal.to_event(1)`, or a mixture of them.

    Batches carry over, and so do derivatives.
    """
    numpyro = needing("numpyro.distributions", "numpyro", "from_numpyro")
    if isinstance(distribution, numpyro.MixtureSameFamily):
        components: Any = from_numpyro(distribution.component_distribution)
        return Mixture(distribution.mixing_distribution.probs, components)
    inner = distribution
    while isinstance(inner, numpyro.Independent | numpyro.ExpandedDistribution):
        inner = inner.base_dist
    if not isinstance(inner, numpyro.MultivariateNormal | numpyro.Normal) or not (
        len(inner.event_shape) <= len(distribution.event_shape) <= 1
    ):
        raise TypeError(
            f"`distribution` must be a normal over a number or a vector, not {distribution!r}."
        )
    mean = jnp.broadcast_to(inner.loc, distribution.shape())
    if isinstance(inner, numpyro.MultivariateNormal):
        return Gaussian.from_cholesky(mean, inner.scale_tril)
    shape = distribution.batch_shape + (distribution.event_shape or (1,))
    scale = jnp.broadcast_to(inner.scale, mean.shape).reshape(*shape, 1)
    return Gaussian.from_cholesky(
        mean.reshape(shape), jnp.where(np.eye(shape[-1], dtype=bool), scale, 0)
    )


def to_numpyro(p: Gaussian | Mixture) -> Any:
    """A MultivariateNormal, or for a mixture a MixtureSameFamily of them."""
    numpyro = needing("numpyro.distributions", "numpyro", "to_numpyro")
    if isinstance(p, Mixture):
        return numpyro.MixtureSameFamily(numpyro.Categorical(p.weights), to_numpyro(p.components))
    if not isinstance(p, Gaussian):
        raise TypeError("`p` must be a gm.Gaussian, or a gm.Mixture of equal dimensions.")
    return numpyro.MultivariateNormal(p.mean, scale_tril=p.to_dense().chol)
