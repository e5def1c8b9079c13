"""The shortest path for one pair of mixtures in one space, with its length and its error."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._geometry.solution import Status
from jaxgm._linalg import loops
from jaxgm._linalg.scalars import epsilon, nan_unless, root
from jaxgm._types import Mixture
from jaxgm.mixtures._hellinger import squared_hellinger, squared_lower_bound
from jaxgm.mixtures._rule import Rule, error_of, over_copies, rule
from .frame import Frame, common_frame, solve_lower
from .path import Bend, Route, at, end_weights
from .search import TOLERANCE, TURNS, search
from .speed import grid, on_sphere, squared_speeds
from .starts import starts

TIMES = 40, 56  # The second gives the length, and the first its error.
_POINTS = 256  # In each copy of the rule.
# For each axis, a share of the chord: what the search loses by fitting its few points.
_EXCESS = 1.5e-3
_MET = 1e-3  # Bounds that are so close leave less doubt than a search would.
_MOST_ROUNDING = 0.05  # In deviations. A greater move would change how the components overlap.


class Found(NamedTuple):
    """The fields of a `Solution`, the squared distance, and the path."""

    distance: Array
    error: Array
    status: Array
    steps: Array
    square: Array
    frame: Frame
    route: Route
    bend: Bend


def fine_rule(route: Route) -> Rule:
    return rule(route.dim, _POINTS, route.ends.dtype)


def _measure(route: Route, bend: Bend) -> tuple[Array, Array]:
    """The chord and its error, on times and points that the search has not seen."""
    grids = (grid(count, route.dim, route.ends.dtype) for count in TIMES)
    both = jax.tree.map(lambda *x: np.concatenate(x, -1), *grids)
    by, spans = squared_speeds(partial(at, route, bend), both)[0], both.spans
    speeds, few = over_copies(by, fine_rule(route)), TIMES[0]
    steps = jnp.sqrt(speeds.mean(0)) * spans
    rough, chord = steps[:few].sum(), steps[few:].sum()
    return chord, abs(rough - chord) + error_of(jnp.sqrt(speeds[:, few:]) @ spans[few:])


def _rounding(route: Route) -> Array:
    """How far rounding in the frame moves the components, in Fisher-Rao distance."""
    ends = route.ends
    identity = jnp.broadcast_to(jnp.eye(route.dim + 1, dtype=ends.dtype), ends.shape)
    growth = (abs(solve_lower(ends, identity)) @ abs(ends)).max((-2, -1))
    return epsilon(growth) * (root(end_weights(route)) * growth).sum()


def _shortest_path(a: Mixture, b: Mixture, squares: Array) -> Found:
    frame = common_frame(a, b)
    routes, wanted, upper = starts(a, b, frame, squares)
    lower = jnp.minimum(squared_lower_bound(*squared_hellinger(a, b)), upper)
    lower, upper = root(lower), root(upper)
    enough = lower * (1 + TOLERANCE)
    is_open = upper > lower * (1 + _MET)
    route, bend, start, rounds = search(routes, wanted & is_open, enough)
    chord, error = loops.cond(is_open, _measure, lambda *_: (upper, upper), route, bend)
    length, rounding = on_sphere(chord), _rounding(route)
    error += _EXCESS * route.dim * chord + rounding
    error = jnp.maximum(on_sphere(chord + error) - length, length - on_sphere(chord - error))
    error += abs(start.length - length)
    distance = jnp.where(is_open, jnp.clip(length, lower, upper), upper)
    error = jnp.fmin(jnp.where(is_open, error, jnp.inf), upper - lower)
    unmeasured = (rounding > _MOST_ROUNDING) | (start.length == jnp.inf)
    lost = jnp.isnan(squares.sum() + distance) | (is_open & unmeasured)
    unfinished = is_open & (start.length > enough) & (start.hope < start.length)
    status = jnp.where(unfinished, int(Status.MAX_STEPS), int(Status.CONVERGED))
    status = jnp.where(lost, int(Status.OUT_OF_RANGE), status)
    distance = nan_unless(status == 0, distance)
    account = distance, error, status.astype(jnp.int32), rounds * TURNS
    return Found(*account, distance**2, frame, route, bend)


@jax.jit
def shortest_path(a: Mixture, b: Mixture, squares: Array) -> Found:
    """`squares` [m, m] are the squared distances between their components."""
    with jax.default_matmul_precision("highest"):
        return _shortest_path(a, b, squares)
