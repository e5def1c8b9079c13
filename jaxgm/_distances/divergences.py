"""Divergences and overlaps of two Gaussians, and the Wasserstein distance."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._density import log_density
from jaxgm._distances.pair import Pair, pair_function
from jaxgm._gaussian import Gaussian
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.scalars import MAX_LOSS, epsilon, log, nan_unless, root_unless
from jaxgm._linalg.spectral import singular_map, singular_sum
from jaxgm._linalg.traces import relative_sum


def _kl_formula(pair: Pair) -> Array:
    mean, chol = pair.swapped().whitened()
    u = 2 * log(jnp.abs(dense.diagonal(chol)))
    # Each term is non-negative, so that nothing cancels between close Gaussians.
    scales = jnp.where(
        abs(u) < epsilon(u) ** (1 / 3), u * u * (12 + u * (4 + u)) / 24, jnp.expm1(u) - u
    )
    shear = chol * (1 - dense.identity(chol))
    return (dense.add_up(scales) + dense.squared_norm(shear) + dense.squared_norm(mean)) / 2


def _jeffreys_formula(pair: Pair) -> Array:
    return _kl_formula(pair) + _kl_formula(pair.swapped())


def sum_factor(pair: Pair) -> Array:
    """The Cholesky factor of Σp + Σq."""
    return dense.gram_factor(
        jnp.concatenate([dense.lower(pair.chol_p), dense.lower(pair.chol_q)], 1)
    )


def _bhattacharyya_formula(pair: Pair) -> Array:
    offset = dense.solve_lower(sum_factor(pair), pair.mean_q - pair.mean_p)
    _, chol = pair.whitened()
    # The log of the ratio of determinants, as a sum of non-negative terms.
    spread = singular_sum(lambda s: jnp.log1p((s - 1) * ((s - 1) / (2 * s))) / 2, chol, svd(chol))
    return dense.squared_norm(offset) / 4 + spread


def _bhattacharyya_by_determinants(pair: Pair) -> Array:
    """The usual ratio of determinants, or NaN if it is near 1 or the sum is ill-conditioned."""
    mean, chol = pair.whitened()
    both = dense.identity(chol) + dense.matmul(chol, dense.transpose(chol))
    factor = dense.cholesky(both)
    ratios = dense.diagonal(factor) ** 2 / (2 * abs(dense.diagonal(chol)))
    spread = dense.add_up(stored(log(ratios))) / 2
    total = dense.squared_norm(dense.solve_lower(factor, mean)) / 4 + spread
    conditioned = dense.every(dense.diagonal(both) < MAX_LOSS)
    return nan_unless(conditioned & (total > len(mean) / MAX_LOSS), total)


def _unit_cross(pair: Pair) -> tuple[Array, Array]:
    """Lqᵀ Lp in units that bring it near 1, and those units."""
    chols = dense.lower(pair.chol_p), dense.lower(pair.chol_q)
    size_p, size_q = (lax.stop_gradient(abs(c).max((0, 1))) for c in chols)
    unit_p, unit_q = chols[0] / size_p[None, None], chols[1] / size_q[None, None]
    return dense.matmul(dense.transpose(unit_q), unit_p), size_p * size_q


def turned_factor(pair: Pair) -> Array:
    """Lq Q, for the rotation Q that brings it nearest to Lp."""
    cross, _ = _unit_cross(pair)
    factors = svd(cross)
    rotation = pair.identity_if_same_covariance(singular_map(jnp.ones_like, cross, factors))
    return nan_unless(
        dense.every(factors.s >= 0)[None, None], dense.matmul(dense.lower(pair.chol_q), rotation)
    )


def _squared_wasserstein(pair: Pair) -> Array:
    """Bures' term as min ‖Lp - Lq Q‖² over rotations Q, in which nothing cancels."""
    bures = dense.squared_norm(dense.lower(pair.chol_p) - turned_factor(pair))
    return dense.squared_norm(pair.mean_q - pair.mean_p) + bures


def _root(x: Array) -> Array:
    return x**0.5


def _squared_wasserstein_by_traces(pair: Pair) -> Array:
    """The usual difference of traces, or NaN if it would lose more than five bits."""
    cross, units = _unit_cross(pair)
    traces = sum(dense.squared_norm(dense.lower(c)) for c in (pair.chol_p, pair.chol_q))
    roots, mean = relative_sum(_root, cross)
    bures = traces - 2 * units * jnp.sqrt(mean) * roots
    total = dense.squared_norm(pair.mean_q - pair.mean_p) + bures
    return nan_unless(total > traces / 32, total)


_kl = pair_function(_kl_formula)
_jeffreys = pair_function(_jeffreys_formula)
_bhattacharyya = pair_function(_bhattacharyya_formula, _bhattacharyya_by_determinants)
_log_overlap = pair_function(lambda pair: log_density(pair.mean_q - pair.mean_p, sum_factor(pair)))
_wasserstein = pair_function(_squared_wasserstein, _squared_wasserstein_by_traces)


@jax.jit
def kl(p: Gaussian, q: Gaussian) -> Array:
    """KL(p‖q) = ½ (tr Σq⁻¹Σp - k + δᵀ Σq⁻¹ δ + log det Σq - log det Σp), in nats.

    >>> round(float(gm.kl(gm.Gaussian([0], [[1]]), gm.Gaussian([0], [[4]]))), 5)
    0.31815
    """
    return _kl(p, q)


@jax.jit
def jeffreys(p: Gaussian, q: Gaussian) -> Array:
    """J = KL(p‖q) + KL(q‖p). √J bounds `fisher_rao` from above."""
    return _jeffreys(p, q)


@jax.jit
def bhattacharyya(p: Gaussian, q: Gaussian) -> Array:
    """-log ∫ √(p q) = ⅛ δᵀ S⁻¹ δ + ½ log (det S / √(det Σp det Σq)), with S = (Σp + Σq) / 2."""
    return _bhattacharyya(p, q)


@partial(jax.jit, static_argnames="squared")
def hellinger(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """√(1 - exp(-bhattacharyya)): a metric with values in [0, 1]."""
    return root_unless(squared, -jnp.expm1(-_bhattacharyya(p, q)))


@jax.jit
def log_overlap(p: Gaussian, q: Gaussian) -> Array:
    """log ∫ p q = log N(μp | μq, Σp + Σq): Avrithis and Kalantidis' Theorem 1."""
    return _log_overlap(p, q)


@partial(jax.jit, static_argnames="squared")
def wasserstein(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """W₂ = √(‖δ‖² + tr Σp + tr Σq - 2 tr (Σp^½ Σq Σp^½)^½), in the units of the data."""
    return root_unless(squared, _wasserstein(p, q))
