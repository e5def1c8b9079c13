"""Descent on a manifold, to the centres of groups of Gaussians.

On the host the groups are in NumPy, and only the work on the centres is compiled as one program.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._distances.merging import Groups
from jaxgm._distances.traits import Geometry, Stiffness
from jaxgm._geometry.metric import whitened_inner
from jaxgm._linalg.methods import precise_einsum
from jaxgm._linalg.scalars import epsilon, error_limit
from jaxgm._runtime import host
from jaxgm._runtime.chunks import padded, rows_of, run_whole, select_rows
from jaxgm._runtime.sizes import group_rows
from jaxgm._types import TANGENT, Gaussian, Tangent
from .secants import Secants

MAX_STEPS = 1000
_PATIENCE = 12  # Steps with no gain, after which the descent is taken to have reached rounding.
_LONGEST_STEP = 8  # In Fisher-Rao distance: `exp` loses digits on longer ones.
_LOCAL_STEP = 2  # Past this, the frames at a step's two ends are too unlike to compare velocities.
_SLACK = 1e-3  # A mean velocity may err by this share of the one before it.


def mean_of(groups: Groups, squares: Any, *others: Any) -> Any:
    """Each group's means. That of the velocities is -½ the gradient of that of the `squares`."""
    counts = (groups.shares > 0) | (squares == squares)  # It may be NaN, if it has no weight.
    values = squares, *others
    return groups.average(select_rows(counts, values, jax.tree.map(lambda _: 0, values)))


class _Point(NamedTuple):
    centres: Gaussian
    value: Array
    stiffness: Stiffness
    velocity: Tangent  # This is `_eased`, as steps are.
    speed: Array


class _Descent(NamedTuple):
    best: _Point
    secants: Secants
    step: Tangent
    trial: Gaussian  # Where `step` leads.
    direct: Array  # Whether the centre lies ahead, on the geodesic that the descent has followed.
    slack: Array  # The relative error that is allowed in the velocities at `trial`.
    least: Array  # The least speed that there has surely been.
    goal: Array  # The speed at which the centre is reached.
    idle: Array  # See `_PATIENCE`.
    reached: Array  # Whether it is as near as must be, if not at the goal.


def _eased(stiffness: Stiffness, v: Tangent) -> Tangent:
    """Over the root of the stiffness. In those units the Hessian is near I."""
    unit = jnp.eye(v.dim, dtype=v.dtype)[None]
    swelling = unit * jnp.linalg.trace(v.cov)[:, None, None] / v.dim
    shape = (v.cov - swelling) / jnp.sqrt(stiffness.shape)[:, None, None]
    eased = Tangent._unchecked(v.mean / jnp.sqrt(stiffness.mean)[:, None], swelling + shape)
    return select_rows((stiffness.mean == 1) & (stiffness.shape == 1), v, eased)


def _moved(geometry: Geometry, start: _Point, step: Tangent) -> Gaussian:
    """Where the mean is loosely held, it slides far in a straight line. A geodesic would swell."""
    whole, bent = _eased(start.stiffness, step), jnp.minimum(start.stiffness.mean, 1)[:, None]
    end = geometry.exp(start.centres, Tangent._unchecked(bent * whole.mean, whole.cov))
    slide = precise_einsum("gij,gj->gi", start.centres.chol, (1 - bent) * whole.mean)
    return Gaussian._unchecked(end.mean + slide, end.chol)


@jax.jit(static_argnums=0)
def _advance(
    geometry: Geometry, rtol: float, old: _Descent, value: Array, v: Tangent, stiffness: Stiffness
) -> _Descent:
    """Judge the trial, which has these means over its items, and propose the next.

    A step that raises the mean squared distance is taken back and quartered.
    """
    eps, moves_mean, first = epsilon(value), not geometry.euclidean_means, old.goal == np.inf

    def size(v: Tangent) -> Array:
        """The Fisher length, in any geometry, because it has no units."""
        v = Tangent._unchecked(float(moves_mean) * v.mean, v.cov)
        return jnp.sqrt(run_whole(whitened_inner, (TANGENT, TANGENT), v, v))

    # Along the one geodesic the Hessian is 1. An empty group has no stiffness.
    stiffness = select_rows(~old.direct & (stiffness.mean > 0), stiffness, Stiffness(1, 1))
    eased = _eased(stiffness, v)
    trial = _Point(old.trial, value, stiffness, eased, jnp.maximum(size(v), size(eased)))
    gains = value < old.best.value * (1 - 4 * eps)
    # Near the minimum the value is flat to rounding, and only the gradient shows progress.
    level = (value <= old.best.value * (1 + error_limit(value))) & (trial.speed < 2 * old.least)
    accepted = (gains | level | first) & (old.idle < _PATIENCE)
    best = centres, value, _, v, speed = select_rows(accepted, trial, old.best)

    inner, local = partial(geometry.inner, centres), size(old.step) < _LOCAL_STEP
    local |= not moves_mean
    secants = old.secants.after(inner, old.step, old.best.velocity - v, accepted, local)
    step = select_rows(accepted, secants.step_for(inner, v), old.step * 0.25)
    cut = jnp.minimum(1, _LONGEST_STEP / size(step)) if moves_mean else jnp.ones_like(value)
    step, direct = step * cut, old.direct & (cut < 1)

    spread = jnp.sqrt(value)
    idle = jnp.where(accepted & (gains | (speed < 0.9 * old.least)), 0, old.idle + 1)
    goal = jnp.where(first, jnp.maximum(rtol * jnp.minimum(speed, 1), 8 * eps), old.goal)
    idle = jnp.where(speed > goal, idle, _PATIENCE)
    least = jnp.minimum(old.least, jnp.maximum(speed, old.slack * spread))
    slack = jnp.where((spread > 0) & ~old.direct & moves_mean, _SLACK * speed / spread, 0)
    # The centre cannot come nearer than its own rounding.
    extent = abs(centres.mean) + abs(centres.chol).sum(2)
    grain = eps * (extent / abs(jnp.linalg.diagonal(centres.chol))).sum(1)
    reached = speed <= jnp.maximum(error_limit(value), rtol) + moves_mean * 4 * grain
    ahead = _moved(geometry, best, step)
    return _Descent(best, secants, step, ahead, direct, slack, least, goal, idle, reached)


def descend(
    geometry: Geometry, rtol: float, groups: Groups, start: Gaussian, direct: Any, max_steps: int
) -> tuple[Gaussian, Any]:
    """Each group's centre, and whether it is reached. For `direct`, see `_Descent`."""
    xp, own = groups.shares.__array_namespace__(), slice(groups.number)
    rows = group_rows(groups.number, start.dim) if xp is np else groups.number
    if geometry.euclidean_means:
        start = Gaussian._unchecked(groups.average(groups.items.mean), start.chol)
    follow, memory = geometry.follower(groups.items, rtol)

    def step(state: tuple[_Descent, Any, int]) -> tuple[_Descent, Any, int]:
        old, memory, steps = state
        trial, slack = groups.each(groups.like((old.trial, old.slack)))
        *found, memory = follow(trial, groups.items, slack, memory)
        means = padded(mean_of(groups, *found), rows)
        return _advance(geometry, rtol, old, *means), memory, steps + 1

    def goes_on(state: tuple[_Descent, Any, int]) -> Any:
        return (groups.like(state[0].idle) < _PATIENCE).any() & (state[2] <= max_steps)

    # The first trial is the start itself.
    start, zero = padded(start, rows), xp.zeros(rows, start.dtype)
    still, inf = Tangent._unchecked(*map(xp.zeros_like, (start.mean, start.chol))), zero + np.inf
    best, idle = _Point(start, inf, Stiffness(inf, inf), still, inf), xp.zeros(rows, np.int32)
    direct = padded(xp.broadcast_to(xp.asarray(direct), (groups.number,)), rows)
    secants = Secants.blank(still)
    state = _Descent(best, secants, still, start, direct, zero, inf, inf, idle, idle > 0)
    end = host.while_loop(goes_on, step, (state, memory, 0))[0]
    return rows_of(groups.like((end.best.centres, end.reached)), own)
