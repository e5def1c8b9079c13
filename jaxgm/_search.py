"""Distances between all the pairs of two collections."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg.batching import even_split, lane_count

Metric = Callable[[Any, Any], Array]

# Enough chunks in a tile for its slow pairs to fill a chunk of their own.
_CHUNKS_PER_TILE = 128


def _length(name: str, collection: Any) -> int:
    batch = getattr(collection, "batch_shape", None)
    if batch is None:
        raise TypeError(f"`{name}` must be a batch of Gaussians, not {type(collection).__name__}.")
    if len(batch) != 1:
        raise ValueError(
            f"`{name}` must have one batch axis, not the batch shape {batch}. For a single "
            "Gaussian, use p[None]; for more axes, `vmap` over the others."
        )
    return batch[0]


@partial(jax.jit, static_argnums=0)
def _pairwise(metric: Metric, xs: Any, ys: Any) -> Array:
    n, m = len(xs), len(ys)
    all_pairs = jax.vmap(jax.vmap(metric, (None, 0)), (0, None))
    entries = max(leaf.size // max(1, len(leaf)) for leaf in jax.tree.leaves((xs, ys)))
    pairs = _CHUNKS_PER_TILE * lane_count(max(1, entries))

    def checked(tile: Any) -> Array:
        if not isinstance(tile, Array) or tile.ndim != 2:
            raise ValueError("`metric` must return one number for a pair of Gaussians.")
        return tile

    if n * m <= pairs:
        return checked(all_pairs(xs, ys))
    width, columns = even_split(m, max(int(pairs**0.5), pairs // n))
    height, rows = even_split(n, max(1, pairs // width))

    # A gradient computes each tile again, rather than keeping every tile's intermediates.
    @partial(jax.checkpoint, prevent_cse=False)
    def tile(top: Array, left: Array) -> Array:
        x = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, top, height), xs)
        y = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, left, width), ys)
        return checked(all_pairs(x, y))

    def fill(index: Array, table: Array) -> Array:
        # The last tile of a row or column overlaps its neighbour, so every tile has one shape.
        top = jnp.minimum(index // columns * height, n - height)
        left = jnp.minimum(index % columns * width, m - width)
        return lax.dynamic_update_slice(table, tile(top, left), (top, left))

    dtype = jax.eval_shape(tile, 0, 0).dtype
    return lax.fori_loop(0, rows * columns, fill, jnp.zeros((n, m), dtype))


def pairwise(metric: Metric, xs: Any, ys: Any = None) -> Array:
    """The [n, m] table of metric(xs[i], ys[j]), for batches of n and m Gaussians.

    `ys` defaults to `xs`. `metric` is any of the distances, or a JAX function of two Gaussians that
    returns a number. It need not be symmetric. The table is filled tile by tile, so the memory used
    beyond it is bounded, in a gradient too.

    Compiled code is kept for each `metric` object: define your own once, not in each call.

    >>> xs = gm.Gaussian([[0], [0]], [[[1]], [[4]]])
    >>> [[round(float(x), 3) for x in row] for row in gm.pairwise(gm.kl, xs)]
    [[0.0, 0.318], [0.807, 0.0]]
    """
    if not callable(metric):
        raise TypeError(f"`metric` must be a function, such as gm.fisher_rao, not {metric!r}.")
    ys = xs if ys is None else ys
    _length("xs", xs), _length("ys", ys)
    return _pairwise(metric, xs, ys)
