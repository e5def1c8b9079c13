"""Run a kernel written for lanes on arrays with leading, broadcast batch axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxgm._linalg.dense import SMALL
from jaxgm._linalg.scalars import differentiated_as

Kernel = Callable[..., Any]

# A kernel's effort in its first pass, and in its third and last.
HURRIED, THOROUGH = 0, 2

# Matrix entries in one operand of a chunk. A CPU chunk keeps a kernel's working set in the L2
# cache; an accelerator chunk only bounds memory.
_CPU_CHUNK_ENTRIES = 2**11
_CPU_MIN_LANES, _CPU_MAX_LANES = 32, 512  # With fewer, LLVM unrolls a loop and not vectorises it.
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


def _batch_shape(ranks: Sequence[int], args: Sequence[Array]) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*(a.shape[: a.ndim - r] for a, r in zip(args, ranks, strict=True)))


def _aligned(ranks: Sequence[int], args: Sequence[Array]) -> tuple[Array, ...]:
    """With equally many batch axes."""
    depth = len(_batch_shape(ranks, args))
    return tuple(
        lax.expand_dims(a, range(depth + r - a.ndim)) for a, r in zip(args, ranks, strict=True)
    )


def _at_once(kernel: Kernel, ranks: Sequence[int], *args: Array) -> Any:
    """The whole batch as one chunk, in operations that JAX can differentiate."""
    batch = _batch_shape(ranks, args)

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


def _in_chunks(kernel: Kernel, ranks: Sequence[int], *args: Array) -> Any:
    batch = _batch_shape(ranks, args)
    total = math.prod(batch)
    if total > _MAX_BATCH:
        raise ValueError(f"A batch of {total:,} is past the limit of {_MAX_BATCH:,}. Split it.")
    width = lane_count(max(math.prod(a.shape[len(batch) :]) for a in args))
    if total <= width:
        return _at_once(lambda *lanes: kernel(jnp.int32(THOROUGH), *lanes)[0], ranks, *args)
    results = _visit(
        kernel, lambda index: [_gather(a, batch, index) for a in args], width, total, total
    )
    return jax.tree.map(lambda r: r.reshape(batch + r.shape[1:]), results)


def on_rows(kernel: Kernel, args: Sequence[Array], rows: Sequence[Array], count: Array) -> Any:
    """A `in_passes` kernel on the items args[a][rows[a][i]], for i below `count`.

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


def _per_device(function: Kernel, ranks: Sequence[int]) -> Kernel:
    """Where a batch axis is explicitly sharded, each device runs `function` on its own items."""

    def call(*args: Array) -> Any:
        shardings = [jax.typeof(a).sharding for a in args]
        if not any(axis for sharding in shardings for axis in sharding.spec):
            return function(*args)
        mesh = next(sharding.mesh for sharding in shardings if any(sharding.spec))
        args = _aligned(ranks, args)
        batch = range(len(_batch_shape(ranks, args)))
        axes = [
            next(filter(None, (jax.typeof(a).sharding.spec[i] for a in args)), None) for i in batch
        ]
        specs = tuple(
            PartitionSpec(*(axes[i] if a.shape[i] > 1 else None for i in batch)) for a in args
        )
        placed = jax.sharding.reshard(args, tuple(NamedSharding(mesh, spec) for spec in specs))
        options: Any = {"in_specs": specs, "out_specs": PartitionSpec(*axes), "check_vma": False}
        return jax.shard_map(function, mesh=mesh, **options)(*placed)

    return call


def _folding_vmap(function: Kernel, ranks: Sequence[int]) -> Kernel:
    """`function`, to which `vmap` gives one more batch axis. The result has no derivative."""
    run = jax.custom_batching.custom_vmap(function)

    @run.def_vmap
    def _(size: int, mapped: Sequence[bool], *args: Array) -> Any:
        out = _per_device(run, ranks)(
            *(a if m else a[None] for a, m in zip(args, mapped, strict=True))
        )
        if not any(mapped):
            return jax.tree.map(lambda o: o[0], out), jax.tree.map(lambda _: False, out)
        return out, jax.tree.map(lambda _: True, out)

    return _per_device(lambda *args: run(*_aligned(ranks, lax.stop_gradient(args))), ranks)


def by_shape(function: Kernel, ranks: Sequence[int]) -> Kernel:
    """For a function of batches that picks its method by their shapes, so that it sees `vmap`'s."""
    run = differentiated_as(function, _folding_vmap(function, ranks))
    return _per_device(lambda *args: run(*_aligned(ranks, args)), ranks)


def in_passes(kernel: Kernel, ranks: Sequence[int]) -> Kernel:
    """Batch an iterative kernel so that a slow item does not hold up its chunk.

    ``kernel(effort, *lanes)`` returns ``(outputs, put_off)``. Until `effort` is `THOROUGH` it may
    give up on the lanes that it marks in `put_off` (None if it never does); those are packed
    together and run again, with one more. `ranks` gives each argument's number of non-batch axes.

    `vmap` adds a batch axis to the same chunked loop. The result has no derivative.
    """
    kernel = jax.jit(kernel)
    return _folding_vmap(lambda *args: _in_chunks(kernel, ranks, *args), ranks)


def _one_pass(kernel: Kernel, ranks: Sequence[int]) -> Kernel:
    return in_passes(lambda _, *lanes: (kernel(*lanes), None), ranks)


def batched(kernel: Kernel, ranks: Sequence[int]) -> Kernel:
    """Batch a differentiable kernel. Values run in chunks, derivatives on the whole batch."""
    run = differentiated_as(partial(_at_once, kernel, ranks), _one_pass(kernel, ranks))
    return _per_device(run, ranks)


def contract(gradients: Sequence[Array], tangents: Sequence[Array], ranks: Sequence[int]) -> Array:
    """The directional derivative of each item of a batch, from its gradient in each argument."""
    terms = [
        (g * jnp.broadcast_to(t, g.shape)).sum(tuple(range(-rank, 0)))
        for g, t, rank in zip(gradients, tangents, ranks, strict=True)
    ]
    return sum(terms[1:], terms[0])


def batched_scalar(kernel: Kernel, ranks: Sequence[int], shortcut: Kernel | None = None) -> Kernel:
    """Batch a kernel that gives one number an item. Its gradient runs in chunks too.

    `shortcut` is a cheaper way to the value alone. The items that it makes NaN go to `kernel`.
    """

    def by_shortcut(effort: Array, *lanes: Array) -> tuple[Array, Array]:
        assert shortcut is not None
        value = shortcut(*lanes)
        left, hurried = jnp.isnan(value), effort == HURRIED
        redone = lax.cond(~hurried & left.any(), kernel, lambda *_: value, *lanes)
        return jnp.where(left, redone, value), left & hurried

    def with_gradient(*lanes: Array) -> Any:
        value, pull_back = jax.vjp(kernel, *lanes)
        return value, pull_back(jnp.ones_like(value))

    run = jax.custom_jvp(in_passes(by_shortcut, ranks) if shortcut else _one_pass(kernel, ranks))
    value_and_gradient = batched(with_gradient, ranks)

    @run.defjvp
    def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        value, gradients = value_and_gradient(*primals)
        return value, contract(gradients, tangents, ranks)

    return _per_device(run, ranks)


def item_by_item(function: Kernel, args: Sequence[Array], ranks: Sequence[int]) -> Any:
    """`vmap` a function of one item's arrays over the batch, a few items at a time.

    This is for loops that cannot be written on lanes. Small chunks bound both the memory and the
    wait for the slowest item.
    """
    batch = _batch_shape(ranks, args)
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
