"""The search behind `nearest`, on the host: a block of queries against a block of the database."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgm._distances.supports import may_be_singular
from jaxgm._distances.traits import Metric, traits_of
from jaxgm._linalg.scalars import error_limit
from jaxgm._runtime.chunks import rows_of
from jaxgm._runtime.sizes import floor_power_of_two
from .shortlist import NONE, Shortlist
from .tiles import Pieces, tiles_of

_BLOCK_PAIRS, _BLOCK_ITEMS = 2**21, 2**17  # A block's table then takes 16 MB.
# If the first bound leaves more than this share of a block, the second is taken on all of it.
_DENSE_SHARE = 1 / 4


def reach(best: Shortlist, metric: Metric) -> np.ndarray:
    """[q, 1]: a pair whose bound on d² is above this cannot enter the list, even by rounding."""
    worst = np.nan_to_num(best.distances[:, -1:].astype(float), nan=np.inf, posinf=np.inf)
    squared = worst if traits_of(metric).squared else worst**2
    return squared + 4 * error_limit(best.distances) * np.maximum(squared, 1)


def _places(rows: np.ndarray) -> np.ndarray:
    """For entries that are listed row by row, the place of each in its row."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows)


def _offer(best: Shortlist, rows: np.ndarray, values: Any, indices: Any, bounds: Any) -> Shortlist:
    """`best.offered`, for pairs that are listed row by row."""
    places = _places(rows)
    shape = len(best.indices), places.max(initial=0) + 1
    tables = np.full(shape, np.nan, values.dtype), np.full(shape, NONE, np.int32), np.zeros(shape)
    for table, entries in zip(tables, (values, indices, bounds), strict=True):
        table[rows, places] = entries
    return best.offered(*tables)


def _where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _by_table(
    best: Shortlist, metric: Metric, queries: Any, items: Any, first: int, total: int
) -> Shortlist:
    table = tiles_of(metric, queries, items, total).table()
    last = min(best.indices.shape[1], len(items)) - 1
    if table.dtype.kind != "f":
        table = table.astype(best.distances.dtype)
    limit = np.fmin(np.partition(table, last, 1)[:, last], best.distances[:, -1])
    rows, columns = _where(~(table > limit[:, None]))
    best = best._replace(distances=best.distances.astype(table.dtype))
    return _offer(best, rows, table[rows, columns], first + columns, -np.inf)


def _by_bounds(
    best: Shortlist, metric: Metric, queries: Any, items: Any, first: int, total: int
) -> Shortlist:
    """Compute only the pairs that the metric's two lower bounds cannot rule out."""
    k, lower = best.indices.shape[1], traits_of(metric).lower_bounds
    assert lower
    exact, tight = (Pieces(f, queries, items, total) for f in (metric, lower.tight))
    rough = Pieces(lower.rough, queries, items, total).table()

    def tight_bounds(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        dense = len(rows) > _DENSE_SHARE * rough.size
        bounds = tight.table()[rows, columns] if dense else tight.listed(rows, columns)
        return np.nan_to_num(bounds, nan=0)

    def computed(best: Shortlist, rows: np.ndarray, columns: np.ndarray, bounds: Any) -> Shortlist:
        return _offer(best, rows, exact.listed(rows, columns), first + columns, bounds)

    waiting = np.ones(rough.shape, bool)
    if np.isnan(best.distances[:, -1]).any():  # The nearest by the rough bound give a first limit.
        count = min(k, len(items))
        columns = np.argpartition(rough, count - 1, 1)[:, :count].ravel()
        rows = np.repeat(np.arange(len(queries)), count)
        best = computed(best, rows, columns, tight_bounds(rows, columns))
        waiting[rows, columns] = False
    with np.errstate(over="ignore"):
        limit = lower.rough_limit(reach(best, metric)).astype(rough.dtype)
    rows, columns = _where(waiting & ~(rough > limit))
    bounds, size = tight_bounds(rows, columns) if len(rows) else np.zeros(0), 4 * k
    # The rest in order of their bounds, in growing rounds. Each round shortens the reach.
    while len(left := np.flatnonzero(bounds <= reach(best, metric)[rows, 0])):
        pairs = rows_of((rows, columns, bounds), left[np.lexsort((bounds[left], rows[left]))])
        now = _places(pairs[0]) < size
        best = computed(best, *rows_of(pairs, now))
        (rows, columns, bounds), size = rows_of(pairs, ~now), 8 * size
    return best


def search(
    metric: Metric, queries: Any, database: Any, part: range, k: int, count: Callable[[int], Any]
) -> Shortlist:
    """Among the items `part` of the database. `count` is told of each block's pairs."""
    bounded = traits_of(metric).lower_bounds and not may_be_singular(queries, database)
    visit = _by_bounds if bounded else _by_table
    height, lists = floor_power_of_two(_BLOCK_PAIRS // max(k, min(len(part), _BLOCK_ITEMS))), []
    for start in range(0, len(queries), height):
        some = rows_of(queries, slice(start, start + height))
        best = Shortlist.empty((len(some), k), np.result_type(queries.dtype, database.dtype))
        for first in part[::_BLOCK_ITEMS]:
            block = rows_of(database, slice(first, min(first + _BLOCK_ITEMS, part.stop)))
            best = visit(best, metric, some, block, first, len(queries) * len(database))
            count(len(some) * len(block))
        lists.append(best)
    return Shortlist(*map(np.concatenate, zip(*lists, strict=True)))
