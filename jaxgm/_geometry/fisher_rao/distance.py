"""The shortest geodesic between two Gaussians, and its length: the Fisher-Rao distance."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._distances.pair import PAIR
from jaxgm._distances.search_bounds import SEARCH_BOUNDS
from jaxgm._distances.supports import ON_ONE_SUPPORT, may_be_singular
from jaxgm._distances.traits import Geometry, declare
from jaxgm._geometry.eriksen import travel
from jaxgm._geometry.metric import unwhiten_velocity, whitened_inner
from jaxgm._geometry.solution import Solution
from jaxgm._linalg import dense, triangular
from jaxgm._linalg.derivatives import differentiated_as
from jaxgm._linalg.scalars import root, root_unless
from jaxgm._runtime import host
from jaxgm._runtime.batching import (
    batched,
    directional_derivative,
    itemwise,
)
from jaxgm._runtime.chunks import Kernel, run_whole
from jaxgm._runtime.compiling import Bound
from jaxgm._runtime.pieces import Job, Piece
from jaxgm._types import GAUSSIAN, TANGENT, Gaussian, Tangent, alike, are_diagonal, check
from . import diagonal, multistart, values
from .geodesics import find, follower, solving
from .multistart import Search
from .velocities import Geodesic, velocities

_SOLVED = Geodesic._make((2, TANGENT, TANGENT)), *PAIR  # The ranks of a geodesic and its pair.


def _pair(p: Gaussian, q: Gaussian, rtol: float | None) -> tuple[Gaussian, Gaussian, float]:
    p, q = check.together((Gaussian, Gaussian), p=p, q=q)
    return p, q, check.tolerance(rtol, p.dtype)


@partial(batched, ranks=_SOLVED)
def _gradient(found: Geodesic, *ends: Gaussian) -> tuple[Gaussian, ...]:
    """The gradient of d² at each end is -2 times the velocity towards the other.

    The metric turns a whitened velocity (v, B) into L⁻ᵀv for the mean, and L⁻ᵀB for the factor.
    """
    return tuple(
        Gaussian._unchecked(
            -2 * triangular.solve_transposed(end.chol, v.mean),
            -2 * dense.lower(triangular.solve_transposed(end.chol, v.cov)),
        )
        for end, v in zip(ends, velocities(found, *ends), strict=True)
    )


@jax.custom_jvp
def _with_gradient(value: Array, found: Geodesic, p: Gaussian, q: Gaussian) -> Array:
    return value


@_with_gradient.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    change = directional_derivative(_gradient(*primals[1:]), tangents[2:], PAIR)
    return _with_gradient(*primals), change


def _squared_distance(search: Search, rtol: float, p: Gaussian, q: Gaussian) -> Array:
    """Unless a derivative is asked for, the geodesic is neither polished nor kept."""
    if are_diagonal(p, q):
        return diagonal.of_batches(_of_dense(rtol), search, rtol)(p, q)

    def differentiable(p: Gaussian, q: Gaussian) -> Array:
        found = find(p, q, rtol)
        return _with_gradient(found.value, found.geodesic, p, q)

    return differentiated_as(differentiable, values.of_batches(search, rtol))(p, q)


def _of_dense(rtol: float) -> Kernel:
    return Bound(_squared_distance, multistart.search, rtol)


def _on_piece(piece: Piece, pairs: int, squared: bool = False, rtol: float | None = None) -> Any:
    rtol = check.tolerance(rtol, piece.pools[0].dtype)
    if are_diagonal(*piece.pools):
        squares = diagonal.of_piece(_of_dense(rtol), piece, rtol)
    else:
        squares = values.of_piece(piece, pairs, rtol)
    return squares if squared else np.sqrt(np.maximum(squares, 0))


@partial(batched, ranks=_SOLVED)
def _whitened_log(found: Geodesic, p: Gaussian, q: Gaussian) -> tuple[Array, Tangent]:
    v, _ = velocities(found, p, q)
    return whitened_inner(v, v), v


_GEOMETRY = Geometry(
    log=lambda p, q, rtol: _whitened_log(find(p, q, rtol).geodesic, p, q),
    exp=batched(travel, (GAUSSIAN, TANGENT)),
    inner=lambda _, u, v: run_whole(whitened_inner, (TANGENT, TANGENT), u, v),
    euclidean_means=False,
    follower=follower,
)


@solving(3, 4)
def _distance(search: Search, p: Gaussian, q: Gaussian, squared: bool, rtol: float | None) -> Array:
    p, q = check.matched((Gaussian, Gaussian), p=p, q=q)
    if may_be_singular(p, q):
        return ON_ONE_SUPPORT(fisher_rao, p, q, squared=squared, rtol=rtol)
    (p, q), rtol = alike(p, q), check.tolerance(rtol, p.dtype)
    if not host.can_run(p, q):
        return root_unless(squared, _squared_distance(search, rtol, p, q))
    job = Job((p._ranks, q._ranks), (p, q), scalar=True)
    on_piece = partial(_on_piece, pairs=math.prod(job.batch), squared=squared, rtol=rtol)
    return host.beside((p, q), host.run(job, on_piece, slow=True))


@declare(symmetric=True, lower_bounds=SEARCH_BOUNDS, geometry=_GEOMETRY, on_piece=_on_piece)
def fisher_rao(
    p: Gaussian, q: Gaussian, squared: bool = False, *, rtol: float | None = None
) -> Array:
    """The Fisher-Rao distance: the length of the shortest geodesic from `p` to `q`.

    The metric is ds² = dμᵀ Σ⁻¹ dμ + ½ tr((Σ⁻¹ dΣ)²). Where the solve fails, the value and its
    gradient are NaN, and `solve` says why.

    `rtol` bounds the relative error in the distance, rounding aside, and a looser one is faster.
    The default is 1e-10 in float64 and 1e-6 in float32. 0 asks for all that rounding allows.

    >>> p = gm.Gaussian([0, 0], [[1, 0], [0, 0.1]])
    >>> q = gm.Gaussian([1, 1], [[0.1, 0], [0, 1]])
    >>> round(float(gm.fisher_rao(p, q)), 4)
    3.1329
    """
    return _distance(p, q, squared, rtol)


_log = batched(lambda found, p, q: unwhiten_velocity(p, velocities(found, p, q)[0]), _SOLVED)


_root = itemwise(root, (0,))


@solving(3)
def _solve(search: Search, p: Gaussian, q: Gaussian, rtol: float | None) -> Solution:
    p, q, rtol = _pair(p, q, rtol)
    value, found, *account = find(p, q, rtol, search)
    return Solution(_root(_with_gradient(value, found, p, q)), _log(found, p, q), *account)


def solve(p: Gaussian, q: Gaussian, *, rtol: float | None = None) -> Solution:
    """The shortest geodesic from `p` to `q`, with an account of the solve.

    `steps` counts Newton steps over all the starts tried. `residual` is the size of the length's
    gradient in the twist, before the last step. Where a pair with a few axes settles the geodesic,
    both are that pair's.
    """
    return _solve(p, q, rtol)


def log(p: Gaussian, q: Gaussian, *, rtol: float | None = None) -> Tangent:
    """The velocity at `p` of the shortest geodesic that reaches `q` at time 1. It undoes `exp`."""
    return solve(p, q, rtol=rtol).tangent


@partial(batched, ranks=(0, *_SOLVED))
def _along(t: Array, found: Geodesic, p: Gaussian, q: Gaussian) -> Gaussian:
    """Travel from the nearer end: errors grow exponentially with the length travelled."""
    from_p, from_q = velocities(found, p, q)
    start, v, time = dense.select(t <= 0.5, (p, from_p, t), (q, from_q, 1 - t))
    return travel(start, Tangent._unchecked(time[None] * v.mean, time[None, None] * v.cov))


@solving(4)
def _geodesic(search: Search, p: Gaussian, q: Gaussian, t: Array, rtol: float | None) -> Gaussian:
    p, q, rtol = _pair(p, q, rtol)
    check.broadcast_batches(p=p.batch_shape, q=q.batch_shape, t=t.shape)
    return _along(check.cast(t, p.dtype), find(p, q, rtol, search).geodesic, p, q)


def geodesic(p: Gaussian, q: Gaussian, t: ArrayLike, *, rtol: float | None = None) -> Gaussian:
    """The Gaussian a share `t` of the way along the shortest geodesic from `p` to `q`.

    `t` broadcasts against the batch, and may lie outside [0, 1]. Each pair is solved once, however
    many times are asked for.

    >>> path = gm.geodesic(gm.Gaussian([0], [[1]]), gm.Gaussian([3], [[1]]), [0, 0.5, 1])
    >>> [round(float(variance), 3) for variance in path.cov[:, 0, 0]]
    [1.0, 2.125, 1.0]
    """
    times = check.cast(check.as_array("t", t), check.working_dtype())
    if not check.is_traced(times):
        check.refuse(~np.isfinite(np.asarray(times)), "t", check.NOT_FINITE)
    return _geodesic(p, q, times, rtol)
