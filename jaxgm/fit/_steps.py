"""The E and M steps that EM, EGM and AGM share. Points are in standard coordinates.

A Gaussian's log density is linear in the features (1, z, z zᵀ), and the M step needs only their
weighted sums. So both are matrix products, for all the components at once. That form cancels for a
component that is narrow beside its distance from the origin. Such a one is worked in its *own*
frame, where it is N(0, I). The rest share the standard coordinates.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg import dense, loops
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.methods import precise_matmul
from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime.batching import batched
from jaxgm._runtime.chunks import select_rows
from jaxgm._runtime.sizes import floor_power_of_two, table_entries
from jaxgm._types.density import log_normal
from ._state import State

_MIN_ROWS = 64  # Fewer would starve the matrix products. A wide table takes up to four times this.
_LARGE_DIMENSION, _FEW_COMPONENTS = 24, 16
# A variance within this many roundings of the sum that it was taken from is not resolved.
_NOISE = 16

_invert, _cholesky = batched(dense.invert_lower, (2,)), batched(dense.cholesky, (2,))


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


class Expansion(NamedTuple):
    factor: Any  # The paper's λ.
    most: Any  # The largest variance, as a multiple of that of the inner points.


class Frames(NamedTuple):
    """What a pass over the points needs of each component."""

    whitener: Array  # The inverse of the scale, with [K, 1] for a sphere.
    peak: Array  # The log of the weighted density at the mean.
    own: Array  # Whether it is worked in its own frame.


def _diagonal(x: Array) -> Array:
    return jnp.linalg.diagonal(x) if x.ndim == 3 else x


def _times(matrix: Array, z: Array) -> Array:
    """matrix z, for z [..., D, n] and a matrix that may be given by its diagonal."""
    return precise_matmul(matrix, z) if matrix.ndim == z.ndim else matrix[..., None] * z


def _columns(state: State) -> Array:
    return state.scales[:, None] if state.scales.ndim == 1 else state.scales


def _repays_sharing(state: State) -> bool:
    """The D² / 2 features of a point take longer to form than a few large matrices to apply."""
    count, dim = state.centres.shape
    return state.covariance != "full" or dim < _LARGE_DIMENSION or count > _FEW_COMPONENTS


def frames_of(state: State, all_own: bool = False) -> Frames:
    scales, dim = _columns(state), state.centres.shape[1]
    full = scales.ndim == 3
    whitener = _invert(scales) if full else 1 / scales
    peak = jnp.log(state.weights) + log_normal(0, dim * jnp.log(_diagonal(scales)).mean(1), dim)
    precision = (whitener**2).sum(1) if full else whitener**2
    variance = (scales**2).sum(2) if full else scales**2
    # The size of the terms that cancel in the shared form. It may cost up to half the digits.
    cancelled = (precision * (state.centres**2 + variance)).sum(1) - dim
    own = (cancelled > epsilon(scales) ** -0.5) | (all_own or not _repays_sharing(state))
    return Frames(whitener, peak, own & (state.weights > 0))


def _features(z: Array, covariance: str, axis: int = 0) -> Array:
    """1, z, and the products that this kind of covariance needs, along `axis`."""
    if covariance == "full":
        rows, columns = np.triu_indices(len(z))
        products = stored(z[rows]) * stored(z[columns])
    else:
        products = z * z if covariance == "diagonal" else (z * z).mean(axis, keepdims=True)
    return jnp.concatenate([jnp.ones_like(lax.slice_in_dim(z, 0, 1, axis=axis)), z, products], axis)


def _summed_features(z: Array, weights: Array, covariance: str) -> Array:
    if covariance != "full":
        return precise_matmul(_features(z, covariance), weights)
    weighted = z * weights[None]
    products = precise_matmul(weighted, z.T)[np.triu_indices(len(z))]
    return jnp.concatenate([weights.sum(keepdims=True), weighted.sum(1), products])


def _coefficients(state: State, frames: Frames) -> Array:
    """[K, F]: each component's log density, less its peak, in the features of the shared frame."""
    w, dim = frames.whitener, state.centres.shape[1]
    white = _times(w, state.centres[..., None])
    if w.ndim == 3:
        rows, columns = np.triu_indices(dim)
        halves = np.where(rows == columns, -0.5, -1).astype(w.dtype)[None]
        linear = precise_matmul(w.mT, white)
        products = precise_matmul(w.mT, w)[:, rows, columns] * halves
    else:
        linear, products = _times(w, white), -(w**2) * (dim / w.shape[1] / 2)
    return jnp.concatenate([-(white**2).sum(1) / 2, linear[..., 0], products], 1)


def no_sums(state: State, parts: int) -> Sums:
    (count, dim), dtype = state.centres.shape, state.centres.dtype
    features = 1 + dim + (1, dim, dim * (dim + 1) // 2)[state.scales.ndim - 1]
    return Sums(np.zeros((count, parts, features), dtype), np.zeros((), dtype))


def _responsibilities(table: Array, axis: int, rough: bool = False) -> tuple[Array, Scores]:
    """From a table of weighted log densities."""
    top = table.max(axis, keepdims=True)
    terms = jnp.exp((table - top).astype(jnp.float32 if rough else table.dtype)).astype(table.dtype)
    total = terms.sum(axis, keepdims=True)
    places = lax.broadcasted_iota(jnp.int32, table.shape, axis)
    best = jnp.where(table == top, places, table.shape[axis]).min(axis)
    share = stored(1 / total)
    return terms * share, Scores((top + jnp.log(total)).squeeze(axis), best, share.squeeze(axis))


def _total(weights: Array, scores: Scores) -> Array:
    return jnp.where(weights > 0, weights * scores.log_density, 0).sum()


def _over_chunks(
    visit: Callable[..., Any], sums: Sums, width: int, count: Array | int, *rows: Array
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


def expect(
    state: State, parts: int, points: Array, weights: Array, count: Array | int, rough: bool = False
) -> tuple[Sums, Scores]:
    """The E step over every component.

    Two `parts` need spherical components. With none, only the points are scored. If `rough`,
    the exponentials are taken in float32, which is quicker.
    """
    frames, covariance = frames_of(state), state.covariance
    coefficients, any_shared = _coefficients(state, frames), _repays_sharing(state)
    alive = (state.weights > 0)[:, None]
    coefficients = jnp.where(alive & ~frames.own[:, None], coefficients, 0)
    (listed,) = jnp.nonzero(frames.own, size=len(frames.own))

    width = max(coefficients.shape if any_shared else state.centres.shape)

    def for_each_own(update: Callable[[Array], Array], table: Array) -> Array:
        def step(i: Array, table: Array) -> Array:
            return lax.dynamic_update_index_in_dim(table, update(listed[i]), listed[i], 0)

        return loops.fori_loop(0, frames.own.sum(), step, table)

    def visit(sums: Sums, weights: Array, points: Array) -> Any:
        x = stored(points.T)

        def white(k: Array) -> Array:
            return _times(frames.whitener[k], x - state.centres[k][:, None])

        features = _features(x, covariance)
        shape = len(coefficients), len(points)
        shared = precise_matmul(coefficients, features) if any_shared else jnp.zeros(shape, x.dtype)
        table = for_each_own(lambda k: -(white(k) ** 2).sum(0) / 2, shared)
        shares, scores = _responsibilities(table + frames.peak[:, None], 0, rough)
        if parts == 0:
            return sums, scores
        shares, totals = shares * weights[None], sums.features
        if parts == 2:
            best, inner = scores.best, scores.share * weights
            is_best = jnp.arange(len(shares), dtype=best.dtype)[:, None] == best[None]
            shares = jnp.where(is_best, 0, shares)
            in_own = (points - state.centres[best]) * frames.whitener[best]
            z = jnp.where(frames.own[best][:, None], in_own, points)
            totals = totals.at[best, 1].add(inner[:, None] * _features(z, covariance, 1))
        shared = precise_matmul(shares, features.T) if any_shared else jnp.zeros_like(totals[:, 0])
        added = for_each_own(lambda k: _summed_features(white(k), shares[k], covariance), shared)
        likelihood = sums.log_likelihood + _total(weights, scores)
        return Sums(totals.at[:, 0].add(added), likelihood), scores

    return _over_chunks(visit, no_sums(state, parts), width, count, weights, points)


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
        features = shares[..., None] * _features(white(offered), "spherical", 2)
        likelihood = sums.log_likelihood + _total(weights, scores)
        sums = Sums(sums.features.at[offered, inner.astype(jnp.int32)].add(features), likelihood)
        best = jnp.where(inner, offered, 0).sum(1, dtype=jnp.int32)
        return sums, (scores._replace(best=best), jnp.where(table > -jnp.inf, offered, -1))

    return _over_chunks(visit, sums, keep * points.shape[1], count, weights, points, offered)


def _expanded_variance(features: Array, mean: Array, expansion: Expansion) -> Array:
    """σ² = w S_in + (1 - w) S_out with w = (1 - λ) N_in / N (Avrithis and Kalantidis), capped.

    N sums the responsibilities r of the inner points, or of all. S is Σ r ‖z - mean‖² / (D Σ r).
    """
    counts, first, second = features[..., 0], features[..., 1:-1], features[..., -1]
    about_mean = second - (mean[:, None] * (2 * first - counts[..., None] * mean[:, None])).mean(-1)
    # Near the least float, the sums have underflowed in part.
    empty = counts < jnp.finfo(counts.dtype).tiny / epsilon(counts)
    outer, inner = jnp.where(empty, 0, about_mean / counts).T
    w = (1 - expansion.factor) * counts[:, 1] / counts.sum(1)
    most = jnp.where(inner > 0, expansion.most * inner, jnp.inf)
    return jnp.fmin(w * inner + (1 - w) * outer, most)[:, None]


def _full_factor(mean: Array, products: Array, floor: Array) -> Array:
    dim = mean.shape[1]
    place = np.zeros((dim, dim), int)
    place[np.triu_indices(dim)] = range(products.shape[1])
    second = products[:, np.maximum(place, place.T)]
    cov = second - mean[:, :, None] * mean[:, None] + floor
    noise = _NOISE * dim * epsilon(mean) * _diagonal(second + floor)
    # What is not resolved is left wide. The next step sees it in the component's own frame.
    widened = cov + noise[:, None] * jnp.eye(dim, dtype=cov.dtype)[None]
    plain, wide = _cholesky(jnp.stack([cov, widened]))
    return select_rows((_diagonal(plain) ** 2 > noise).all(1), plain, wide)


def maximise(
    state: State, sums: Sums, all_own: bool = False, expansion: Expansion | None = None
) -> State:
    """The M step. With an `expansion`, a sphere's variance leans on its outer points."""
    frames, dim = frames_of(state, all_own), state.centres.shape[1]
    total = sums.features.sum(1)
    counts = total[:, 0]
    alive = counts > epsilon(counts) ** 2 * counts.sum()
    mean, products = jnp.split(total[:, 1:] / counts[:, None], [dim], 1)

    full = state.covariance == "full"
    identity = jnp.eye(dim, dtype=mean.dtype)[None] if full else 1.0
    own = _columns(state), frames.whitener, state.centres
    frame, inverse, origin = select_rows(frames.own, own, (identity, identity, 0))
    centres = origin + _times(frame, mean[..., None])[..., 0]
    if full:
        floor = precise_matmul(inverse * state.floor[None, None], inverse.mT)
        scales = precise_matmul(frame, _full_factor(mean, products, floor))
    else:
        pooled = partial(jnp.mean, axis=1, keepdims=True) if frame.shape[1] == 1 else jnp.asarray
        if expansion is None:
            variance = products - pooled(mean**2)
        else:
            variance = _expanded_variance(sums.features, mean, expansion)
        variance = jnp.maximum(variance, _NOISE * epsilon(mean) * products)
        variance = frame**2 * variance + pooled(state.floor[None])
        scales = jnp.sqrt(variance).reshape(state.scales.shape)
    dead = ~alive & ~jnp.isnan(counts)
    unmoved = jnp.zeros_like(counts), state.centres, state.scales
    moved = counts / counts.sum(), centres, scales
    return state.with_components(*select_rows(dead, unmoved, moved))
