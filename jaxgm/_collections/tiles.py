"""A metric on many pairs, a tile at a time, driven from the host.

The collections are NumPy arrays here, and a tile's shape does not follow their sizes, so compiled
code serves one call after another.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxgm._collections.metrics import Metric, crossing, function_of, is_ours, is_squared
from jaxgm._geodesics.shortest import fisher_rao, listed_squares
from jaxgm._linalg.chunks import even_split, lane_count
from jaxgm._mixture import Mixture
from jaxgm._threads import in_order, one_blas_thread, worker_count

# Enough chunks in a tile for its slow pairs to fill a chunk of their own.
_CHUNKS_PER_TILE = 128
_MAX_TILE_ENTRIES = 2**24  # In one operand, if it is gathered for each pair.
_THREADED_BLAS = 32
_POOL_SHARE = 8  # A list of pairs draws on this many times fewer items.


def _dimension(*collections: Any) -> int:
    return max(max(x.dims) if isinstance(x, Mixture) else x.dim for x in collections)


def pairs_per_tile(xs: Any, ys: Any) -> int:
    """A power of two."""
    mixed = [x for x in (xs, ys) if isinstance(x, Mixture)]
    entries = _dimension(xs, ys) ** 2
    pairs = min(_CHUNKS_PER_TILE * lane_count(entries), _MAX_TILE_ENTRIES // entries)
    if mixed:  # The transport solver wants whole chunks of pairs too.
        pairs = 2 * pairs // math.prod(x.n_components for x in mixed)
    return 1 << max(1, pairs).bit_length() - 1


def rows_of(items: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], items)


def _padded(items: Any, index: Any, size: int) -> Any:
    """These items, then the last of them again up to `size`."""

    def take(leaf: np.ndarray) -> np.ndarray:
        part = leaf[index]
        if len(part) == size:
            return part
        whole = np.empty((size, *leaf.shape[1:]), leaf.dtype)
        whole[: len(part)], whole[len(part) :] = part, part[-1]
        return whole

    return jax.tree.map(take, items)


_crossing = jax.jit(crossing, static_argnums=0)


@lru_cache(8)
def _places(pattern: str, height: int, width: int, length: int) -> tuple[np.ndarray, np.int32]:
    """The rows and columns [2, length] of a tile's "whole", "upper" part or "diagonal"."""
    if pattern == "diagonal":
        cells: Any = [np.arange(height)] * 2
    else:
        cells = (
            np.triu_indices(height)
            if pattern == "upper"
            else np.indices((height, width)).reshape(2, -1)
        )
    places = np.zeros((2, length), np.int32)
    places[:, : len(cells[0])] = cells
    return places, np.int32(len(cells[0]))


def _rectangle(n: int, m: int, pairs: int, square: bool) -> tuple[int, int]:
    """The shape of a tile of at most this many pairs, within n x m."""
    side = 1 << (math.isqrt(pairs).bit_length() - 1)
    width = min(m, side if square else max(side, pairs // n))
    return width if square else min(n, max(1, pairs // width)), width


class Tiles:
    """One metric between two collections. `tiles_of` chooses the kind."""

    def __init__(self, metric: Metric, xs: Any, ys: Any, threads: bool | None = None) -> None:
        self.metric, self.xs, self.ys = metric, xs, ys
        self.pairs = pairs_per_tile(xs, ys)
        self.pool = max(1, self.pairs // _POOL_SHARE)
        self.threads = is_ours(metric) if threads is None else threads

    def _map(self, function: Callable[[Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
        large = self.threads and _dimension(self.xs, self.ys) >= _THREADED_BLAS
        with one_blas_thread() if large else nullcontext():
            yield from (in_order if self.threads else map)(function, parts)

    def _pools(self, rows: Any, columns: Any) -> tuple[Any, Any]:
        return _padded(self.xs, rows, self.pool), _padded(self.ys, columns, self.pool)

    def _paired(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.asarray(self.metric(*self._pools(rows, columns)))[: len(rows)]

    def listed(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """metric(xs[rows[i]], ys[columns[i]]), for a batched metric of Gaussians."""
        size, _ = even_split(len(rows), min(self.pool, max(64, -(-len(rows) // worker_count()))))

        def part(start: int) -> np.ndarray:
            return self._paired(rows[start : start + size], columns[start : start + size])

        return np.concatenate(list(self._map(part, range(0, len(rows), size))))

    def _shape(self, square: bool) -> tuple[int, int]:
        n, m = (1 << (len(x) - 1).bit_length() for x in (self.xs, self.ys))
        return _rectangle(n, m, self.pairs, square)

    def _tile(self, rows: slice, columns: slice, shape: tuple[int, int], upper: bool) -> np.ndarray:
        items = _padded(self.xs, rows, shape[0]), _padded(self.ys, columns, shape[1])
        table = np.asarray(_crossing(self.metric, *items))
        return table[: rows.stop - rows.start, : columns.stop - columns.start]

    def table(self, upper: bool = False) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Each tile's rows, columns and values. If `upper`, values below the diagonal are unset."""
        n, m = len(self.xs), len(self.ys)
        height, width = self._shape(upper)

        def tile(corner: tuple[int, int]) -> tuple[slice, slice, np.ndarray]:
            i, j = corner
            rows, columns = slice(i, min(i + height, n)), slice(j, min(j + width, m))
            return rows, columns, self._tile(rows, columns, (height, width), upper and i == j)

        corners = ((i, j) for i in range(0, n, height) for j in range(i * upper, m, width))
        return map(tile, corners) if n <= height and m <= width else self._map(tile, corners)


class SolverTiles(Tiles):
    """For `fisher_rao`, which is slow to compile: a tile of any shape is a list of one length."""

    def _solved(self, rows: Any, columns: Any, pattern: str, height: int, width: int) -> np.ndarray:
        places, count = _places(pattern, height, width, self.pairs)
        squares = np.asarray(listed_squares(*self._pools(rows, columns), places, count))[:count]
        return squares if is_squared(self.metric) else np.sqrt(np.maximum(squares, 0))

    def _paired(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._solved(rows, columns, "diagonal", len(rows), len(rows))

    def _shape(self, square: bool) -> tuple[int, int]:
        n, m = len(self.xs), len(self.ys)
        # Two tiles or more, so that a small table of slow pairs still uses both of two cores.
        pairs = min(self.pairs, max(n * m // worker_count(), self.pairs // _CHUNKS_PER_TILE, 1))
        return _rectangle(min(n, self.pool), min(m, self.pool), pairs, square)

    def _tile(self, rows: slice, columns: slice, shape: tuple[int, int], upper: bool) -> np.ndarray:
        height, width = rows.stop - rows.start, columns.stop - columns.start
        if not upper:
            return self._solved(rows, columns, "whole", height, width).reshape(height, width)
        found = self._solved(rows, columns, "upper", height, width)
        values = np.empty((height, width), found.dtype)
        values[np.triu_indices(height)] = found
        return values


def tiles_of(metric: Metric, xs: Any, ys: Any) -> Tiles:
    return (SolverTiles if function_of(metric) is fisher_rao else Tiles)(metric, xs, ys)
