"""The routes that the search starts from."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime.chunks import rows_of
from jaxgm._types import Mixture
from jaxgm.mixtures._join import JUMP, squared_join
from jaxgm.mixtures._pairing import ALL_TRIED, best_pairing, permutations
from .frame import Frame
from .path import Route, arch, end_weights

_PAIRINGS = 6  # All that three components have.
_STAGGER = 1.5  # The first and last slots then cross at about t = 0.2 and t = 0.8.


def first_equal(a: Mixture) -> Array:
    """[m]: for each component, the first that is equal to it."""
    flat = jnp.concatenate([a.components.mean, lax.collapse(a.components.chol, 1)], 1)
    return (flat[:, None] == flat[None]).all(-1).argmax(0).astype(jnp.int32)


def _merged(a: Mixture) -> Array:
    """The weights, with those of equal components given to the first. That frees the others."""
    return jnp.zeros_like(a.weights).at[first_equal(a)].add(a.weights)


def _pairings(w: Array, v: Array, squares: Array) -> Array:
    """[count, m]: all of them, or else the best and those that one exchange makes of it."""
    m = len(w)
    if m <= ALL_TRIED:
        return jnp.asarray(permutations(m))
    exchanges = np.tile(np.arange(m), (1 + m * (m - 1) // 2, 1))
    for row, (i, j) in zip(exchanges[1:], itertools.combinations(range(m), 2), strict=True):
        row[[i, j]] = j, i
    return best_pairing(w, v, squares)[exchanges]


def _route(w: Array, v: Array, squares: Array, column: Array) -> Route:
    """Without its matrices. A slot that is empty at one end takes part of the nearest component
    there, if that is near enough to shorten the closed form. Otherwise it fades."""
    row = jnp.arange(len(w), dtype=column.dtype)
    near = jnp.where((w[:, None] > 0) & (v[None] > 0), squares, jnp.inf)
    splits_a = (w == 0) & (near.min(0)[column] < jnp.pi**2)
    splits_b = (v[column] == 0) & (near.min(1) < jnp.pi**2)
    row, column = (
        jnp.where(splits_a, near.argmin(0).astype(row.dtype)[column], row),
        jnp.where(splits_b, near.argmin(1).astype(row.dtype), column),
    )
    weights, distances = jnp.stack([w[row], v[column]]), jnp.sqrt(squares[row, column])
    distances = jnp.where((weights > 0).all(0), distances, JUMP)
    # These portions give the least closed-form distance.
    closeness = jnp.cos(jnp.minimum(distances, jnp.pi) / 2) ** 2 + epsilon(w)
    portions = jnp.log(jnp.where(weights > 0, weights, 1))[::-1] + jnp.log(closeness)[None]
    return Route(jnp.stack([row, column]), weights, portions, *[distances] * 4)


def _repeats(routes: Route) -> Array:
    """Whether an earlier route has the same slots, apart from their order and their empty ends."""
    row, column = jnp.unstack(jnp.where(routes.weights > 0, routes.sources + 1, 0), axis=1)
    cells = jnp.sort(row * (row.shape[-1] + 1) + column)
    return jnp.tril((cells[:, None] == cells[None]).all(-1), -1).any(1)


def _routes(a: Mixture, b: Mixture, frame: Frame, squares: Array) -> tuple[Route, Array]:
    """Those that are shortest in closed form, in order, and their squared lengths."""
    w, v = _merged(a), _merged(b)
    tried = jax.vmap(lambda column: _route(w, v, squares, column))(_pairings(w, v, squares))
    first, last = jax.vmap(end_weights, out_axes=1)(tried)
    lengths = squared_join(first, last, tried.distances**2)
    lengths = jnp.where(_repeats(tried), jnp.inf, lengths)
    order = jnp.argsort(lengths)[:_PAIRINGS]
    best = rows_of(tried, order)
    both = enumerate(frame.enter(x.components) for x in (a, b))
    ends = jnp.stack([matrices[best.sources[:, i]] for i, matrices in both], 1)
    arches = jax.vmap(jax.vmap(arch, (1, 0), 1))(ends, best.distances)
    return best._replace(ends=ends, arch=arches), lengths[order]


def staggered(route: Route, amount: Array | float) -> Route:
    """The slots cross in turn: the shortest last if `amount` is above 0, or else first."""
    haste = amount * jnp.linspace(-1, 1, len(route.distances), dtype=route.ends.dtype)
    return route._replace(haste=haste[jnp.argsort(jnp.argsort(route.distances))])


def starts(a: Mixture, b: Mixture, frame: Frame, squares: Array) -> tuple[Route, Array, Array]:
    """Routes, which of them are worth a search, and the least squared length in closed form.

    Far mixtures gain if their components cross one at a time, while those that stay fill the gap.
    So past a distance of π, the last two starts stagger the first, in one order and in the other.
    """
    routes, lengths = _routes(a, b, frame, squares)
    amounts = jnp.asarray([0] * len(lengths) + [_STAGGER, -_STAGGER], a.dtype)
    routes = rows_of(routes, np.r_[: len(lengths), 0, 0])
    wanted = jnp.concatenate([lengths < jnp.inf, jnp.full(2, lengths[0] > jnp.pi**2)])
    return jax.vmap(staggered)(routes, amounts), wanted, lengths[0]
