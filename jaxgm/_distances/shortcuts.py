"""Faster second formulas for the values of the closed forms. They have no derivatives.

Each saves a singular value decomposition, and so can lose digits. It gives NaN for such a pair,
which then goes to the formula proper. The limits keep the error within a few hundred roundings.
"""

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense, loops, triangular
from jaxgm._linalg.decompose import library_singular_values, singular_values, svd
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.methods import ELIMINATION, on_cpu
from jaxgm._linalg.scalars import log, nan_unless, root_unless
from jaxgm._linalg.traces import LEAST, has_polynomial, relative_sum, spectral_sum
from jaxgm._types import Gaussian, SingularGaussian
from . import one_axis
from .lift import lift
from .pair import affine_map, cross_factor, factors, whiten

_MAX_LOSS = 256  # The most that a shortcut may magnify a rounding error by.


def _squared_log(x: Array) -> Array:
    return x.__array_namespace__().log(x) ** 2


def _root(x: Array) -> Array:
    return x**0.5


def _squared_arccosh(x: Array) -> Array:
    """2 arccosh² κ, from x = `LEAST` κ²."""
    xp = x.__array_namespace__()
    return 2 * xp.arccosh(xp.sqrt(xp.maximum(x / LEAST, 1))) ** 2


def _equation_4(factor: Array, squared: bool) -> Array:
    """Σ log² λ = Σ log²(λ / m) + (S² - (S - k log m)²) / k, with m the mean λ and S = Σ log λ.

    S comes from the diagonal of `factor`, which is block triangular.
    """
    k, (relative, mean) = len(factor), relative_sum(_squared_log, factor)
    logs = 2 * triangular.log_determinant(factor)
    total = (relative + (logs**2 - (logs - k * log(mean)) ** 2) / k) / 2
    return root_unless(squared, nan_unless(total > 4 * k / _MAX_LOSS, total))


def covariance_distance(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    return _equation_4(whiten(p, q)[1], squared)


def calvo_oller(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    return _equation_4(affine_map(p, q), squared)


def _of_lift(lifted: Array, squared: bool) -> Array:
    """No κ is under 1, so this scale puts the least in the range of `spectral_sum`."""
    scaled = stored(lifted * LEAST**0.5)
    total, _ = spectral_sum(_squared_arccosh, scaled)
    k, trace = len(scaled), dense.squared_norm(scaled)
    # The rule errs by a few roundings for each κ, and forming κ² by one of their sum.
    accurate = (total > k / 4) & (trace < k) & (trace / LEAST < _MAX_LOSS * total)
    return root_unless(squared, nan_unless(accurate, total))


def chord(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    return _of_lift(lift(*whiten(p, q)), squared)


def arc(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """In the diagonal frame, which needs none of q's axes."""
    mean, chol = whiten(p, q)
    [mean], scales, _ = svd(chol, mean[None])
    return _of_lift(lift(mean, scales, one_axis.diagonal_twist(mean, scales)), squared)


def bhattacharyya(p: Gaussian, q: Gaussian) -> Array:
    """The usual ratio of determinants, unless it is near 1 or Σp + Σq is ill-conditioned."""
    mean, chol = whiten(p, q)
    both = dense.identity(chol) + dense.inner_products(chol, chol)
    factor = triangular.cholesky(both)
    ratios = dense.diagonal(factor) ** 2 / (2 * abs(dense.diagonal(chol)))
    spread = dense.add_up(stored(log(ratios))) / 2
    total = dense.squared_norm(triangular.solve_lower(factor, mean)) / 4 + spread
    conditioned = dense.every(dense.diagonal(both) < _MAX_LOSS)
    return nan_unless(conditioned & (total > len(mean) / _MAX_LOSS), total)


def _sum_of_values(cross: Array) -> Array:
    """Of the singular values. LAPACK is the quicker on the graded matrices of real covariances."""
    by_library = on_cpu() and len(cross) > ELIMINATION
    return dense.add_up((library_singular_values if by_library else singular_values)(cross))


def wasserstein(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """The usual difference of traces, unless it would lose too many bits.

    Unlike the affine invariant distances, it meets the covariances' own condition numbers.
    """
    both = factors(p, q)
    (cross, units), traces = cross_factor(*both), sum(map(dense.squared_norm, both))

    def from_sum(roots: Array, loss: int) -> Array:
        total = dense.squared_norm(q.mean - p.mean) + (traces - 2 * units * roots)
        return root_unless(squared, nan_unless(total > traces / loss, total))

    def by_polynomial() -> Array:
        roots, mean = relative_sum(_root, cross)
        return from_sum(jnp.sqrt(mean) * roots, _MAX_LOSS // 8)  # That sum errs by more.

    if isinstance(p, SingularGaussian):
        return from_sum(dense.add_up(library_singular_values(cross)), _MAX_LOSS)
    if not has_polynomial(cross):
        return from_sum(_sum_of_values(cross), _MAX_LOSS)
    pivots = dense.diagonal(p.chol) * dense.diagonal(q.chol) / units[None]
    hopeful = dense.every(pivots**2 > (LEAST * dense.squared_norm(cross) / len(cross))[None])
    value = nan_unless(hopeful, loops.cond(hopeful.any(), by_polynomial, lambda: traces))
    left = jnp.isnan(value)
    later = loops.cond(
        left.any(), lambda: from_sum(_sum_of_values(cross), _MAX_LOSS), lambda: value
    )
    return jnp.where(left, later, value)
