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
from jaxgm._linalg.batching import even_split, lane_count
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


class Tiles:
    """One metric between two collections."""

    def __init__(self, metric: Metric, xs: Any, ys: Any, threads: bool | None = None) -> None:
        self.metric, self.xs, self.ys = metric, xs, ys
        self.pairs = pairs_per_tile(xs, ys)
        self.pool = max(1, self.pairs // _POOL_SHARE)
        self.threads = is_ours(metric) if threads is None else threads

    def map(self, function: Callable[[Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
        large = self.threads and _dimension(self.xs, self.ys) >= _THREADED_BLAS
        with one_blas_thread() if large else nullcontext():
            yield from (in_order if self.threads else map)(function, parts)

    def _among(self, rows: Any, columns: Any, pattern: str, height: int, width: int) -> np.ndarray:
        """The pairs in that `pattern` of the items `rows` and `columns`, which each fit a pool."""
        pools = _padded(self.xs, rows, self.pool), _padded(self.ys, columns, self.pool)
        if function_of(self.metric) is not fisher_rao:
            return np.asarray(self.metric(*pools))[:height]
        places, count = _places(pattern, height, width, self.pairs)
        squares = np.asarray(listed_squares(*pools, places, count))[:count]
        return squares if is_squared(self.metric) else np.sqrt(np.maximum(squares, 0))

    def listed(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """metric(xs[rows[i]], ys[columns[i]]), for a batched metric of Gaussians."""
        size, _ = even_split(len(rows), min(self.pool, max(64, -(-len(rows) // worker_count()))))

        def part(start: int) -> np.ndarray:
            i, j = rows[start : start + size], columns[start : start + size]
            return self._among(i, j, "diagonal", len(i), len(i))

        return np.concatenate(list(self.map(part, range(0, len(rows), size))))

    def _shape(self, n: int, m: int, square: bool, listed: bool) -> tuple[int, int]:
        # Two tiles or more, so that a small table of slow pairs still uses both of two cores.
        pairs = min(self.pairs, max(n * m // worker_count(), self.pairs // _CHUNKS_PER_TILE, 1))
        pairs, most = (pairs, self.pool) if listed else (self.pairs, self.pairs)
        side = 1 << (math.isqrt(pairs).bit_length() - 1)
        n, m = (x if listed else 1 << (x - 1).bit_length() for x in (n, m))
        width = min(m, most, side if square else max(side, pairs // n))
        return width if square else min(n, most, max(1, pairs // width)), width

    def table(self, upper: bool = False) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Each tile's rows, columns and values. If `upper`, values below the diagonal are unset."""
        n, m = len(self.xs), len(self.ys)
        # The solver is slow to compile, so all its tiles are lists of one length.
        listed = function_of(self.metric) is fisher_rao
        height, width = self._shape(n, m, upper, listed)

        def tile(corner: tuple[int, int]) -> tuple[slice, slice, np.ndarray]:
            i, j = corner
            h, w = min(height, n - i), min(width, m - j)
            rows, columns = slice(i, i + h), slice(j, j + w)
            if not listed:
                pools = _padded(self.xs, rows, height), _padded(self.ys, columns, width)
                return rows, columns, np.asarray(_crossing(self.metric, *pools))[:h, :w]
            if not upper or i != j:
                return rows, columns, self._among(rows, columns, "whole", h, w).reshape(h, w)
            found = self._among(rows, columns, "upper", h, w)
            values = np.empty((h, h), found.dtype)
            values[np.triu_indices(h)] = found
            return rows, columns, values

        corners = ((i, j) for i in range(0, n, height) for j in range(i * upper, m, width))
        return map(tile, corners) if n <= height and m <= width else self.map(tile, corners)
