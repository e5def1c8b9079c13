"""The shortest geodesic between two Gaussians, and its length: the Fisher-Rao distance."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm import _validation as check
from jaxgm._distances.pair import PAIR_RANKS, Pair, leaves
from jaxgm._gaussian import Gaussian
from jaxgm._geodesics.eriksen import colour_velocity, travel
from jaxgm._geodesics.implicit import velocities
from jaxgm._geodesics.multistart import shortest_lift
from jaxgm._geodesics.solution import Solution
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched, contract, in_passes
from jaxgm._linalg.chunks import on_rows
from jaxgm._linalg.scalars import differentiated_as, root, root_unless
from jaxgm._tangent import Tangent


def _value_only(effort: Array, *pair: Array) -> tuple[Array, Array]:
    found, put_off = shortest_lift(Pair(*pair), effort, polish=False)
    return found.value, put_off


def _gradient_formula(solved: Array, *lanes: Array) -> list[Array]:
    """The gradient of d² at each end is -2 times the velocity towards the other."""
    pair = Pair(*lanes)
    v_p, b_p, v_q, b_q = velocities(pair, solved)
    return [
        -2 * dense.solve_transposed(pair.chol_p, v_p),
        -2 * dense.lower(dense.solve_transposed(pair.chol_p, b_p)),
        -2 * dense.solve_transposed(pair.chol_q, v_q),
        -2 * dense.lower(dense.solve_transposed(pair.chol_q, b_q)),
    ]


def _log_formula(solved: Array, *lanes: Array) -> tuple[Array, Array]:
    pair = Pair(*lanes)
    return colour_velocity(pair.chol_p, *velocities(pair, solved)[:2])


def _geodesic_formula(t: Array, solved: Array, *lanes: Array) -> tuple[Array, Array]:
    """Travel from the nearer end: errors grow exponentially with the length travelled."""
    pair = Pair(*lanes)
    v_p, b_p, v_q, b_q = velocities(pair, solved)
    from_p = pair.mean_p, pair.chol_p, t[None] * v_p, t[None, None] * b_p
    from_q = pair.mean_q, pair.chol_q, (1 - t)[None] * v_q, (1 - t)[None, None] * b_q
    return travel(*map(partial(dense.select, t <= 0.5), from_p, from_q))


_find = in_passes(lambda effort, *pair: shortest_lift(Pair(*pair), effort, polish=True), PAIR_RANKS)
_gradient = batched(_gradient_formula, (2, *PAIR_RANKS))
_log = batched(_log_formula, (2, *PAIR_RANKS))
_velocity = batched(lambda solved, *pair: velocities(Pair(*pair), solved)[:2], (2, *PAIR_RANKS))
_geodesic = batched(_geodesic_formula, (0, 2, *PAIR_RANKS))


def whitened_log(*pair: Array) -> tuple[Array, Array]:
    """`log` from a pair's leaves, in the frame where p is N(0, I)."""
    return _velocity(_find(*pair).lifted, *pair)


@jax.custom_jvp
def _with_gradient(value: Array, solved: Array, *pair: Array) -> Array:
    return value


@_with_gradient.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return _with_gradient(*primals), contract(_gradient(*primals[1:]), tangents[2:], PAIR_RANKS)


def _differentiable_value(*pair: Array) -> Array:
    found = _find(*pair)
    return _with_gradient(found.value, found.lifted, *pair)


# Unless a derivative is asked for, the minimiser is neither polished nor stored.
_squared_distance = differentiated_as(_differentiable_value, in_passes(_value_only, PAIR_RANKS))


@partial(jax.jit, static_argnames="squared")
def fisher_rao(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """The Fisher-Rao distance: the length of the shortest geodesic from `p` to `q`.

    The metric is ds² = dμᵀ Σ⁻¹ dμ + ½ tr((Σ⁻¹ dΣ)²). Where the solve fails, the value and its
    gradient are NaN, and `solve` says why.

    >>> p = gm.Gaussian([0, 0], [[1, 0], [0, 0.1]])
    >>> q = gm.Gaussian([1, 1], [[0.1, 0], [0, 1]])
    >>> round(float(gm.fisher_rao(p, q)), 4)
    3.1329
    """
    return root_unless(squared, _squared_distance(*leaves(p=p, q=q)))


@jax.jit
def listed_squares(p: Gaussian, q: Gaussian, places: Array, count: Array) -> Array:
    """d² from p[places[0, i]] to q[places[1, i]], for i below `count`. It has no derivative."""
    return on_rows(_value_only, leaves(p=p, q=q), [places[i] for i in (0, 0, 1, 1)], count)


@jax.jit
def solve(p: Gaussian, q: Gaussian) -> Solution:
    """The shortest geodesic from `p` to `q`, with an account of the solve.

    `steps` counts Newton steps over all the starts tried. `residual` is the size of the length's
    gradient in the twist, before the last step.
    """
    pair = leaves(p=p, q=q)
    found = _find(*pair)
    distance = root(_with_gradient(found.value, found.lifted, *pair))
    tangent = Tangent._unchecked(*_log(found.lifted, *pair))
    return Solution(distance, tangent, found.status, found.steps, found.residual)


def log(p: Gaussian, q: Gaussian) -> Tangent:
    """The velocity at `p` of the shortest geodesic that reaches `q` at time 1. It undoes `exp`."""
    return solve(p, q).tangent


@jax.jit
def _geodesic_at(p: Gaussian, q: Gaussian, t: Array) -> Gaussian:
    pair = leaves(p=p, q=q)
    check.broadcast_batches(p=p.batch_shape, q=q.batch_shape, t=t.shape)
    return Gaussian._unchecked(*_geodesic(t.astype(pair[0].dtype), _find(*pair).lifted, *pair))


def geodesic(p: Gaussian, q: Gaussian, t: ArrayLike) -> Gaussian:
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
    return _geodesic_at(p, q, times)
