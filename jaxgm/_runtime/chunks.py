"""Run a kernel written for lanes over leading, broadcast batch axes, a chunk at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg import dense, loops
from .sizes import even_split, first_lanes, lane_count, later_lanes, leftover_lanes

Kernel = Callable[..., Any]
Ranks = tuple[Any, ...]  # Shaped like the arguments: for each array, its number of non-batch axes.

# A kernel's effort in its first pass, and in its third and last.
HURRIED, THOROUGH = 0, 2

_MAX_BATCH = 2**30  # Chunks are addressed with int32.


def batch_shape(ranks: Ranks, args: tuple[Any, ...]) -> tuple[int, ...]:
    both = zip(jax.tree.leaves(args), jax.tree.leaves(ranks), strict=True)
    return np.broadcast_shapes(*(a.shape[: a.ndim - rank] for a, rank in both))


def checked_size(batch: tuple[int, ...]) -> int:
    if (total := math.prod(batch)) > _MAX_BATCH:
        raise ValueError(f"A batch of {total:,} is past the limit of {_MAX_BATCH:,}. Split it.")
    return total


def rows_of(items: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], items)


def select_rows(rows: Any, a: Any, b: Any) -> Any:
    """`a` in the rows that are set, and `b` in the others: pytrees, in NumPy if `rows` is."""
    where = rows.__array_namespace__().where
    return jax.tree.map(lambda x, y: where(rows[..., *(None,) * (x.ndim - rows.ndim)], x, y), a, b)


def padded(items: Any, rows: int, value: float | None = None) -> Any:
    """NumPy or JAX arrays, with rows of `value`, or else of the last row, added up to `rows`."""

    def pad(x: Any) -> Any:
        xp, missing = x.__array_namespace__(), (rows - len(x), *x.shape[1:])
        filler = x[-1:] if value is None else xp.asarray(value, x.dtype)
        return xp.concatenate([x, xp.broadcast_to(filler, missing)]) if missing[0] else x

    return jax.tree.map(pad, items)


def _flattened(batch: tuple[int, ...], a: Array, rank: int) -> Array:
    core = a.shape[a.ndim - rank :]
    return jnp.broadcast_to(a, batch + core).reshape(math.prod(batch), *core)


def run_whole(kernel: Kernel, ranks: Ranks, *args: Any) -> Any:
    """The whole batch as one chunk, in operations that JAX can differentiate."""
    batch = batch_shape(ranks, args)
    lanes = jax.tree.map(lambda a, r: jnp.moveaxis(_flattened(batch, a, r), 0, -1), args, ranks)
    if 0 in batch:  # Kernels may take it that there is a lane.
        one = jax.tree.map(lambda a: jnp.zeros((*a.shape[:-1], 1), a.dtype), lanes)
        shapes = jax.eval_shape(kernel, *one)
        return jax.tree.map(lambda o: jnp.zeros(batch + o.shape[:-1], o.dtype), shapes)
    results = kernel(*lanes)
    return jax.tree.map(lambda r: jnp.moveaxis(r, -1, 0).reshape(batch + r.shape[:-1]), results)


def _rows(a: Array, index: Array) -> Array:
    return a.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _gather(items: Any, batch: tuple[int, ...], index: Array) -> Any:
    """The items `index` of arrays broadcast to `batch`, as lanes, without forming the broadcast."""

    def gather(a: Array) -> Array:
        row, rest, stride = jnp.zeros_like(index), index, 1
        for axis in reversed(range(len(batch))):
            size = jnp.int32(batch[axis])
            if a.shape[axis] > 1:
                row, stride = row + stride * lax.rem(rest, size), stride * batch[axis]
            rest = lax.div(rest, size)
        return jnp.moveaxis(_rows(a.reshape(-1, *a.shape[len(batch) :]), row), 0, -1)

    return jax.tree.map(gather, items)


def _packed(index: Array, chosen: Array) -> tuple[Array, Array]:
    """The chosen entries first, and their number."""

    def pack() -> tuple[Array, Array]:
        rank = jnp.cumsum(chosen, dtype=jnp.int32)
        return index.at[jnp.where(chosen, rank - 1, len(rank))].set(index, mode="drop"), rank[-1]

    return loops.cond(chosen.any(), pack, lambda: (index, jnp.int32(0)))


def entries_in(args: Any, depth: int) -> int:
    """An item's numbers in the largest of the arrays, which have `depth` batch axes."""
    return max(math.prod(a.shape[depth:]) for a in jax.tree.leaves(args))


def run_in_chunks(kernel: Kernel, ranks: Ranks, *args: Any, lanes: int = 0) -> Any:
    """A kernel as `batched_in_passes` takes, on arguments with equally many batch axes."""
    batch = batch_shape(ranks, args)
    total, width = checked_size(batch), lanes or lane_count(entries_in(args, len(batch)))
    if total <= width:
        return run_whole(lambda *lanes: kernel(jnp.int32(THOROUGH), *lanes)[0], ranks, *args)
    results = _visit(kernel, lambda index: _gather(args, batch, index), width, total, total)
    return jax.tree.map(lambda r: r.reshape(batch + r.shape[1:]), results)


def run_on_rows(kernel: Kernel, lanes: int, pools: Any, rows: Any, count: Any) -> Any:
    """The same on the rows `rows[a, :count]` of the a-th array in `pools`.

    The time follows `count`, which may be traced, so one compilation serves any number of items.
    """
    (arrays, tree), most = jax.tree.flatten(pools), rows.shape[1]

    def fetch(index: Array) -> Any:
        both = zip(arrays, rows, strict=True)
        return jax.tree.unflatten(tree, [_gather(a, (len(a),), _rows(i, index)) for a, i in both])

    return _visit(jax.jit(kernel), fetch, min(lanes, most), count, most)


def run_where(kernel: Kernel, lanes: int, wanted: Array, *args: Any, cost: Any = None) -> Any:
    """The same on the `wanted` items of `args`. The results' other items may hold anything.

    A chunk waits for its slowest lane, so items are taken in the order of their `cost`, if given.
    """
    batch, most = wanted.shape, wanted.size
    places = jnp.arange(most, dtype=jnp.int32)
    if cost is None:
        rows, count = _packed(places, wanted.ravel())
        back = jnp.cumsum(wanted, dtype=jnp.int32) - 1
    else:
        keys = jnp.where(wanted, jnp.nan_to_num(cost), jnp.inf).ravel()
        rows, count = lax.sort_key_val(keys, places)[1], wanted.sum(dtype=jnp.int32)
        back = places.at[rows].set(places, unique_indices=True)

    def fetch(index: Array) -> Any:
        return _gather(args, batch, _rows(rows, index))

    results = _visit(jax.jit(kernel), fetch, min(lanes, most), count, most)
    return rows_of(results, back.reshape(batch))


def redo_lanes(kernel: Kernel, entries: int, wanted: Array, old: Any, *lanes: Array) -> Any:
    """`old`, with the `wanted` lanes from a plain kernel whose matrices have so many `entries`."""

    def redone() -> Any:
        rows, width = (jnp.moveaxis(a, -1, 0) for a in lanes), leftover_lanes(entries)
        new = run_where(lambda _, *x: (kernel(*x), None), width, wanted, *rows)
        return dense.select(wanted, jax.tree.map(lambda r: jnp.moveaxis(r, 0, -1), new), old)

    # For one lane, XLA would lift the work out of a loop that never runs.
    return loops.cond(wanted.any(), redone, lambda: old)


def run_in_turn(light: Kernel, full: Kernel, ranks: Ranks, *args: Any) -> Any:
    """`run_in_chunks` of a `light` kernel, and of the `full` one where that gives NaN.

    The first is brief, or in registers, where a slow item holds up few others. So it defers none.
    """

    def patient(_: Array, *lanes: Any) -> tuple[Any, None]:
        return light(jnp.int32(THOROUGH), *lanes)[0], None

    entries = entries_in(args, len(batch_shape(ranks, args)))
    results = run_in_chunks(patient, ranks, *args, lanes=first_lanes(entries))
    left = jnp.isnan(jax.tree.leaves(results)[0])

    def mended() -> Any:
        return select_rows(left, run_where(full, later_lanes(entries), left, *args), results)

    return loops.cond(left.any(), mended, lambda: results)


class _Queue(NamedTuple):
    """A pass reads its items from the front, and writes those for the next over the ones read."""

    items: Array
    length: Array
    cursor: Array
    kept: Array
    effort: Array


def _visit(kernel: Kernel, fetch: Kernel, width: int, total: Any, most: int) -> Any:
    """Run `kernel` over `total` items in order, and again with more effort over those it defers.

    All the passes are one loop, so the kernel is compiled once. The results have `most` rows.
    """
    lane, zero = jnp.arange(width, dtype=jnp.int32), jnp.int32(0)
    sample = fetch(lane)  # Only its types are used.
    outputs, may_defer = jax.eval_shape(lambda: kernel(zero, *sample))

    def visit(state: tuple[_Queue, Any]) -> tuple[_Queue, Any]:
        (items, count, cursor, kept, effort), results = state
        place = jnp.minimum(cursor + lane, count - 1)
        index = place if may_defer is None else _rows(items, place)
        values, deferred = kernel(effort, *fetch(index))
        results = jax.tree.map(
            lambda result, value: result.at[index].set(
                jnp.moveaxis(value, -1, 0), mode="promise_in_bounds", wrap_negative_indices=False
            ),
            results,
            values,
        )
        if may_defer is not None:
            again = deferred & (cursor + lane < count) & (effort < THOROUGH)
            packed, more = _packed(index, again)
            items, kept = lax.dynamic_update_slice(items, packed, (kept,)), kept + more
        onward, anew = (count, cursor + width, kept, effort), (kept, zero, zero, effort + 1)
        counters: Any = map(partial(jnp.where, cursor + width < count), onward, anew)
        return _Queue(items, *counters), results

    results = jax.tree.map(lambda o: jnp.zeros((most, *o.shape[:-1]), o.dtype), outputs)
    items = jnp.arange(0 if may_defer is None else most + width, dtype=jnp.int32)
    queue = _Queue(items, jnp.int32(total), zero, zero, jnp.int32(HURRIED))
    state = loops.varying((queue, results), sample)
    return loops.while_loop(lambda state: state[0].length > 0, visit, state)[1]


def vmap_in_chunks(function: Kernel, ranks: Ranks, *args: Any) -> Any:
    """`vmap` a function of one item over the batch, a few items at a time.

    This is for loops that cannot be written on lanes. Small chunks bound both the memory and the
    wait for the slowest item.
    """
    batch = batch_shape(ranks, args)
    total, items = math.prod(batch), jax.tree.map(partial(_flattened, batch), args, ranks)
    width, count = even_split(total, lane_count(4 * entries_in(items, 1)))
    chunks = jax.tree.map(
        lambda a: a.reshape(count, width, *a.shape[1:]), padded(items, count * width)
    )
    return jax.tree.map(
        lambda r: lax.collapse(r, 0, 2)[:total].reshape(batch + r.shape[2:]),
        lax.map(lambda chunk: jax.vmap(function)(*chunk), chunks),
    )
