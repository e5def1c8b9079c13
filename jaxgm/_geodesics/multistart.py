"""The search for the shortest geodesic: which descents to run, and which one wins.

docs/mathematics.md says what is proved about it and what is only tested.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.pair import Pair
from jaxgm._geodesics import newton
from jaxgm._geodesics.solution import Status
from jaxgm._geodesics.starts import (
    diagonal_frame,
    guess_count,
    ranked_guesses,
    smooth_timing,
    timed_lift,
)
from jaxgm._linalg import dense
from jaxgm._linalg.chunks import HURRIED, THOROUGH
from jaxgm._linalg.decompose import singular_value_error
from jaxgm._linalg.scalars import epsilon, log
from jaxgm._linalg.spectral import is_accurate

# The margins below come from experiments/search_for_shorter.py.
# Pairs with several geodesics have been seen only well past all three of these.
_RIVALS_DISTANCE, _RIVALS_SCALE_RATIO, _RIVALS_OFFSET = 10.0, 50.0, 40.0
# A start that leads to the shortest geodesic has been seen only well within this of its length.
_START_MARGIN = 1.0
# The first pass gives up once it has taken this many steps and this share of its lanes is left.
_HURRIED_STEPS, _STRAGGLER_SHARE = 2, 1 / 8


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
    unfinished: Array

    @classmethod
    def of(cls, end: newton.Descent) -> "_Best":
        return cls(end.value, end.lifted, end.noise, end.residual, end.unfinished)


class _Search(NamedTuple):
    best: _Best
    descent: newton.Descent
    turn: Array  # The descents that each lane has ended.
    launch: Array  # The lanes that begin another now.
    steps: Array


def _better(best: _Best, end: newton.Descent, tolerance: float) -> Array:
    """Within rounding, a descent that finished beats one that did not, and a later one loses."""
    slack = best.noise + end.noise + tolerance * best.value
    return end.value < best.value + jnp.where(best.unfinished & ~end.unfinished, slack, -slack)


def _best_descent(
    mean: Array, scales: Array, effort: Array, tolerance: float
) -> tuple[_Best, Array, Array]:
    """The shortest descent, the steps taken in all, and the lanes that may have several minima.

    An ordinary pair gets one descent, from the smooth guess, which a hurried pass may cut short.
    The others take tens of times as long, so they are left for chunks of their own in the last
    pass. It descends from their shortest guesses in turn, and each lane goes on to its next guess
    as soon as it is ready, since their descents differ tenfold in length.
    """
    hurried, thorough = effort == HURRIED, effort == THOROUGH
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

    def goes_on(running: Array, now: newton.Descent) -> Array:
        """Until only stragglers are left, or a lane that was `running` wants its next guess."""
        hurry = hurried & (now.steps.max() >= _HURRIED_STEPS)
        stragglers = jnp.where(hurry, int(_STRAGGLER_SHARE * len(risky)), 0)
        ready = risky & running & ~now.active
        return (now.active.sum(dtype=jnp.int32) > stragglers) & ~ready.any()

    def advance(search: _Search) -> _Search:
        best, descent, turn, launch, steps = search
        timing = jnp.take_along_axis(timings, turn[None, None], 0, mode="clip")[0]
        start = timed_lift(mean, scales, dense.select(risky, timing, smooth))
        descent = newton.restarted(descent, launch, start)
        running, step = descent.active, partial(newton.step, mean, scales, tolerance)
        descent = lax.while_loop(partial(goes_on, running), step, descent)
        # In the first pass a straggler ends too, as unfinished.
        ended = running & (hurried | ~descent.active)
        wins = ended & ((turn == 0) | _better(best, descent, tolerance))
        best = _Best(*map(partial(dense.select, wins), _Best.of(descent), best))
        turn += jnp.int32(ended)
        length = jnp.take_along_axis(lengths, turn[None], 0, mode="fill", fill_value=jnp.inf)[0]
        far, promising = (
            best.value > _RIVALS_DISTANCE**2,
            length < jnp.sqrt(best.value) + _START_MARGIN,
        )
        launch = ended & risky & far & promising
        return _Search(best, descent, turn, launch, steps + jnp.where(ended, descent.steps, 0))

    idle = newton.begin(jnp.zeros_like(dense.outer(mean, mean)), jnp.zeros_like(risky))
    search = _Search(_Best.of(idle), idle, idle.steps, thorough | ~risky, idle.steps)
    search = lax.while_loop(
        lambda s: (s.launch | (~hurried & s.descent.active)).any(), advance, search
    )
    return search.best, search.steps, risky


def shortest_lift(pair: Pair, effort: Array, *, polish: bool) -> tuple[Found, Array]:
    """The shortest lift, and the lanes that need more `effort` to be sure of it.

    The value is accurate to rounding. With `polish` so is the minimiser, which velocities need.
    """
    white_mean, chol = pair.whitened()
    mean, frame = diagonal_frame(white_mean, chol)
    scales, tolerance = frame.s, epsilon(mean) ** (0.9 if polish else 0.6)
    best, steps, risky = _best_descent(mean, scales, effort, tolerance)
    value, lifted, noise, residual, unfinished = best

    scale_errors = singular_value_error(chol, frame) / scales
    noise += 4 * dense.dot(1 + abs(log(scales)), scale_errors)
    valid = dense.every(jnp.isfinite(pair.mean_p + pair.mean_q))
    valid &= dense.every(jnp.isfinite(pair.chol_p + pair.chol_q))
    accurate = (
        jnp.isfinite(value)
        & is_accurate(value, noise)
        & (unfinished | is_accurate(value, residual))
    )
    status = jnp.where(unfinished, jnp.int32(Status.MAX_STEPS), 0)
    status = jnp.where(accurate, status, jnp.int32(Status.OUT_OF_RANGE))
    status = jnp.where(valid, status, jnp.int32(Status.INVALID_INPUT))
    lifted = dense.matmul(dense.matmul(frame.u, lifted), dense.transpose(frame.v))
    found = Found(
        value=jnp.where(status == 0, value, jnp.nan),
        lifted=jnp.where((status == 0)[None, None], lifted, jnp.nan),
        status=status,
        steps=steps,
        residual=jnp.sqrt(residual),
    )
    return found, unfinished | risky
