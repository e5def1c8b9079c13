"""The 2-Wasserstein distance, and its geometry on covariances, which is Bures'."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.decompose import SVD, library_svd, svd
from jaxgm._linalg.derivatives import corrected
from jaxgm._linalg.methods import precise_matmul
from jaxgm._linalg.scalars import epsilon, nan_unless, root_unless
from jaxgm._linalg.spectral import singular_map, singular_sum
from jaxgm._runtime.batching import batched, batched_scalar
from jaxgm._runtime.compiling import Bound
from jaxgm._types import GAUSSIAN, SINGULAR, TANGENT, Gaussian, SingularGaussian, Tangent
from jaxgm._types.singular import widened
from . import shortcuts
from .diagonal import summed
from .formula import formula
from .pair import PAIR, cross_factor, factors, identity_if_same_covariance
from .supports import as_singular
from .traits import Geometry, Stiffness, declare

_NOISE = 4  # A singular value of fewer rounding errors of the largest is 0.


def _bures_step(p: Gaussian, q: Gaussian) -> Array:
    """Lq Q - Lp, for the rotation Q that makes it least."""
    cross, _ = cross_factor(*factors(p, q))
    parts = svd(cross)
    rotation = identity_if_same_covariance(p, q, singular_map(jnp.ones_like, cross, parts))
    rotated = dense.matmul(dense.lower(q.chol), rotation)
    return nan_unless(dense.every(parts.s >= 0)[None, None], rotated) - dense.lower(p.chol)


def _log(p: Gaussian, q: Gaussian) -> tuple[Array, Tangent]:
    """A velocity's matrix is Lp⁻¹ times the step of the factor, and so is not symmetric."""
    step = _bures_step(p, q)
    velocity = (triangular.solve_lower(p.chol, x) for x in (q.mean - p.mean, step))
    return dense.squared_norm(step), Tangent._unchecked(*velocity)


def _exp(p: Gaussian, v: Tangent) -> Gaussian:
    factor = triangular.gram_factor(dense.identity(v.cov) + v.cov)
    return Gaussian._unchecked(p.mean, dense.matmul(p.chol, factor))


def _inner(p: Gaussian, u: Tangent, v: Tangent) -> Array:
    a, b = (precise_matmul(p.chol, x.cov) for x in (u, v))
    return (a * b).sum((-2, -1))


_logs = batched(_log, PAIR)


def _follow(p: Gaussian, q: Gaussian, *_: Any) -> tuple[Array, Tangent, Stiffness, None]:
    squares, velocities = _logs(p, q)
    return squares, velocities, Stiffness(squares**0, squares**0), None


_BURES = Geometry(
    log=lambda p, q, _: _logs(p, q),
    exp=batched(_exp, (GAUSSIAN, TANGENT)),
    inner=_inner,
    euclidean_means=True,
    follower=lambda *_: (_follow, None),
)


def _squared_bures(decompose: Callable[[Array], SVD], a: Array, b: Array) -> Array:
    """For two factors of one width.

    The step gives the value, with nothing to cancel. The three traces give the derivatives, and
    need none of the rotation.
    """
    cross, units = cross_factor(a, b)
    u, _, v = parts = decompose(cross)
    step = dense.matmul(b, dense.matmul(u, dense.transpose(v))) - a
    roots = singular_sum(lambda s: jnp.where(s == 0, 0, s), cross, parts)
    traces = dense.squared_norm(a) + dense.squared_norm(b) - 2 * units * roots
    return corrected(traces, jnp.where(dense.equal(a, b), 0, dense.squared_norm(step)))


def _without_noise(cross: Array) -> SVD:
    """A flat direction then adds 0 to the derivatives."""
    u, s, v = library_svd(cross)
    return SVD(u, jnp.where(s <= _NOISE * epsilon(s) * s[:1], 0, s), v)


def _of_any_rank(p: SingularGaussian, q: SingularGaussian, squared: bool = False) -> Array:
    width = max(p.factor.shape[1], q.factor.shape[1])
    bures = _squared_bures(_without_noise, widened(p.factor, width), widened(q.factor, width))
    return root_unless(squared, dense.squared_norm(q.mean - p.mean) + bures)


def _singular(_: Any, p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    sure, quick = (Bound(f, squared=squared) for f in (_of_any_rank, shortcuts.wasserstein))
    return batched_scalar(sure, (SINGULAR, SINGULAR), quick)(as_singular(p), as_singular(q))


@declare(symmetric=True, geometry=_BURES, separable=True, spans_supports=True)
@formula(shortcuts.wasserstein, diagonal=summed, singular=_singular)
def wasserstein(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """W₂ = √(‖δ‖² + tr Σp + tr Σq - 2 tr (Σp^½ Σq Σp^½)^½), in the units of the data."""
    if len(p.mean) == 1:
        bures = (abs(q.chol) - abs(p.chol))[0, 0] ** 2
    else:
        bures = _squared_bures(svd, *factors(p, q))
    return root_unless(squared, dense.squared_norm(q.mean - p.mean) + bures)
