"""Shorten the paths from several starts, a round at a time, always the most promising next.

The length is minimised on a few times and points, and an optimizer can exploit their gaps. So after
each round the path is measured on others, and it counts only if it is shorter there too.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxgm._linalg import loops
from jaxgm._runtime.chunks import rows_of
from jaxgm.mixtures._rule import rule
from . import descent
from .path import Bend, Route, at, end_weights, unbent
from .speed import Grid, grid, on_sphere, squared_length, squared_speeds

TOLERANCE = 2e-4  # A smaller share of the length is no gain.
TURNS = 16  # In a round. Most of a start's gain comes in its first.
_MAX_ROUNDS = 60  # Over all the starts. Most pairs take 10 to 25.
# With fewer than three times for each polynomial, a path hides its motion between them.
_TIMES, _CHECK_TIMES = 24, 36
_POINTS, _CHECK_POINTS = 32, 64  # For each axis.
_HOPE = 8  # A start may yet gain so many times what the second half of its last round did.
_PATIENCE = 2  # A start is finished after so many rounds with no gain.
_LIGHT = 0.01  # A lighter slot takes no longer steps.
# These two keep motions that the densities hide from growing without limit.
_LABELLED_SHARE, _RIDGE = 1e-4, 1e-4


class Start(NamedTuple):
    """The state of one start.

    Attributes:
        descent: the optimizer's.
        x: the coordinates of its shortest path so far.
        length: that path's.
        idle: the rounds since that length last fell.
        hope: the least length that it is likely to reach, or infinity once it is finished.
    """

    descent: descent.Descent
    x: Array
    length: Array
    idle: Array
    hope: Array


def _bend(route: Route, x: Array) -> Bend:
    """In the coordinates x, the Hessian of the length is near I where components do not overlap."""
    bend = ravel_pytree(unbent(route))[1](x)
    scale = (end_weights(route).mean(0) + _LIGHT) ** -0.5
    return Bend(
        bend.portions, bend.fading * scale[None, None], bend.moves * scale[None, :, None, None]
    )


def _speeds(route: Route, bend: Bend, times: int, points: int) -> tuple[Array, Array, Grid]:
    k, dtype = route.dim, route.ends.dtype
    by, labelled = squared_speeds(partial(at, route, bend), nodes := grid(times, k, dtype))
    return by(rows_of(rule(k, points * max(k, 2), dtype, copies=1), 0)), labelled, nodes


def _objective(route: Route, x: Array) -> Array:
    bend = _bend(route, x)
    speeds, labelled, nodes = _speeds(route, bend, _TIMES, _POINTS)
    ridge = _RIDGE * route.dim * sum((part**2).sum() for part in bend)
    return squared_length(speeds + _LABELLED_SHARE * labelled, nodes) * (1 + ridge)


def _round(route: Route, old: Start) -> Start:
    def turn(state: descent.Descent, _: None) -> tuple[descent.Descent, Array]:
        state = descent.turn(partial(_objective, route), state)
        return state, state.value

    state, values = loops.scan(turn, old.descent, np.empty((TURNS, 0)))
    speeds, _, nodes = _speeds(route, _bend(route, state.x), _CHECK_TIMES, _CHECK_POINTS)
    length = on_sphere(jnp.sqrt(speeds) @ nodes.spans)
    pace = length * (jnp.sqrt(values[TURNS // 2 - 1] / values[-1]) - 1)
    idle = jnp.where(length < old.length * (1 - TOLERANCE), 0, old.idle + 1)
    done = (idle >= _PATIENCE) | ~(2 * pace > TOLERANCE * length)
    x, length = optax.tree.where(length < old.length, (state.x, length), (old.x, old.length))
    return Start(state, x, length, idle, jnp.where(done, jnp.inf, length - _HOPE * pace))


def search(routes: Route, wanted: Array, enough: Array) -> tuple[Route, Bend, Start, Array]:
    """The shortest path from the `wanted` starts, its start's state, and the rounds taken.

    It stops at a length that is `enough`. With no start wanted, it gives the first, unchanged.
    """
    x = jax.vmap(lambda route: ravel_pytree(unbent(route))[0])(routes)
    far = jnp.full(len(x), jnp.inf, x.dtype)
    starts = Start(
        jax.vmap(descent.begin)(x), x, far, jnp.zeros_like(far), jnp.where(wanted, 0, far)
    )

    def goes_on(state: tuple[Start, Array]) -> Array:
        starts, rounds = state
        best = starts.length.min()
        return (starts.hope.min() < best) & (best > enough) & (rounds < _MAX_ROUNDS)

    def advance(state: tuple[Start, Array]) -> tuple[Start, Array]:
        starts, rounds = state
        i = starts.hope.argmin()
        new = _round(*rows_of((routes, starts), i))
        return jax.tree.map(lambda all_, one: all_.at[i].set(one), starts, new), rounds + 1

    starts, rounds = loops.while_loop(goes_on, advance, (starts, jnp.int32(0)))
    route, best = rows_of((routes, starts), starts.length.argmin())
    return route, _bend(route, best.x), best, rounds
