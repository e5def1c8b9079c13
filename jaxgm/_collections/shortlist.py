"""The search behind `nearest`, on the host: a block of queries against a block of the database."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgm._collections.metrics import Metric, function_of, is_squared
from jaxgm._collections.pairwise import filled
from jaxgm._collections.tiles import Tiles, rows_of, tiles_of
from jaxgm._distances import filters
from jaxgm._geodesics.shortest import fisher_rao
from jaxgm._linalg.scalars import error_limit

_BLOCK_PAIRS, _BLOCK_ITEMS = 2**21, 2**17
_NONE = np.iinfo(np.int32).max  # The index of an empty place.
# If the first bound leaves more than this share of a block, the second is taken on all of it.
_DENSE_SHARE = 1 / 4


class Shortlist(NamedTuple):
    """The best [q, k] so far, and for each query the failed pair with the least bound on its d²."""

    distances: np.ndarray
    indices: np.ndarray
    failed_bound: np.ndarray
    failed: np.ndarray

    @classmethod
    def empty(cls, queries: int, k: int, dtype: Any) -> "Shortlist":
        best = np.full((queries, k), np.nan, dtype), np.full((queries, k), _NONE, np.int32)
        return cls(*best, np.full(queries, np.inf, dtype), np.full(queries, _NONE, np.int32))

    def counted_from(self, first: int) -> "Shortlist":
        moved = (np.where(i == _NONE, i, i + np.int32(first)) for i in (self.indices, self.failed))
        return self._replace(indices=next(moved), failed=next(moved))

    @classmethod
    def joined(cls, lists: list["Shortlist"]) -> "Shortlist":
        def least(values: Any, indices: Any, count: int) -> list[np.ndarray]:
            values, indices = np.column_stack(values), np.column_stack(indices)
            order = np.lexsort((indices, values))[:, :count]
            return [np.take_along_axis(x, order, 1) for x in (values, indices)]

        distances, indices, bounds, failed = zip(*lists, strict=True)
        bound, index = least(bounds, failed, 1)
        return cls(*least(distances, indices, distances[0].shape[1]), bound[:, 0], index[:, 0])  # type: ignore[call-arg]

    def offered(
        self, rows: np.ndarray, columns: np.ndarray, values: Any, bounds: Any
    ) -> "Shortlist":
        """With these pairs taken into account. `bounds` are on d², in case a value is NaN."""
        count, k = self.distances.shape
        new, bad = Shortlist.empty(count, k, values.dtype), np.isnan(values)
        order, rank = _ranks(rows, values, columns)
        order, rank = order[rank < k], rank[rank < k]
        new.distances[rows[order], rank], new.indices[rows[order], rank] = (
            values[order],
            columns[order],
        )
        rows, columns, bounds = rows[bad], columns[bad], np.broadcast_to(bounds, bad.shape)[bad]
        order, rank = _ranks(rows, bounds, columns)
        first = order[rank == 0]
        new.failed_bound[rows[first]], new.failed[rows[first]] = bounds[first], columns[first]
        return Shortlist.joined([self, new])

    def reach(self, metric: Metric) -> np.ndarray:
        """[q]: a pair whose bound on d² is above this cannot enter, even by rounding."""
        worst = np.nan_to_num(self.distances[:, -1].astype(float), nan=np.inf, posinf=np.inf)
        squared = worst if is_squared(metric) else worst**2
        return squared + 4 * error_limit(self.distances) * np.maximum(squared, 1)

    def doubted(self, metric: Metric) -> np.ndarray:
        """[q]: a failed pair that may belong in the list, or -1."""
        matters = (self.failed != _NONE) & (self.failed_bound <= self.reach(metric))
        return np.where(matters, self.failed, -1)


def _ranks(rows: np.ndarray, *keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order by row and then by the keys, and each sorted entry's place in its row."""
    order = np.lexsort((*keys[::-1], rows))
    return order, np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])


def _where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _by_table(best: Shortlist, metric: Metric, queries: Any, items: Any, first: int) -> Shortlist:
    table, k = filled(tiles_of(metric, queries, items), False), best.distances.shape[1]
    if table.dtype.kind != "f":
        table = table.astype(best.distances.dtype)
    kth = np.partition(table, min(k, len(items)) - 1, 1)[:, min(k, len(items)) - 1]
    rows, columns = _where(~(table > np.fmin(kth, best.distances[:, -1])[:, None]))
    best = best._replace(distances=best.distances.astype(table.dtype))
    return best.offered(rows, first + columns, table[rows, columns], -np.inf)


def _by_bounds(best: Shortlist, metric: Metric, queries: Any, items: Any, first: int) -> Shortlist:
    """Solve only the pairs that two bounds, the cheaper first, cannot rule out."""
    k, exact = best.distances.shape[1], tiles_of(metric, queries, items)
    tight = Tiles(filters.by_two_moments, queries, items, threads=True)
    loose = filled(Tiles(filters.twice_jeffreys, queries, items, threads=True), False)

    def tight_bounds(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        dense = len(rows) > _DENSE_SHARE * loose.size
        bounds = filled(tight, False)[rows, columns] if dense else tight.listed(rows, columns)
        return np.nan_to_num(bounds, nan=0)

    def solved(best: Shortlist, rows: np.ndarray, columns: np.ndarray, bounds: Any) -> Shortlist:
        return best.offered(rows, first + columns, exact.listed(rows, columns), bounds)

    unsolved = np.ones(loose.shape, bool)
    if np.isnan(best.distances[:, -1]).any():  # Jeffreys' nearest give a first limit.
        count = min(k, len(items))
        columns = np.argpartition(loose, count - 1, 1)[:, :count].ravel()
        rows = np.repeat(np.arange(len(queries)), count)
        best, unsolved[rows, columns] = (
            solved(best, rows, columns, tight_bounds(rows, columns)),
            False,
        )
    with np.errstate(over="ignore"):
        limit = (4 * np.sinh(np.sqrt(best.reach(metric) / 2)) ** 2).astype(loose.dtype)
    rows, columns = _where(unsolved & ~(loose > limit[:, None]))
    bounds, size = tight_bounds(rows, columns) if len(rows) else np.zeros(0), 4 * k
    while (left := bounds <= best.reach(metric)[rows]).any():
        rows, columns, bounds = rows[left], columns[left], bounds[left]
        order, rank = _ranks(rows, bounds)
        now, later, size = order[rank < size], order[rank >= size], 8 * size
        best = solved(best, rows[now], columns[now], bounds[now])
        rows, columns, bounds = rows[later], columns[later], bounds[later]
    return best


def search(
    metric: Metric, queries: Any, items: Any, k: int, count: Callable[[int], Any]
) -> Shortlist:
    """`count` is told of each block's pairs."""
    visit = _by_bounds if function_of(metric) is fisher_rao else _by_table
    height = max(1, _BLOCK_PAIRS // max(k, min(len(items), _BLOCK_ITEMS)))
    height, parts = 1 << height.bit_length() - 1, []
    for start in range(0, len(queries), height):
        some = rows_of(queries, slice(start, start + height))
        best = Shortlist.empty(len(some), k, np.result_type(queries.dtype, items.dtype))
        for first in range(0, len(items), _BLOCK_ITEMS):
            block = rows_of(items, slice(first, first + _BLOCK_ITEMS))
            best = visit(best, metric, some, block, first)
            count(len(some) * len(block))
        parts.append(best)
    return Shortlist(*map(np.concatenate, zip(*parts, strict=True)))
