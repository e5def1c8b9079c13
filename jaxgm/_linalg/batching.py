"""Make functions of batches that `vmap`, derivatives and sharding all reach, from kernels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxgm._linalg.chunks import HURRIED, Kernel, at_once, batch_shape, in_chunks
from jaxgm._linalg.scalars import differentiated_as


def _aligned(ranks: Sequence[int], args: Sequence[Array]) -> tuple[Array, ...]:
    """With equally many batch axes."""
    depth = len(batch_shape(ranks, args))
    return tuple(
        lax.expand_dims(a, range(depth + r - a.ndim)) for a, r in zip(args, ranks, strict=True)
    )


def _per_device(function: Kernel, ranks: Sequence[int]) -> Kernel:
    """Where a batch axis is explicitly sharded, each device runs `function` on its own items."""

    def call(*args: Array) -> Any:
        shardings = [jax.typeof(a).sharding for a in args]
        if not any(axis for sharding in shardings for axis in sharding.spec):
            return function(*args)
        mesh = next(sharding.mesh for sharding in shardings if any(sharding.spec))
        args = _aligned(ranks, args)
        batch = range(len(batch_shape(ranks, args)))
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
    return _folding_vmap(lambda *args: in_chunks(kernel, ranks, *args), ranks)


def _one_pass(kernel: Kernel, ranks: Sequence[int]) -> Kernel:
    return in_passes(lambda _, *lanes: (kernel(*lanes), None), ranks)


def batched(kernel: Kernel, ranks: Sequence[int]) -> Kernel:
    """Batch a differentiable kernel. Values run in chunks, derivatives on the whole batch."""
    run = differentiated_as(partial(at_once, kernel, ranks), _one_pass(kernel, ranks))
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
