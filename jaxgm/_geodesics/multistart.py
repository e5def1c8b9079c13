"""The search for the shortest geodesic: which descents to run, and which one wins.

docs/mathematics.md says what is proved about it and what is only tested.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.pair import Pair
from jaxgm._geodesics.newton import descend
from jaxgm._geodesics.solution import Status
from jaxgm._geodesics.starts import (
    diagonal_frame,
    guess_count,
    ranked_guesses,
    smooth_timing,
    timed_lift,
)
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import singular_value_error
from jaxgm._linalg.scalars import epsilon
from jaxgm._linalg.spectral import is_accurate

# The margins below come from experiments/search_for_shorter.py.
# Pairs with several geodesics have been seen only well past all three of these.
_RIVALS_DISTANCE, _RIVALS_SCALE_RATIO, _RIVALS_OFFSET = 10.0, 50.0, 40.0
# A start that leads to the shortest geodesic has been seen only well within this of its length.
_START_MARGIN = 1.0


class Found(NamedTuple):
    """The shortest lift. `value`, its squared length, and `lifted` are NaN unless it converged."""

    value: Array
    lifted: Array
    status: Array
    steps: Array
    residual: Array


class _Best(NamedTuple):
    value: Array
    lifted: Array
    noise: Array
    residual: Array
    active: Array  # Its descent did not finish.


def _best_descent(
    mean: Array, scales: Array, thorough: Array, tolerance: float
) -> tuple[_Best, Array, Array]:
    """The shortest descent, the steps taken in all, and the lanes that may have several minima.

    An ordinary pair gets one descent, from the smooth guess. The others are left for a `thorough`
    pass, which descends from their shortest guesses in turn.
    """
    risky = scales.max(0) > _RIVALS_SCALE_RATIO * scales.min(0)
    risky &= dense.squared_norm(mean) + dense.squared_norm(mean / scales) > _RIVALS_OFFSET**2
    smooth, count = smooth_timing(mean, scales), guess_count(len(mean))
    unranked = (
        jnp.zeros((count, *mean.shape), mean.dtype),
        jnp.zeros((count, len(risky)), mean.dtype),
    )
    timings, lengths = lax.cond(
        thorough & risky.any(), lambda: ranked_guesses(mean, scales), lambda: unranked
    )

    def wanted(turn: Array, best: _Best) -> Array:
        promising = lengths[jnp.minimum(turn, count - 1)] < jnp.sqrt(best.value) + _START_MARGIN
        rival = thorough & risky & promising & (best.value > _RIVALS_DISTANCE**2) & (turn < count)
        return jnp.where(turn == 0, thorough | ~risky, rival)

    def try_start(state: tuple[Array, _Best, Array]) -> tuple[Array, _Best, Array]:
        turn, best, steps = state
        lifted = timed_lift(mean, scales, dense.select(risky, timings[turn], smooth))
        end = descend(mean, scales, lifted, wanted(turn, best), tolerance, thorough)
        new = _Best(end.value, end.lifted, end.noise, end.residual, end.active)
        # Within rounding, a descent that finished beats one that did not, and a later one loses.
        slack = best.noise + new.noise + tolerance * best.value
        slack = jnp.where(best.active & ~new.active, slack, -slack)
        better = (turn == 0) | (new.value < best.value + slack)
        return turn + 1, _Best(*map(partial(dense.select, better), new, best)), steps + end.steps

    zero = jnp.zeros_like(mean[0])
    nothing = _Best(zero, jnp.zeros_like(dense.outer(mean, mean)), zero, zero, zero > 0)
    state = jnp.int32(0), nothing, zero.astype(jnp.int32)
    _, best, steps = lax.while_loop(lambda s: wanted(*s[:2]).any(), try_start, state)
    return best, steps, risky


def shortest_lift(pair: Pair, thorough: Array, *, polish: bool) -> tuple[Found, Array]:
    """The shortest lift, and the lanes that need a `thorough` search to be sure of it.

    The value is accurate to rounding. With `polish` so is the minimiser, which velocities need.
    """
    white_mean, chol = pair.whitened()
    mean, frame = diagonal_frame(white_mean, chol)
    scales, tolerance = frame.s, epsilon(mean) ** (0.9 if polish else 0.6)
    best, steps, risky = _best_descent(mean, scales, thorough, tolerance)
    value, lifted, noise, residual, unfinished = best

    scale_errors = singular_value_error(chol, frame) / scales
    noise += 4 * dense.dot(1 + abs(jnp.log(scales)), scale_errors)
    valid = dense.every(jnp.isfinite(pair.mean_p + pair.mean_q))
    valid &= dense.every(jnp.isfinite(pair.chol_p + pair.chol_q))
    accurate = (
        jnp.isfinite(value)
        & is_accurate(value, noise)
        & (unfinished | is_accurate(value, residual))
    )
    status = jnp.select(
        [~valid, ~accurate, unfinished],
        [jnp.int32(s) for s in (Status.INVALID_INPUT, Status.OUT_OF_RANGE, Status.MAX_STEPS)],
    )
    lifted = dense.matmul(dense.matmul(frame.u, lifted), dense.transpose(frame.v))
    found = Found(
        value=jnp.where(status == 0, value, jnp.nan),
        lifted=jnp.where((status == 0)[None, None], lifted, jnp.nan),
        status=status,
        steps=steps,
        residual=jnp.sqrt(residual),
    )
    return found, unfinished | risky
