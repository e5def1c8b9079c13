"""Run a kernel written for lanes over leading, broadcast batch axes, a chunk at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg.dense import SMALL

Kernel = Callable[..., Any]

# A kernel's effort in its first pass, and in its third and last.
HURRIED, THOROUGH = 0, 2

# Matrix entries in one operand of a chunk. A CPU chunk keeps a kernel's working set in the L2
# cache; an accelerator chunk only bounds memory.
_CPU_CHUNK_ENTRIES = 2**11
_CPU_MIN_LANES, _CPU_MAX_LANES = 32, 512  # Fewer would not fill the vector loops.
_CPU_LIBRARY_LANES = 4  # Where the time goes to LAPACK, lanes only wait for each other.
_ACCELERATOR_CHUNK_ENTRIES = 2**22
_MAX_BATCH = 2**30  # Chunks are addressed with int32.


def lane_count(entries: int) -> int:
    """How many items a chunk holds when the largest operand has `entries` numbers an item."""
    if jax.default_backend() != "cpu":
        return max(1, _ACCELERATOR_CHUNK_ENTRIES // entries)
    if entries > SMALL**2:
        return _CPU_LIBRARY_LANES
    lanes = 1 << (_CPU_CHUNK_ENTRIES // entries).bit_length() - 1
    return min(_CPU_MAX_LANES, max(_CPU_MIN_LANES, lanes))


def even_split(total: int, most: int) -> tuple[int, int]:
    """The size and number of the fewest equal parts, of at most `most`, that cover `total`."""
    parts = max(1, -(-total // most))
    return -(-total // parts), parts


def batch_shape(ranks: Sequence[int], args: Sequence[Array]) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*(a.shape[: a.ndim - r] for a, r in zip(args, ranks, strict=True)))


def at_once(kernel: Kernel, ranks: Sequence[int], *args: Array) -> Any:
    """The whole batch as one chunk, in operations that JAX can differentiate."""
    batch = batch_shape(ranks, args)

    def to_lanes(a: Array, rank: int) -> Array:
        core = a.shape[a.ndim - rank :]
        return jnp.moveaxis(jnp.broadcast_to(a, batch + core).reshape(-1, *core), 0, -1)

    def from_lanes(a: Array) -> Array:
        return jnp.moveaxis(a, -1, 0).reshape(batch + a.shape[:-1])

    lanes = list(map(to_lanes, args, ranks))
    if 0 in batch:  # Kernels may take it that there is a lane.
        one = jax.eval_shape(kernel, *(jnp.zeros((*a.shape[:-1], 1), a.dtype) for a in lanes))
        return jax.tree.map(lambda o: jnp.zeros(batch + o.shape[:-1], o.dtype), one)
    return jax.tree.map(from_lanes, kernel(*lanes))


def _rows(a: Array, index: Array) -> Array:
    return a.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _gather(a: Array, batch: tuple[int, ...], index: Array) -> Array:
    """Items `index` of `a` broadcast to `batch`, as lanes, without forming the broadcast."""
    row, stride = jnp.zeros_like(index), 1
    for axis in reversed(range(len(batch))):
        size = jnp.int32(batch[axis])
        if a.shape[axis] > 1:
            row, stride = row + stride * lax.rem(index, size), stride * batch[axis]
        index = lax.div(index, size)
    return jnp.moveaxis(_rows(a.reshape(-1, *a.shape[len(batch) :]), row), 0, -1)


def _packed(index: Array, chosen: Array) -> tuple[Array, Array]:
    """The chosen entries first, and their number."""

    def pack() -> tuple[Array, Array]:
        rank = jnp.cumsum(chosen, dtype=jnp.int32)
        return index.at[jnp.where(chosen, rank - 1, len(rank))].set(index, mode="drop"), rank[-1]

    return lax.cond(chosen.any(), pack, lambda: (index, jnp.int32(0)))


def in_chunks(kernel: Kernel, ranks: Sequence[int], *args: Array) -> Any:
    batch = batch_shape(ranks, args)
    total = math.prod(batch)
    if total > _MAX_BATCH:
        raise ValueError(f"A batch of {total:,} is past the limit of {_MAX_BATCH:,}. Split it.")
    width = lane_count(max(math.prod(a.shape[len(batch) :]) for a in args))
    if total <= width:
        return at_once(lambda *lanes: kernel(jnp.int32(THOROUGH), *lanes)[0], ranks, *args)
    results = _visit(
        kernel, lambda index: [_gather(a, batch, index) for a in args], width, total, total
    )
    return jax.tree.map(lambda r: r.reshape(batch + r.shape[1:]), results)


def on_rows(kernel: Kernel, args: Sequence[Array], rows: Sequence[Array], count: Array) -> Any:
    """An `in_passes` kernel on the items args[a][rows[a][i]], for i below `count`.

    The time follows `count`, which may be traced, so one compilation serves any number of items.
    """

    def fetch(index: Array) -> list[Array]:
        return [
            _gather(a, a.shape[:1], _rows(row, index)) for a, row in zip(args, rows, strict=True)
        ]

    width = lane_count(max(math.prod(a.shape[1:]) for a in args))
    return _visit(jax.jit(kernel), fetch, min(width, len(rows[0])), count, len(rows[0]))


class _Queue(NamedTuple):
    """A pass reads its items from the front, and writes those for the next over the ones read."""

    items: Array
    length: Array
    cursor: Array
    kept: Array
    effort: Array


def _visit(kernel: Kernel, fetch: Kernel, width: int, total: Any, most: int) -> Any:
    """Run `kernel` over `total` items in order, and again with more effort over those it puts off.

    All the passes are one loop, so the kernel is compiled once. The results have `most` rows.
    """
    lane, zero = jnp.arange(width, dtype=jnp.int32), jnp.int32(0)
    outputs, deferred = jax.eval_shape(lambda: kernel(zero, *fetch(lane)))

    def visit(state: tuple[_Queue, Any]) -> tuple[_Queue, Any]:
        (items, count, cursor, kept, effort), results = state
        place = jnp.minimum(cursor + lane, count - 1)
        index = place if deferred is None else _rows(items, place)
        values, put_off = kernel(effort, *fetch(index))
        results = jax.tree.map(
            lambda result, value: result.at[index].set(
                jnp.moveaxis(value, -1, 0), mode="promise_in_bounds", wrap_negative_indices=False
            ),
            results,
            values,
        )
        if deferred is not None:
            again = put_off & (cursor + lane < count) & (effort < THOROUGH)
            packed, more = _packed(index, again)
            items, kept = lax.dynamic_update_slice(items, packed, (kept,)), kept + more
        onward, anew = (count, cursor + width, kept, effort), (kept, zero, zero, effort + 1)
        counters: Any = map(partial(jnp.where, cursor + width < count), onward, anew)
        return _Queue(items, *counters), results

    results = jax.tree.map(lambda o: jnp.zeros((most, *o.shape[:-1]), o.dtype), outputs)
    items = jnp.arange(0 if deferred is None else most + width, dtype=jnp.int32)
    queue = _Queue(items, jnp.int32(total), zero, zero, jnp.int32(HURRIED))
    return lax.while_loop(lambda state: state[0].length > 0, visit, (queue, results))[1]


def item_by_item(function: Kernel, args: Sequence[Array], ranks: Sequence[int]) -> Any:
    """`vmap` a function of one item's arrays over the batch, a few items at a time.

    This is for loops that cannot be written on lanes. Small chunks bound both the memory and the
    wait for the slowest item.
    """
    batch = batch_shape(ranks, args)
    total = math.prod(batch)
    cores = [a.shape[a.ndim - r :] for a, r in zip(args, ranks, strict=True)]
    width, chunks = even_split(total, lane_count(4 * max(map(math.prod, cores))))
    index = jnp.minimum(jnp.arange(width * chunks), total - 1).reshape(chunks, width)
    items = [
        jnp.broadcast_to(a, batch + core).reshape(total, *core)[index]
        for a, core in zip(args, cores, strict=True)
    ]
    results = lax.map(jax.vmap(function), items)
    return jax.tree.map(
        lambda r: r.reshape(width * chunks, *r.shape[2:])[:total].reshape(batch + r.shape[2:]),
        results,
    )
