"""Distances between all the pairs of two collections."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg.batching import even_split, lane_count
from jaxgm._validation import is_traced

Metric = Callable[[Any, Any], Array]

# Enough chunks in a tile for its slow pairs to fill a chunk of their own.
_CHUNKS_PER_TILE = 128


def _check_collection(name: str, collection: Any) -> None:
    batch = getattr(collection, "batch_shape", None)
    if batch is None:
        raise TypeError(
            f"`{name}` must be a batch of Gaussians or mixtures, not {type(collection).__name__}."
        )
    if len(batch) != 1:
        raise ValueError(
            f"`{name}` must have one batch axis, not the batch shape {batch}. For a single "
            "Gaussian, use p[None]; for more axes, `vmap` over the others."
        )


def _tiling(xs: Any, ys: Any) -> tuple[tuple[int, int], np.ndarray]:
    """The shape of a tile, and each tile's first row and column.

    Every tile has one shape: one that would overhang is moved back, to overlap its neighbour.
    """
    n, m = len(xs), len(ys)
    entries = max(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves((xs, ys)))
    pairs = _CHUNKS_PER_TILE * lane_count(entries)
    if n * m <= pairs:
        return (n, m), np.zeros((1, 2), np.int32)
    width, columns = even_split(m, max(math.isqrt(pairs), pairs // n))
    height, rows = even_split(n, max(1, pairs // width))
    corners = np.indices((rows, columns)).reshape(2, -1).T * (height, width)
    return (height, width), corners.astype(np.int32)


@partial(jax.jit, static_argnums=(0, 1))
def _tile(metric: Metric, shape: tuple[int, int], xs: Any, ys: Any, corner: Array) -> Array:
    x = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, corner[0], shape[0]), xs)
    y = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, corner[1], shape[1]), ys)
    tile = jax.vmap(jax.vmap(metric, (None, 0)), (0, None))(x, y)
    if not isinstance(tile, Array) or tile.ndim != 2:
        raise ValueError("`metric` must return one number for a pair of Gaussians.")
    return tile


@partial(jax.jit, donate_argnums=0)
def _place(table: Array, tile: Array, corner: Array) -> Array:
    """Add the part of `tile` that is new. Overwriting would make a gradient copy the table."""
    start = jnp.minimum(corner, np.subtract(table.shape, tile.shape).astype(np.int32))
    rows, columns = (lax.broadcasted_iota(jnp.int32, tile.shape, axis) for axis in (0, 1))
    new = (start[0] + rows >= corner[0]) & (start[1] + columns >= corner[1])
    window = lax.ScatterDimensionNumbers((0, 1), (), (0, 1))
    return lax.scatter_add(table, start, jnp.where(new, tile, 0), window)


@partial(jax.jit, static_argnums=(0, 1))
def _in_a_loop(metric: Metric, shape: tuple[int, int], xs: Any, ys: Any, corners: Array) -> Array:
    # A gradient computes each tile again, rather than keeping every tile's intermediates.
    tile = jax.checkpoint(partial(_tile, metric, shape, xs, ys), prevent_cse=False)
    table = jnp.zeros((len(xs), len(ys)), jax.eval_shape(tile, corners[0]).dtype)
    return lax.scan(lambda table, at: (_place(table, tile(at), at), None), table, corners)[0]


def _is_ours(metric: Metric) -> bool:
    """Another function may not be safe on threads: in jaxlib 0.9, batched SVDs can deadlock."""
    function = metric.func if isinstance(metric, partial) else metric
    return str(getattr(function, "__module__", "")).startswith("jaxgm.")


def _on_threads(tile: Callable[[np.ndarray], Array], table: Array, corners: np.ndarray) -> Array:
    """XLA keeps a loop of small kernels on one core, so each core gets tiles of its own."""
    x64 = jax.config.read("jax_enable_x64")

    def compute(corner: np.ndarray) -> Array:
        with jax.enable_x64(x64):  # A scoped setting holds only in the thread that made it.
            return tile(corner).block_until_ready()

    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        for corner, values in zip(corners, pool.map(compute, corners), strict=True):
            table = _place(table, values, corner)
    finally:
        pool.shutdown(cancel_futures=True)
    return table


def pairwise(metric: Metric, xs: Any, ys: Any = None) -> Array:
    """The [n, m] table of metric(xs[i], ys[j]), for batches of n and m Gaussians.

    `ys` defaults to `xs`. `metric` is any of the distances, or a JAX function of two Gaussians that
    returns a number. It need not be symmetric. The table is filled tile by tile, so the memory used
    beyond it is bounded, in a gradient too. On a CPU, jaxgm's own distances use every core, except
    under a transformation such as `jit`.

    Compiled code is kept for each `metric` object: define your own once, not in each call.

    >>> xs = gm.Gaussian([[0], [0]], [[[1]], [[4]]])
    >>> [[round(float(x), 3) for x in row] for row in gm.pairwise(gm.kl, xs)]
    [[0.0, 0.318], [0.807, 0.0]]
    """
    if not callable(metric):
        raise TypeError(f"`metric` must be a function, such as gm.fisher_rao, not {metric!r}.")
    ys = xs if ys is None else ys
    _check_collection("xs", xs)
    _check_collection("ys", ys)
    shape, corners = _tiling(xs, ys)
    if len(corners) == 1:
        return _tile(metric, shape, xs, ys, corners[0])
    if jax.default_backend() == "cpu" and _is_ours(metric) and not is_traced(xs, ys):
        first = _tile(metric, shape, xs, ys, corners[0])
        if not is_traced(first):  # Under `jit` it is traced, even for concrete arguments.
            compiled = _tile.lower(metric, shape, xs, ys, corners[0]).compile()
            table = _place(jnp.zeros((len(xs), len(ys)), first.dtype), first, corners[0])
            return _on_threads(partial(compiled, xs, ys), table, corners[1:])
    return _in_a_loop(metric, shape, xs, ys, corners)
