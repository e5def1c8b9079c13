"""How the host cuts a batch into pieces that all have one shape, so that one program serves any.

A *box* is a rectangular part of a broadcast batch. Its `Piece` holds the items that the box draws
on, and which of them meet. The compiled code is told how many, and its time follows that number.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import sizes
from .chunks import Kernel, Ranks, batch_shape, entries_in, rows_of, run_on_rows
from .compiling import jit

Box = tuple[slice, ...]
Shape = tuple[int, ...]

_ALIGNMENT = 64  # Bytes. XLA takes over a NumPy array without a copy only if it is aligned so.


def aligned(shape: Shape, dtype: Any) -> np.ndarray:
    """`np.empty`, for XLA to take over."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def shape_of(box: Box) -> Shape:
    return tuple(side.stop - side.start for side in box)


def boxes(batch: Shape, shape: Shape) -> Iterator[Box]:
    """Those of this `shape` that cover the batch. The last along an axis may be shorter."""
    both = zip(batch, shape, strict=True)
    return itertools.product(
        *([slice(i, min(i + step, n)) for i in range(0, n, step)] for n, step in both)
    )


def cut_down(shape: Shape, part: Shape, most: int) -> Shape:
    """So that the box draws on `most` items or fewer of an operand with the batch shape `part`."""
    while math.prod(drawn := list(map(min, shape, part))) > most:
        i = drawn.index(max(drawn))
        shape = (*shape[:i], sizes.floor_power_of_two(shape[i] - 1), *shape[i + 1 :])
    return shape


@jit(0, 1)
def _run(kernel: Kernel, lanes: int, piece: "Piece") -> Any:
    return run_on_rows(kernel, lanes, *jax.tree.map(jnp.asarray, piece))  # For `disable_jit`.


class Piece(NamedTuple):
    """For i below `size`, item i takes the row `rows[a, i]` of the a-th array in `pools`."""

    pools: Any
    rows: np.ndarray
    size: np.int32

    def run(self, kernel: Kernel, lanes: int) -> Any:
        """A kernel as `batched_in_passes` takes. The results have spare rows past `size`."""
        return _run(kernel, lanes, self)

    def only(self, chosen: np.ndarray) -> "Piece":
        rows = aligned(self.rows.shape, np.int32)
        rows[:, : len(chosen)] = self.rows[:, chosen]
        return Piece(self.pools, rows, np.int32(len(chosen)))

    def _in_steps(self, kernel: Kernel, step: int, lanes: int) -> Any:
        parts = []
        for start in range(0, self.size, step):
            size = np.int32(min(step, int(self.size) - start))
            part = Piece(self.pools, self.rows[:, start : start + step], size)
            leaves, tree = jax.tree.flatten(part.run(kernel, lanes))
            parts.append([np.asarray(leaf)[:size] for leaf in leaves])
        return jax.tree.unflatten(tree, map(np.concatenate, zip(*parts, strict=True)))

    def in_turn(
        self,
        *kernels: Kernel,
        step: int = 0,
        lanes_for: Callable[[int], int] = sizes.lane_count,
        then_for: Callable[[int], int] = sizes.later_lanes,
    ) -> Any:
        """Each item from the first kernel that does not give it NaN, in NumPy.

        A kernel that no item reaches is never compiled. A call of one takes `step` items, or all.
        The last two give the lanes, of the first kernel and of the rest, from an item's entries.
        """
        if len(kernels) == 1:
            lanes = lanes_for(entries_in(self.pools, 1))
            return self._in_steps(kernels[0], step or self.rows.shape[1], lanes)
        with jax.debug_nans(False):
            results = self.in_turn(kernels[0], step=step, lanes_for=lanes_for)
        if len(left := np.flatnonzero(np.isnan(jax.tree.leaves(results)[0]))):
            again = self.only(left).in_turn(*kernels[1:], step=step, lanes_for=then_for)
            jax.tree.map(lambda old, new: old.__setitem__(left, new), results, again)
        return results


@lru_cache(16)
def _rows(shape: Shape, parts: tuple[Shape, ...], capacity: int) -> np.ndarray:
    rows = aligned((len(parts), capacity), np.int32)
    for row, part in zip(rows, parts, strict=True):
        numbers = np.arange(math.prod(part), dtype=np.int32).reshape(part)
        row[: math.prod(shape)].reshape(shape)[...] = numbers
    return rows


class Job:
    """Concrete arrays whose batches broadcast. `scalar` says that each result is one number."""

    def __init__(self, ranks: Ranks, args: Sequence[Any], *, scalar: bool) -> None:
        self.batch, (leaves, self.tree) = batch_shape(ranks, tuple(args)), jax.tree.flatten(args)
        self.depth = len(self.batch)
        self.arrays = [
            np.asarray(a)[(None,) * (self.depth + rank - a.ndim) + (...,)]
            for a, rank in zip(leaves, jax.tree.leaves(ranks), strict=True)
        ]
        self.entries = entries_in(self.arrays, self.depth)
        pool, items = sizes.pool_rows(self.entries), math.prod(self.batch)
        drawn = max(math.prod(a.shape[: self.depth]) for a in self.arrays) if scalar else items
        self.pool = sizes.for_a_job(pool, drawn)
        self.capacity = sizes.for_a_job(sizes.piece_rows(self.entries) if scalar else pool, items)
        self.step = self.capacity if scalar else min(self.pool, sizes.result_rows(self.entries))
        self.capacity += -self.capacity % self.step  # A shorter last step would compile again.

    def box_shape(self, *, slow: bool) -> Shape:
        """Every core gets a box, if that is enough work to repay a thread."""
        shape, least = self.batch, sizes.least_share(self.entries, slow=slow)
        for _ in range((sizes.worker_count() - 1).bit_length()):
            if math.prod(shape) >= 2 * least:
                i = shape.index(max(shape))
                shape = (*shape[:i], -(-shape[i] // 2), *shape[i + 1 :])
        for a in self.arrays:
            shape = cut_down(shape, a.shape[: self.depth], self.pool)
        return cut_down(shape, self.batch, self.capacity)

    def piece(self, box: Box) -> Piece:
        pools, parts = [], []
        for a in self.arrays:
            own = zip(box, a.shape, strict=False)
            items = rows_of(a, (*(side if n > 1 else slice(1) for side, n in own), ...))
            part, core = items.shape[: self.depth], items.shape[self.depth :]
            if math.prod(part) == self.pool:
                pool = items.reshape(self.pool, *core)
            else:
                pool = aligned((self.pool, *core), a.dtype)
                pool[: math.prod(part)].reshape(items.shape)[...] = items
            pools.append(pool)
            parts.append(part)
        rows = _rows(shape := shape_of(box), tuple(parts), self.capacity)
        return Piece(jax.tree.unflatten(self.tree, pools), rows, np.int32(math.prod(shape)))
