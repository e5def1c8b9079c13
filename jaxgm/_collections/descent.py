"""Gradient descent on a manifold, to the centres of groups of Gaussians.

On the host the groups are in NumPy, and only the work on the centres is compiled as one program.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._distances.merging import Groups
from jaxgm._distances.traits import Geometry
from jaxgm._geometry.metric import whitened_inner
from jaxgm._linalg.scalars import epsilon, error_limit
from jaxgm._runtime import host
from jaxgm._runtime.chunks import padded, rows_of, run_whole, select_rows
from jaxgm._runtime.sizes import group_rows
from jaxgm._types import TANGENT, Gaussian, Tangent

MAX_STEPS = 1000
_PATIENCE = 12  # Steps with no gain, after which the descent is taken to have reached rounding.
_LONGEST_STEP = 8  # In Fisher-Rao distance: `exp` loses digits on longer ones.
_SLACK = 1e-3  # A mean velocity may err by this share of the one before it.


def mean_of(groups: Groups, squares: Any, velocities: Tangent) -> tuple[Any, Tangent]:
    """Each group's mean squared distance, and its mean velocity, which is -½ the gradient."""
    counts = (groups.shares > 0) | (squares == squares)  # It may be NaN, if it has no weight.
    return groups.average(select_rows(counts, (squares, velocities), (0, Tangent._unchecked(0, 0))))


class _Descent(NamedTuple):
    centres: Gaussian
    value: Array
    velocity: Tangent
    trial: Gaussian  # Where `rate` times `velocity` leads.
    rate: Array
    slack: Array  # The relative error that is allowed in the velocities at `trial`.
    least: Array  # The least size that `velocity` has surely had.
    goal: Array  # The size at which the centre is reached.
    idle: Array  # See `_PATIENCE`.
    reached: Array  # Whether it is as near as must be, if not at the goal.


@jax.jit(static_argnums=(0, 1))
def _advance(geometry: Geometry, rtol: float, old: _Descent, value: Array, v: Tangent) -> _Descent:
    """Judge the trial, which has this value and velocity, and propose the next.

    Unit steps diverge where the items are widely spread. These have Barzilai and Borwein's length,
    and one that raises the mean squared distance is taken back and quartered.
    """
    eps, moves_mean, first = epsilon(value), not geometry.euclidean_means, old.goal == np.inf

    def size(v: Tangent) -> Array:
        """The Fisher length, in any geometry, because it has no units."""
        v = Tangent._unchecked(float(moves_mean) * v.mean, v.cov)
        return jnp.sqrt(run_whole(whitened_inner, (TANGENT, TANGENT), v, v))

    gains = value < old.value * (1 - 4 * eps)
    # Near the minimum the value is flat to rounding, and only the gradient shows progress.
    level = (value <= old.value * (1 + error_limit(value))) & (size(v) < 2 * old.least)
    accepted = (gains | level | first) & (old.idle < _PATIENCE)

    change, inner = old.velocity - v, partial(geometry.inner, old.centres)
    curvature = inner(old.velocity, change)
    next_rate = jnp.where(curvature > 0, old.rate * curvature / inner(change, change), 1)
    onward, back = (old.trial, value, v, next_rate), (*old[:3], old.rate / 4)
    centres, value, v, rate = select_rows(accepted, onward, back)

    speed, spread = size(v), jnp.sqrt(value)
    idle = jnp.where(accepted & (gains | (speed < 0.9 * old.least)), 0, old.idle + 1)
    goal = jnp.where(first, jnp.maximum(rtol * jnp.minimum(speed, 1), 8 * eps), old.goal)
    idle = jnp.where(speed > goal, idle, _PATIENCE)
    least = jnp.minimum(old.least, jnp.maximum(speed, old.slack * spread))
    slack = jnp.where((spread > 0) & moves_mean, _SLACK * speed / spread, 0)
    # The mean cannot come nearer than its own rounding.
    grain = eps * abs(centres.mean / jnp.linalg.diagonal(centres.chol)).sum(1)
    reached = speed <= max(error_limit(value), rtol) + moves_mean * 4 * grain

    rate = jnp.minimum(rate, _LONGEST_STEP / speed) if moves_mean else rate
    trial = geometry.exp(centres, v * rate)
    return _Descent(centres, value, v, trial, rate, slack, least, goal, idle, reached)


def descend(
    geometry: Geometry, rtol: float, groups: Groups, start: Gaussian, max_steps: int
) -> tuple[Gaussian, Any]:
    """Each group's centre, and whether it is reached."""
    xp, own = groups.shares.__array_namespace__(), slice(groups.number)
    rows = group_rows(groups.number, start.dim) if xp is np else groups.number
    if geometry.euclidean_means:
        start = Gaussian._unchecked(groups.average(groups.items.mean), start.chol)

    def plain(p: Gaussian, q: Gaussian, *_: Any) -> tuple[Array, Tangent, None]:
        return *geometry.log(p, q, rtol), None

    follow, memory = geometry.follower(groups.items, rtol) or (plain, None)

    def step(state: tuple[_Descent, Any, int]) -> tuple[_Descent, Any, int]:
        old, memory, steps = state
        trial, slack = groups.each(groups.like((old.trial, old.slack)))
        squares, velocities, memory = follow(trial, groups.items, slack, memory)
        means = padded(mean_of(groups, squares, velocities), rows)
        return _advance(geometry, rtol, old, *means), memory, steps + 1

    def goes_on(state: tuple[_Descent, Any, int]) -> Any:
        return (groups.like(state[0].idle) < _PATIENCE).any() & (state[2] <= max_steps)

    # The first trial is the start itself.
    start, zero = padded(start, rows), xp.zeros(rows, start.dtype)
    still, inf = Tangent._unchecked(*map(xp.zeros_like, (start.mean, start.chol))), zero + np.inf
    idle = xp.zeros(rows, np.int32)
    state = _Descent(start, inf, still, start, zero + 1, zero, inf, inf, idle, idle > 0)
    end = host.while_loop(goes_on, step, (state, memory, 0))[0]
    return rows_of(groups.like((end.centres, end.reached)), own)
