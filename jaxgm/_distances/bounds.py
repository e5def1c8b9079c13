"""Closed-form lower and upper bounds on the Fisher-Rao distance."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.divergences import jeffreys, sum_factor
from jaxgm._distances.dodson import (
    Spectrum,
    covariance_distance,
    spectral_function,
    squared_mahalanobis,
)
from jaxgm._distances.lift import length_slope, length_term, lift, squared_length
from jaxgm._distances.pair import Pair, pair_function
from jaxgm._gaussian import Gaussian
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.scalars import MAX_LOSS, nan_unless, pinned, root, root_unless
from jaxgm._linalg.spectral import singular_sum
from jaxgm._linalg.traces import LEAST, spectral_sum


def _squared_chord(pair: Pair) -> Array:
    mean, chol = pair.whitened()
    lifted = lift(mean, chol)
    factors = svd(lifted)
    accurate = squared_length(mean, chol, lifted, factors.s, length_slope(factors.s))
    return pinned(singular_sum(length_term, lifted, factors), accurate)


def _scaled_length_term(square: Array) -> Array:
    """`length_term` of κ, from `LEAST` κ²."""
    xp = square.__array_namespace__()
    return 2 * xp.arccosh(xp.sqrt(xp.maximum(square / LEAST, 1))) ** 2


def _squared_chord_by_traces(pair: Pair) -> Array:
    """The same, sooner, or NaN if that would lose digits. No κ is under 1."""
    scaled = stored(lift(*pair.whitened()) * LEAST**0.5)
    total, _ = spectral_sum(_scaled_length_term, scaled)
    k, trace = len(scaled), dense.squared_norm(scaled)
    # The rule errs by a few roundings for each κ, and forming κ² by one of their sum.
    return nan_unless((total > k / 4) & (trace < k) & (trace / LEAST < MAX_LOSS * total), total)


def _squared_calvo_oller(spectrum: Spectrum, pair: Pair) -> Array:
    mean, chol = pair.whitened()
    last_row = jnp.zeros_like(mean, shape=(1, len(mean) + 1, mean.shape[-1])).at[0, -1].set(1)
    return spectrum(jnp.concatenate([jnp.concatenate([chol, mean[:, None]], 1), last_row]))


def _univariate(squared_offset: Array, sigma_p: Array | float, sigma_q: Array | float) -> Array:
    """The Fisher-Rao distance in one dimension, where the manifold is a hyperbolic plane."""
    gap = (squared_offset / 2 + (sigma_p - sigma_q) ** 2) / (4 * sigma_p * sigma_q)
    return 8**0.5 * jnp.arcsinh(root(gap))


def _squared_marginal(pair: Pair) -> Array:
    """The distance between the marginals along (Σp + Σq)⁻¹ δ. Marginalising never adds distance."""
    mean, chol = pair.whitened()
    unit = jnp.broadcast_to(dense.identity(chol), chol.shape)
    factor = sum_factor(Pair(mean, unit, mean, chol))
    same = dense.every(mean == 0)[None]
    along = jnp.where(same, 1, mean)
    direction = dense.solve_transposed(factor, dense.solve_lower(factor, along))
    direction /= lax.stop_gradient(abs(direction).max(0, keepdims=True))
    sigma_p = jnp.sqrt(dense.squared_norm(direction))
    sigma_q = jnp.sqrt(dense.squared_norm(dense.matvec(dense.transpose(chol), direction)))
    return _univariate(dense.dot(direction, mean) ** 2, sigma_p, sigma_q) ** 2


def _squared_mean_leg(pair: Pair) -> Array:
    """The shorter way to move the mean while the covariance is that of p, or that of q."""
    return _univariate(jnp.minimum(*squared_mahalanobis(pair)), 1.0, 1.0) ** 2


_chord = pair_function(_squared_chord, _squared_chord_by_traces)
_calvo_oller = spectral_function(_squared_calvo_oller)
_marginal, _mean_leg = pair_function(_squared_marginal), pair_function(_squared_mean_leg)


@partial(jax.jit, static_argnames="squared")
def chord(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """An upper bound on `fisher_rao`, usually within 1%: the length of Eriksen's lift, untwisted.

    It is exact for k = 1, for equal means, for equal covariances, and when the means differ along
    an eigenvector of Σq Σp⁻¹. It is symmetric and affine invariant, but not a metric.
    """
    return root_unless(squared, _chord(p, q))


@partial(jax.jit, static_argnames="squared")
def calvo_oller(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """A metric that bounds `fisher_rao` from below (Calvo and Oller, 1990).

    It is `covariance_distance` between the matrices [[Σ + μμᵀ, μ], [μᵀ, 1]].
    """
    return root_unless(squared, _calvo_oller(p, q))


@partial(jax.jit, static_argnames="squared")
def bounds(p: Gaussian, q: Gaussian, squared: bool = False) -> tuple[Array, Array]:
    """(lower, upper) around `fisher_rao`: the tightest of the closed forms.

    The lower bound is `calvo_oller`, or the exact distance between the one-dimensional marginals
    that best separate the means. The upper bound is `chord`, √`jeffreys`, or the exact length of
    moving the mean and the covariance one after the other.
    """
    embedded, marginal, lifted = _calvo_oller(p, q), _marginal(p, q), _chord(p, q)
    other = jnp.minimum((root(_mean_leg(p, q)) + covariance_distance(p, q)) ** 2, jeffreys(p, q))
    lower = jnp.where(marginal > embedded, marginal, embedded)
    upper = jnp.where(other < lifted, other, lifted)
    return root_unless(squared, lower), root_unless(squared, upper)
