"""The search for the shortest geodesic: which descents to run, and which one wins.

docs/mathematics.md says what is proved about it and what is only tested.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense, loops
from jaxgm._runtime.chunks import HURRIED, THOROUGH
from . import newton, starts
from .frame import Pair
from .newton import Descent, Tolerance

# These two margins come from experiments/search_for_shorter.py.
_RIVALS_DISTANCE = 10.0  # Pairs with several geodesics have been seen only well past this.
# A start that leads to the shortest geodesic has been seen only well within this of its length.
_START_MARGIN = 1.0
# The first pass gives up once it has taken this many steps and this share of its lanes is left.
_HURRIED_STEPS, _STRAGGLER_SHARE = 2, 1 / 8


def _beats(new: Descent, old: Descent, tolerance: Tolerance) -> Array:
    """Within rounding, a descent that finished beats one that did not, and a later one loses."""
    slack = old.best.noise + new.best.noise + tolerance**1.5 * old.best.value
    finishes = old.unfinished & ~new.unfinished
    return new.best.value < old.best.value + jnp.where(finishes, slack, -slack)


def _goes_on(effort: Array, now: Descent) -> Array:
    """Whether more than stragglers are active. A sum serves a GPU's block of lanes too."""
    gives_up = (effort == HURRIED) & (now.steps.max() >= _HURRIED_STEPS)
    share = jnp.where(gives_up, jnp.float32(_STRAGGLER_SHARE), 0)
    return (jnp.float32(now.active) - share).sum() > 0


class Outcome(NamedTuple):
    winner: Descent
    steps: Array  # Over all the descents.
    deferred: Array  # The lanes that need more effort.


# From a pair, a twist to start from, the lanes that may have rivals, the effort and a tolerance.
# A `basis` for `newton.begin` may follow.
Search = Callable[..., Outcome]


def single(
    pair: Pair, twist: Array, rivals: Array, effort: Array, tolerance: Tolerance, basis: Any = None
) -> Outcome:
    """One descent, which compiles in half the time of `search`. `rivals` get an infinite value."""
    start = newton.begin(pair.lift(twist), ~rivals, basis)
    end = newton.descend(pair, tolerance, start, partial(_goes_on, effort))
    return Outcome(end, end.steps, end.active)


class _Search(NamedTuple):
    winner: Descent
    current: Descent
    tried: Array  # The descents that each lane has ended.
    launch: Array  # The lanes that begin another now.
    steps: Array


def search(
    pair: Pair, twist: Array, rivals: Array, effort: Array, tolerance: Tolerance, _: Any = None
) -> Outcome:
    """The descent that ends shortest.

    An ordinary pair gets one descent, from `twist`, which a hurried pass may cut short.
    A pair that may have `rivals` takes tens of times as long, so it waits for the thorough pass.
    There it descends from its shortest guesses in turn. Descents differ tenfold in length, so each
    lane goes on to its next guess as soon as it is ready.
    """
    hurried, thorough, mean = effort == HURRIED, effort == THOROUGH, pair.mean
    unranked = jnp.zeros((starts.guess_count(len(mean)), *mean.shape), mean.dtype)
    timings, lengths = loops.cond(
        thorough & rivals.any(),
        lambda: starts.ranked_guesses(pair),
        lambda: (unranked, unranked[:, 0]),
    )
    twist = dense.select(~rivals, twist, 0.0)

    def descend(start: Descent) -> Descent:
        """Until only stragglers are active, or a lane wants its next guess."""

        def goes_on(now: Descent) -> Array:
            wants_next = rivals & start.active & ~now.active
            return _goes_on(effort, now) & ~wants_next.any()

        return newton.descend(pair, tolerance, start, goes_on)

    def advance(state: _Search) -> _Search:
        winner, current, tried, launch, steps = state
        ranked = jnp.take_along_axis(timings, tried[None, None], 0, mode="clip")[0]
        ranked = dense.select(rivals, ranked, 0.0)
        before = newton.restarted(current, launch, pair.lift(twist, starts.lag_of(ranked)))
        current = descend(before)

        ended = before.active & (hurried | ~current.active)  # A straggler ends as unfinished.
        wins = ended & ((tried == 0) | _beats(current, winner, tolerance))
        winner, tried = dense.select(wins, current, winner), tried + jnp.int32(ended)

        length = jnp.take_along_axis(lengths, tried[None], 0, mode="fill", fill_value=jnp.inf)[0]
        promising = length < jnp.sqrt(winner.best.value) + _START_MARGIN
        launch = ended & rivals & promising & (winner.best.value > _RIVALS_DISTANCE**2)
        return _Search(winner, current, tried, launch, steps + jnp.where(ended, current.steps, 0))

    none = newton.begin(jnp.zeros_like(dense.outer(mean, mean)), jnp.zeros_like(rivals))
    start = _Search(none, none, none.steps, thorough | ~rivals, none.steps)
    end = loops.while_loop(
        lambda s: (s.launch | (~hurried & s.current.active)).any(), advance, start
    )
    return Outcome(end.winner, end.steps, end.winner.unfinished | rivals)


IN_TURN = single, search  # As the host tries them.
