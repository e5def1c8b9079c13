"""A metric on many pairs, a tile at a time, driven from the host.

The collections are NumPy arrays here, and a tile's shape does not follow their sizes, so compiled
code serves one call after another.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgm._distances.supports import may_be_singular
from jaxgm._distances.traits import Metric, traits_of
from jaxgm._runtime import sizes
from jaxgm._runtime.chunks import padded, rows_of
from jaxgm._runtime.pieces import Box, Job, Shape, aligned, boxes, cut_down, shape_of
from jaxgm._runtime.threads import on_cores
from jaxgm._types import Gaussian, Mixture, alike, are_diagonal, check
from .arguments import crossing


def _dimension(*collections: Any) -> int:
    """The order of the largest matrix, or of one with as many entries."""
    if are_diagonal(*collections):
        return 1 + math.isqrt(collections[0].dim - 1)
    return max(max(x.dims) if isinstance(x, Mixture) else x.dim for x in collections)


def pairs_per_tile(xs: Any, ys: Any) -> int:
    """A power of two."""
    pairs = sizes.tile_pairs(_dimension(xs, ys))
    if counts := [x.n_components for x in (xs, ys) if isinstance(x, Mixture)]:
        pairs = 2 * pairs // math.prod(counts)  # The transport solver wants whole chunks too.
    return sizes.floor_power_of_two(pairs)


_crossing = jax.jit(crossing, static_argnums=0)


class Tiles:
    """Any metric between two collections, on tiles whose sides are powers of two."""

    def __init__(self, metric: Metric, xs: Any, ys: Any) -> None:
        self.metric, self.traits, self.xs, self.ys = metric, traits_of(metric), xs, ys
        self.slow = not self.traits.on_piece or bool(self.traits.lower_bounds)

    def _map(self, function: Callable[[Any], Any], parts: list[Any]) -> Any:
        with on_cores(_dimension(self.xs, self.ys) ** 2, len(parts), slow=self.slow) as each:
            yield from (each if self.traits.declared else map)(function, parts)

    def _shape(self) -> Shape:
        if self.traits.costly:
            return 1, 1
        whole = tuple(sizes.ceiling_power(2, len(x)) for x in (self.xs, self.ys))
        return cut_down(whole, whole, pairs_per_tile(self.xs, self.ys))

    def _tile(self, box: Box, shape: Shape, upper: bool) -> np.ndarray:
        """Below the diagonal of an `upper` tile, it may hold anything."""
        ends = map(padded, map(rows_of, (self.xs, self.ys), box), shape)
        return np.asarray(_crossing(self.metric, *ends))[*map(slice, shape_of(box))]

    def table(self, upper: bool = False, out: Any = None, count: Callable[[int], Any] = int) -> Any:
        """Every pair, or the `upper` triangle and its mirror. `count` is told of each tile."""
        batch, shape = (len(self.xs), len(self.ys)), self._shape()
        shape = (min(shape),) * 2 if upper else shape

        def tile(box: Box) -> tuple[Box, np.ndarray]:
            return box, self._tile(box, shape, upper and box[0] == box[1])

        wanted = [box for box in boxes(batch, shape) if box[0].start <= box[1].start or not upper]
        for (rows, columns), values in self._map(tile, wanted):
            if out is None:
                out = aligned(batch, values.dtype)
            if upper and rows == columns:
                values = np.where(np.tri(len(values), dtype=bool), values.T, values)
            elif upper:
                out[columns, rows] = values.T
            out[rows, columns] = values
            count(values.size * (1 + (upper and rows != columns)))
        return out


class Pieces(Tiles):
    """For a metric with `on_piece`. It shares its compiled code with batched calls.

    `pairs` is the size of the whole job that these collections are a part of.
    """

    def __init__(self, metric: Metric, xs: Any, ys: Any, pairs: int) -> None:
        check.matched((Gaussian, Gaussian), p=rows_of(xs, 0), q=rows_of(ys, 0))
        dtype = check.working_dtype(xs.dtype, ys.dtype)
        super().__init__(metric, *jax.tree.map(lambda x: np.asarray(x, dtype), alike(xs, ys)))
        self.ranks = self.xs._ranks, self.ys._ranks
        self.job = Job(self.ranks, (rows_of(self.xs, np.s_[:, None]), self.ys), scalar=True)
        self.pairs = pairs

    def _values(self, piece: Any) -> np.ndarray:
        assert self.traits.on_piece
        return self.traits.on_piece(piece, self.pairs, **getattr(self.metric, "keywords", {}))

    def _shape(self) -> Shape:
        return self.job.box_shape(slow=self.slow)

    def _tile(self, box: Box, shape: Shape, upper: bool) -> np.ndarray:
        piece = self.job.piece(box)
        if not upper:
            return self._values(piece).reshape(shape_of(box))
        wanted = np.triu(np.ones(shape_of(box), bool))
        found = self._values(piece.only(np.flatnonzero(wanted)))
        values = np.empty(wanted.shape, found.dtype)
        values[wanted] = found
        return values

    def listed(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """metric(xs[rows[i]], ys[columns[i]])."""
        least = sizes.least_share(self.job.entries, slow=self.slow)
        share = max(least, -(-len(rows) // sizes.worker_count()))
        size, _ = sizes.even_split(len(rows), min(self.job.pool, share))

        def part(box: Box) -> np.ndarray:
            ends = rows_of(self.xs, rows[box]), rows_of(self.ys, columns[box])
            return self._values(Job(self.ranks, ends, scalar=True).piece((slice(0, len(ends[0])),)))

        return np.concatenate(list(self._map(part, list(boxes(rows.shape, (size,))))))


def tiles_of(metric: Metric, xs: Any, ys: Any, pairs: int) -> Tiles:
    in_pieces = traits_of(metric).on_piece and not may_be_singular(xs, ys)
    return Pieces(metric, xs, ys, pairs) if in_pieces else Tiles(metric, xs, ys)
