"""The E step that every fit shares. Points are in standard coordinates."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg import loops
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.methods import precise_matmul
from jaxgm._runtime.sizes import floor_power_of_two, table_entries
from ._frames import (
    Frames,
    coefficients_of,
    features_of,
    frames_of,
    repays_sharing,
    summed_features,
    times,
)
from ._state import State, parameter_count

_MIN_ROWS = 64  # Fewer would starve the matrix products. A wide table takes up to four times this.
_MOST_BLUR = 40  # In nats, so that its exponential is in range.


class Sums(NamedTuple):
    """What an E step adds up over the points.

    Attributes:
        features: [K, parts, F], weighted by responsibility. With two parts, the second is over the
            points that are *inner* to a component (it is their best), and the first over the rest.
        log_likelihood: weighted, in standard coordinates.
    """

    features: Any
    log_likelihood: Any


class Scores(NamedTuple):
    """What an E step finds for each point."""

    log_density: Array
    best: Array  # The most responsible component.
    share: Array  # Its responsibility.


def no_sums(state: State, parts: int) -> Sums:
    (count, dim), dtype = state.centres.shape, state.centres.dtype
    return Sums(
        np.zeros((count, parts, parameter_count(state.covariance, dim)), dtype), np.zeros((), dtype)
    )


def _responsibilities(
    table: Array, axis: int, *, rough: bool = False, blur: Array | None = None
) -> tuple[Array, Scores]:
    """From a table of weighted log densities. A `blur` lowers them for all but `log_density`."""
    table = table if blur is None else table - blur
    top = table.max(axis, keepdims=True)
    terms = jnp.exp((table - top).astype(jnp.float32 if rough else table.dtype)).astype(table.dtype)
    total = terms.sum(axis, keepdims=True)
    density = total if blur is None else precise_matmul(jnp.exp(blur).T, terms)
    places = lax.broadcasted_iota(jnp.int32, table.shape, axis)
    best = jnp.where(table == top, places, table.shape[axis]).min(axis)
    share = stored(1 / total)
    return terms * share, Scores((top + jnp.log(density)).squeeze(axis), best, share.squeeze(axis))


def _total(weights: Array, scores: Scores) -> Array:
    return jnp.where(weights > 0, weights * scores.log_density, 0).sum()


def _over_chunks(
    visit: Callable[..., Any], sums: Any, width: int, count: Array | int, *rows: Array
) -> Any:
    """Fold `visit(sums, *chunks) -> (sums, outputs)` over the first `count` of the rows.

    `rows` begins with the weights. A chunk's table has `width` numbers a row.
    """
    n = len(rows[0])
    wanted = max(table_entries("E step") // width, min(4 * _MIN_ROWS, width // 8), _MIN_ROWS)
    size = min(n, floor_power_of_two(wanted))

    def step(i: Array, carry: Any) -> Any:
        # The last chunk is moved back to fit. The rows that it repeats get no weight.
        start = jnp.minimum(i * size, n - size)
        weights, *chunks = (lax.dynamic_slice_in_dim(x, start, size) for x in rows)
        fresh = start + jnp.arange(size, dtype=jnp.int32) >= i * size
        sums, outputs = visit(carry[0], jnp.where(fresh, weights, 0), *chunks)
        place = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return sums, jax.tree.map(place, carry[1], outputs)

    shapes = jax.eval_shape(visit, sums, *(x[:size] for x in rows))[1]
    outputs = jax.tree.map(lambda o: jnp.zeros((n, *o.shape[1:]), o.dtype), shapes)
    return loops.fori_loop(0, (count + size - 1) // size, step, (sums, outputs))


class _Table:
    """Every component against a chunk of points x [D, n]."""

    def __init__(self, state: State) -> None:
        self.state, self.frames, self.any_shared = state, frames_of(state), repays_sharing(state)
        shared = (state.weights > 0) & ~self.frames.own
        self.coefficients = jnp.where(shared[:, None], coefficients_of(state, self.frames), 0)
        (self.listed,) = jnp.nonzero(self.frames.own, size=len(shared))
        self.width = max(self.coefficients.shape if self.any_shared else state.centres.shape)

    def _for_each_own(self, x: Array, row: Callable[[Array, Array], Array], table: Array) -> Array:
        """Replace the rows of those in their own frames by `row(component, x there)`."""

        def step(i: Array, table: Array) -> Array:
            k = self.listed[i]
            z = times(self.frames.whitener[k], x - self.state.centres[k][:, None])
            return lax.dynamic_update_index_in_dim(table, row(k, z), k, 0)

        return loops.fori_loop(0, self.frames.own.sum(), step, table)

    def _shared(self, left: Array, right: Array) -> Array:
        if self.any_shared:
            return precise_matmul(left, right)
        return jnp.zeros((len(left), right.shape[1]), left.dtype)

    def log_densities(self, x: Array, features: Array) -> Array:
        """[K, n], weighted."""
        shared = self._shared(self.coefficients, features)
        table = self._for_each_own(x, lambda _, z: -(z**2).sum(0) / 2, shared)
        return table + self.frames.peak[:, None]

    def sums(self, x: Array, features: Array, shares: Array) -> Array:
        """[K, F]: the features in each component's frame, weighted by its `shares` [K, n]."""

        def row(k: Array, z: Array) -> Array:
            return summed_features(z, shares[k], self.state.covariance)

        return self._for_each_own(x, row, self._shared(shares, features.T))


def _capped_blur(state: State, frames: Frames) -> Array:
    """[K, 1]. Only the differences matter."""
    least = jnp.where(state.weights > 0, frames.blur, jnp.inf).min()
    return jnp.clip(frames.blur - least, 0, _MOST_BLUR)[:, None]


def scored(state: State, points: Array, count: Array | int) -> tuple[Array, Scores]:
    """Each point's responsibilities [n, K] and scores."""
    table = _Table(state)

    def visit(_: None, __: Array, points: Array) -> Any:
        x = stored(points.T)
        shares, scores = _responsibilities(
            table.log_densities(x, features_of(x, state.covariance)), 0
        )
        return None, (shares.T, scores)

    return _over_chunks(visit, None, table.width, count, points[:, 0], points)[1]


def expect(state: State, points: Array, weights: Array, count: Array | int) -> Sums:
    """The E step over every component, for points that are each spread by the floor."""
    table = _Table(state)
    blur = _capped_blur(state, table.frames)

    def visit(sums: Sums, weights: Array, points: Array) -> Any:
        x = stored(points.T)
        features = features_of(x, state.covariance)
        shares, scores = _responsibilities(table.log_densities(x, features), 0, blur=blur)
        added = table.sums(x, features, shares * weights[None])[:, None]
        return Sums(sums.features + added, sums.log_likelihood + _total(weights, scores)), None

    return _over_chunks(visit, no_sums(state, 1), table.width, count, weights, points)[0]


def expect_apart(
    state: State, points: Array, weights: Array, count: Array | int, *, rough: bool
) -> tuple[Sums, Scores]:
    """The E step over every sphere, with its inner points summed apart.

    If `rough`, the exponentials are taken in float32, which is quicker.
    """
    table = _Table(state)
    frames = table.frames

    def visit(sums: Sums, weights: Array, points: Array) -> Any:
        x = stored(points.T)
        features = features_of(x, "spherical")
        shares, scores = _responsibilities(table.log_densities(x, features), 0, rough=rough)
        best = scores.best
        is_best = jnp.arange(len(shares), dtype=best.dtype)[:, None] == best[None]
        outer = table.sums(x, features, jnp.where(is_best, 0, shares * weights[None]))
        in_own = (points - state.centres[best]) * frames.whitener[best]
        z = jnp.where(frames.own[best][:, None], in_own, points)
        inner = (scores.share * weights)[:, None] * features_of(z, "spherical", 1)
        totals = sums.features.at[best, 1].add(inner).at[:, 0].add(outer)
        return Sums(totals, sums.log_likelihood + _total(weights, scores)), scores

    return _over_chunks(visit, no_sums(state, 2), table.width, count, weights, points)


def expect_among(
    state: State, sums: Sums, keep: int, points: Array, weights: Array, count: Array, offered: Array
) -> tuple[Sums, tuple[Scores, Array]]:
    """The E step over each point's best `keep` of the spherical components `offered` [n, c] to it.

    An offer may be a repeat, or negative for none. A point that is offered none is left out.
    Also returns those that each point kept.
    Every component is in its own frame.
    """
    frames = frames_of(state, all_own=True)

    def visit(sums: Sums, weights: Array, points: Array, offered: Array) -> Any:
        def white(index: Array) -> Array:
            return (points[:, None] - state.centres[index]) * frames.whitener[index]

        weights = jnp.where((offered >= 0).any(1), weights, 0)
        table = frames.peak[offered] - (white(offered) ** 2).sum(-1) / 2
        earlier = np.tri(offered.shape[1], k=-1, dtype=bool)[None]
        repeat = ((offered[:, :, None] == offered[:, None]) & earlier).any(-1)
        table = jnp.where(repeat | (offered < 0), -jnp.inf, table)
        if keep < offered.shape[1]:
            # XLA's quick selection on a CPU is for float32 only.
            _, places = lax.top_k((table - table.max(1, keepdims=True)).astype(jnp.float32), keep)
            table, offered = (jnp.take_along_axis(x, places, 1) for x in (table, offered))
        shares, scores = _responsibilities(table, 1)
        shares = jnp.where(weights[:, None] > 0, shares * weights[:, None], 0)
        inner = jnp.arange(keep, dtype=scores.best.dtype)[None] == scores.best[:, None]
        features = shares[..., None] * features_of(white(offered), "spherical", 2)
        likelihood = sums.log_likelihood + _total(weights, scores)
        sums = Sums(sums.features.at[offered, inner.astype(jnp.int32)].add(features), likelihood)
        best = jnp.where(inner, offered, 0).sum(1, dtype=jnp.int32)
        return sums, (scores._replace(best=best), jnp.where(table > -jnp.inf, offered, -1))

    return _over_chunks(visit, sums, keep * points.shape[1], count, weights, points, offered)
