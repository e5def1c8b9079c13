"""Shorten the paths from several starts, a round at a time, always the most promising next.

The energy is minimised on a few times and points, and an optimizer can exploit their gaps. So after
each round the path is measured on others, and it counts only if it is shorter there too.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxgm._linalg import loops
from jaxgm._runtime.chunks import rows_of
from jaxgm.mixtures._rule import rule
from . import descent
from .path import Bend, Route, at, end_weights, unbent
from .speed import on_sphere, squared_speeds, times

TOLERANCE = 2e-4  # A round that gains a smaller share of the length is a start's last.
TURNS = 16  # In a round.
_MAX_ROUNDS = 60  # Over all the starts.
_TIMES, _CHECK_TIMES = 24, 36
_POINTS = 32  # For each axis.
_CHECK_POINTS = 2
_HOPE = 6  # A start may yet gain so many times what the second half of its last round did.
_LIGHT = 0.01  # A lighter slot takes no longer steps.
# These two keep motions that the densities hide from growing without limit.
_LABELLED_SHARE, _RIDGE = 1e-4, 1e-4


class Start(NamedTuple):
    """The state of one start.

    Attributes:
        descent: the optimizer's.
        x: the coordinates of its shortest path so far.
        length: that path's.
        gain: what the last round took off the length. It is negative if the path got longer.
        hope: the least length that it is likely to reach, or infinity once it is finished.
    """

    descent: descent.Descent
    x: Array
    length: Array
    gain: Array
    hope: Array


def _bend(route: Route, x: Array) -> Bend:
    """In the coordinates x, the Hessian of the energy is near I where components do not overlap."""
    bend = ravel_pytree(unbent(route))[1](x)
    scale = (end_weights(route).mean(0) + _LIGHT) ** -0.5
    return Bend(
        bend.portions, bend.fading * scale[None, None], bend.moves * scale[None, :, None, None]
    )


def _speeds(route: Route, bend: Bend, nodes: int, points: int) -> tuple[Array, Array, np.ndarray]:
    k, dtype = route.ends.shape[-1] - 1, route.ends.dtype
    t, spans = times(nodes, dtype)
    by, labelled = squared_speeds(partial(at, route, bend), t, spans)
    return by(rows_of(rule(k, points * max(k, 2), dtype, copies=1), 0)), labelled, spans


def _energy(route: Route, x: Array) -> Array:
    bend = _bend(route, x)
    speeds, labelled, spans = _speeds(route, bend, _TIMES, _POINTS)
    size = sum((part**2).sum() for part in bend)
    return (speeds + _LABELLED_SHARE * labelled) @ spans * (1 + _RIDGE * size)


def _round(route: Route, old: Start) -> Start:
    def turn(state: descent.Descent, _: None) -> tuple[descent.Descent, Array]:
        state = descent.turn(partial(_energy, route), state)
        return state, state.value

    state, energies = loops.scan(turn, old.descent, np.empty((TURNS, 0)))
    speeds, _, spans = _speeds(route, _bend(route, state.x), _CHECK_TIMES, _CHECK_POINTS * _POINTS)
    length = on_sphere(jnp.sqrt(speeds) @ spans)
    pace = length * (jnp.sqrt(energies[TURNS // 2 - 1] / energies[-1]) - 1)
    gain = jnp.minimum(old.length - length, 2 * pace)
    hope = jnp.where(gain > TOLERANCE * length, length - _HOPE * pace, jnp.inf)
    shorter = length < old.length
    return Start(
        state, jnp.where(shorter, state.x, old.x), jnp.fmin(length, old.length), gain, hope
    )


def search(
    routes: Route, bends: Bend, wanted: Array, enough: Array
) -> tuple[Route, Bend, Start, Array]:
    """The shortest path from the `wanted` starts, its start's state, and the rounds taken.

    It stops at a length that is `enough`. With no start wanted, it gives the first, unchanged.
    """
    x = jax.vmap(lambda bend: ravel_pytree(bend)[0])(bends)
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
