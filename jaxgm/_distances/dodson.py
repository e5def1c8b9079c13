"""Dodson's measures for two Gaussians: equations 2, 3 and 4, and their sum."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._distances.pair import Pair, leaves, pair_function
from jaxgm._gaussian import Gaussian
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched_scalar
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.scalars import log, nan_unless, root, root_unless
from jaxgm._linalg.spectral import singular_sum
from jaxgm._linalg.traces import relative_sum

Spectrum = Callable[[Array], Array]


def squared_log_spectrum(factor: Array) -> Array:
    """Equation 4, squared: ½ Σ log² λ over the eigenvalues of factor factorᵀ."""
    return singular_sum(lambda s: 2 * jnp.log(s) ** 2, factor, svd(factor))


def _squared_log(x: Array) -> Array:
    return x.__array_namespace__().log(x) ** 2


def _quick_log_spectrum(factor: Array) -> Array:
    """The same, sooner, or NaN if that would lose digits. `factor` is block triangular."""
    k, (relative, mean) = len(factor), relative_sum(_squared_log, factor)
    logs = 2 * dense.log_determinant(factor)
    total = (relative + (logs**2 - (logs - k * log(mean)) ** 2) / k) / 2
    return nan_unless(total > k / 64, total)


def squared_mahalanobis(pair: Pair) -> tuple[Array, Array]:
    """Equation 2, squared, under the covariance of p and under that of q."""
    forward, backward = pair.whitened_mean(), pair.swapped().whitened_mean()
    return dense.squared_norm(forward), dense.squared_norm(backward)


def _squared_mean_distance(pair: Pair) -> Array:
    a, b = squared_mahalanobis(pair)
    # At equal means the roots have no derivative, but their product tends to (a + b) / 2 at p = q.
    return (a + b + 2 * jnp.where(a + b == 0, (a + b) / 2, root(a) * root(b))) / 4


def _squared_covariance_distance(spectrum: Spectrum, pair: Pair) -> Array:
    return spectrum(pair.whitened()[1])


def _squared_dodson(spectrum: Spectrum, pair: Pair) -> Array:
    a, b = _squared_mean_distance(pair), _squared_covariance_distance(spectrum, pair)
    return a + b + 2 * root(a) * root(b)


def spectral_function(formula: Callable[[Spectrum, Pair], Array]) -> Callable[..., Array]:
    """`pair_function`, for a formula that is given a way to take equation 4."""
    return pair_function(
        partial(formula, squared_log_spectrum), partial(formula, _quick_log_spectrum)
    )


_mean_distance = pair_function(_squared_mean_distance)
_covariance_distance = spectral_function(_squared_covariance_distance)
_dodson = spectral_function(_squared_dodson)
_mean_norm = batched_scalar(lambda m, chol: dense.squared_norm(dense.solve_lower(chol, m)), (1, 2))


@partial(jax.jit, static_argnames="squared")
def mean_distance(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """Dµ: the Mahalanobis distance between the means, averaged over the two covariances.

    Dµ = ½ (√(δᵀ Σp⁻¹ δ) + √(δᵀ Σq⁻¹ δ)) with δ = μq - μp: Dodson's equation 2, averaged as in 13.

    >>> float(gm.mean_distance(gm.Gaussian([0], [[1]]), gm.Gaussian([2], [[4]])))
    1.5
    """
    return root_unless(squared, _mean_distance(p, q))


@partial(jax.jit, static_argnames="squared")
def covariance_distance(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """DΣ = √(½ Σ log² λ) over the eigenvalues of Σp⁻¹ Σq: Dodson's equation 4.

    It is the Fisher-Rao distance when the means are equal, and pyRiemann's `distance_riemann`
    divided by √2.
    """
    return root_unless(squared, _covariance_distance(p, q))


@partial(jax.jit, static_argnames="squared")
def dodson(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """Dodson's D = Dµ + DΣ. It bounds `fisher_rao` from above, but is not monotone in it."""
    return root_unless(squared, _dodson(p, q))


@partial(jax.jit, static_argnames="squared")
def mean_norm(p: Gaussian, squared: bool = False) -> Array:
    """‖μ‖ = √(μᵀ Σ⁻¹ μ): Dodson's equation 3."""
    return root_unless(squared, _mean_norm(*leaves(p=p)))
