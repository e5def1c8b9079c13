"""Distances between all the pairs of two collections."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxgm._distances.traits import Metric, traits_of
from jaxgm._linalg import loops
from jaxgm._linalg.methods import on_cpu
from jaxgm._runtime.compiling import is_staging, is_traced
from jaxgm._runtime.devices import by_rows, mesh_of, to_host
from jaxgm._runtime.host import beside, suits
from jaxgm._runtime.progress import progress_bar
from jaxgm._runtime.sizes import even_split
from . import arguments
from .arguments import Items, crossing
from .tiles import pairs_per_tile, tiles_of


def _tiling(xs: Any, ys: Any, upper: bool) -> tuple[tuple[int, int], np.ndarray]:
    """The shape of a tile, and each tile's first row and column.

    Every tile has one shape: one that would overhang is moved back, to overlap its neighbour.
    """
    n, m, pairs = len(xs), len(ys), pairs_per_tile(xs, ys)
    width, columns = even_split(m, max(math.isqrt(pairs), 0 if upper else pairs // n))
    height, rows = (width, columns) if upper else even_split(n, max(1, pairs // width))
    corners = np.indices((rows, columns)).reshape(2, -1).T * (height, width)
    return (height, width), corners[(corners[:, 0] <= corners[:, 1]) | (not upper)].astype(np.int32)


def _place(table: Array, tile: Array, corner: Any, upper: bool) -> Array:
    """Add the part of `tile` that is new. Overwriting would make a gradient copy the table."""
    start = jnp.minimum(corner, np.subtract(table.shape, tile.shape).astype(np.int32))
    rows, columns = (start[i] + lax.broadcasted_iota(jnp.int32, tile.shape, i) for i in (0, 1))
    new = (rows >= corner[0]) & (columns >= corner[1])
    window = lax.ScatterDimensionNumbers((0, 1), (), (0, 1))
    if upper:
        mirrored = jnp.where(new & (rows < columns), tile, 0).T
        table, new = lax.scatter_add(table, start[::-1], mirrored, window), new & (rows <= columns)
    return lax.scatter_add(table, start, jnp.where(new, tile, 0), window)


def window(items: Any, start: Array, size: int) -> Any:
    return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, size), items)


def _in_a_loop(metric: Metric, upper: bool, xs: Any, ys: Any) -> Array:
    if len(xs) * len(ys) == 0:
        return crossing(metric, xs, ys)
    shape, corners = _tiling(xs, ys, upper)

    def tile(at: Any) -> Array:
        return crossing(metric, window(xs, at[0], shape[0]), window(ys, at[1], shape[1]))

    if len(corners) > 1:  # A gradient computes each tile again, and keeps no intermediates.
        tile = jax.checkpoint(tile, prevent_cse=False)
    table = jnp.zeros((len(xs), len(ys)), jax.eval_shape(tile, corners[0]).dtype)
    table = loops.varying(table, xs, ys)
    table, _ = loops.scan(lambda old, at: (_place(old, tile(at), at, upper), None), table, corners)
    return table


@jax.jit(static_argnums=(0, 1, 2))
def _compiled(metric: Metric, upper: bool, mesh: Any, xs: Any, ys: Any) -> Array:
    return by_rows(partial(_in_a_loop, metric, upper and mesh is None), mesh, xs, ys, add=False)


def _check_out(out: Any, shape: tuple[int, int]) -> None:
    if getattr(out, "shape", None) != shape or isinstance(out, Array) or out.dtype.kind != "f":
        raise ValueError(
            f"`out` must be a NumPy array of floats with shape {shape}, such as "
            f'np.lib.format.open_memmap("table.npy", "w+", float, {shape}).'
        )


def pairwise(
    metric: Metric,
    xs: Items,
    ys: Items | None = None,
    *,
    out: np.ndarray | None = None,
    progress: bool | Callable[[int, int], None] = True,
    mesh: Mesh | None = None,
) -> Any:
    """The [n, m] table of metric(xs[i], ys[j]), for batches or lists of Gaussians or mixtures.

    The table is filled tile by tile, so the memory used beyond it is bounded, in a gradient too. On
    a CPU, jaxgm's own distances use every core, except under a transformation such as `jit`.

    Args:
        metric: any of the distances, or a JAX function of two items that returns a number. Compiled
            code is kept for each function: define your own once, not in each call.
        xs: n items.
        ys: m items. Without them it is `xs` again, and a jaxgm distance that is symmetric is
            computed for half of the pairs. Yours is not assumed to be.
        out: a NumPy array to fill and return. It may be memory-mapped.
        progress: True shows a bar on a terminal, once a table has taken a few seconds. A function
            is given the pairs done and their total. A large table on a GPU needs `out`.
        mesh: devices to share the rows among. The default is those that the inputs are spread over.

    >>> xs = gm.Gaussian([[0], [0]], [[[1]], [[4]]])
    >>> [[round(float(x), 3) for x in row] for row in gm.pairwise(gm.kl, xs)]
    [[0.0, 0.318], [0.807, 0.0]]
    """
    metric = arguments.as_metric(metric)
    upper, xs = ys is None and traits_of(metric).symmetric, arguments.for_metric(metric, "xs", xs)
    ys = xs if ys is None else arguments.for_metric(metric, "ys", ys)
    arguments.check_collection("xs", xs)
    arguments.check_collection("ys", ys)
    shape, concrete = (len(xs), len(ys)), not (is_traced(xs, ys) or is_staging())
    if out is not None:
        _check_out(out, shape)
        if not concrete or mesh is not None:
            raise ValueError("`out` is filled from the host: not under `jit`, nor with a `mesh`.")
    else:
        mesh = mesh_of(mesh, xs, ys)
        small = on_cpu() or suits(xs, ys, results=math.prod(shape))
        by_host = concrete and mesh is None and all(shape) and small
        if not by_host or arguments.holds_tracers(metric, xs, ys):
            return _compiled(metric, upper, mesh, xs, ys)
    if 0 in shape:
        return out
    with progress_bar(progress, math.prod(shape), "pairs") as count:
        tiles = tiles_of(metric, to_host(xs), to_host(ys), math.prod(shape))
        table = tiles.table(upper, out, count)
    if isinstance(out, np.memmap):
        out.flush()
    return beside((xs, ys), table) if out is None else out
