"""The shortest path for one pair of mixtures in one space, with its length and its error."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._geometry.solution import Status
from jaxgm._linalg import loops
from jaxgm._linalg.scalars import epsilon, error_limit, nan_unless, root
from jaxgm._types import Mixture
from jaxgm.mixtures._hellinger import squared_hellinger, squared_lower_bound
from jaxgm.mixtures._rule import Rule, error_of, over_copies, rule
from .frame import Frame, common_frame, solve_lower
from .path import Bend, Route, at, end_weights
from .search import TOLERANCE, TURNS, search
from .speed import on_sphere, squared_speeds, times
from .starts import starts

TIMES = 40, 56  # The second gives the length, and the first its error.
_POINTS = 256  # In each copy of the rule.
_UNFINISHED = 5e-4


class Found(NamedTuple):
    """`square` is that of `distance`. The first four are as in `Solution`, and the rest the path."""

    distance: Array
    error: Array
    status: Array
    steps: Array
    square: Array
    frame: Frame
    route: Route
    bend: Bend


def fine_rule(route: Route) -> Rule:
    return rule(route.ends.shape[-1] - 1, _POINTS, route.ends.dtype)


def _measure(route: Route, bend: Bend) -> tuple[Array, Array]:
    """The chord and its error, on times and points that the search has not seen."""
    t, spans = np.concatenate([times(count, route.ends.dtype) for count in TIMES], 1)
    by, _ = squared_speeds(partial(at, route, bend), t, spans)
    speeds, few = over_copies(by, fine_rule(route)), TIMES[0]
    steps = jnp.sqrt(speeds.mean(0)) * spans
    rough, chord = steps[:few].sum(), steps[few:].sum()
    return chord, abs(rough - chord) + error_of(jnp.sqrt(speeds[:, few:]) @ spans[few:])


def _rounding(route: Route) -> Array:
    """How far rounding in the frame moves the components, in Fisher-Rao distance."""
    identity = jnp.broadcast_to(
        jnp.eye(route.ends.shape[-1], dtype=route.ends.dtype), route.ends.shape
    )
    growth = (abs(solve_lower(route.ends, identity)) @ abs(route.ends)).max((-2, -1))
    return epsilon(growth) * (root(end_weights(route)) * growth).sum()


def _shortest_path(a: Mixture, b: Mixture, squares: Array) -> Found:
    frame = common_frame(a, b)
    routes, bends, wanted, upper = starts(a, b, frame, squares)
    lower = jnp.minimum(squared_lower_bound(*squared_hellinger(a, b)), upper)
    lower, upper = root(lower), root(upper)
    enough = lower * (1 + TOLERANCE)
    is_open = upper > enough
    route, bend, start, rounds = search(routes, bends, wanted & is_open, enough)
    chord, error = loops.cond(is_open, _measure, lambda *_: (upper, upper), route, bend)
    length, rounding = on_sphere(chord), _rounding(route)
    error += _UNFINISHED * chord + rounding
    error = jnp.maximum(on_sphere(chord + error) - length, length - on_sphere(chord - error))
    error += abs(start.length - length)
    distance = jnp.where(is_open, jnp.clip(length, lower, upper), upper)
    error = jnp.fmin(jnp.where(is_open, error, jnp.inf), upper - lower)
    lost = jnp.isnan(squares.sum() + distance) | (is_open & (rounding > error_limit(rounding)))
    unfinished = is_open & (start.length > enough) & (start.hope < start.length)
    status = jnp.where(lost, int(Status.OUT_OF_RANGE), unfinished * int(Status.MAX_STEPS))
    distance = nan_unless(status == 0, distance)
    account = distance, error, status.astype(jnp.int32), rounds * TURNS
    return Found(*account, distance**2, frame, route, bend)


@jax.jit
def shortest_path(a: Mixture, b: Mixture, squares: Array) -> Found:
    """`squares` [m, n] are the squared distances between their components."""
    with jax.default_matmul_precision("highest"):
        return _shortest_path(a, b, squares)
