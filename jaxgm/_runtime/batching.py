"""From a kernel on lanes to a function of batches, which has two ways to run.

Concrete batches go in pieces from the host. Any other call is traced as one loop over chunks, which
`vmap`, derivatives and sharding reach.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxgm._linalg import loops
from jaxgm._linalg.derivatives import differentiated_as
from . import host
from .chunks import (
    HURRIED,
    Kernel,
    Ranks,
    batch_shape,
    entries_in,
    run_in_chunks,
    run_in_turn,
    run_whole,
)
from .compiling import Bound
from .pieces import Job
from .sizes import lane_count, light_lanes, tries_light_first


def _aligned(ranks: Ranks, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """With equally many batch axes."""
    depth = len(batch_shape(ranks, args))
    return jax.tree.map(lambda a, r: lax.expand_dims(a, range(depth + r - a.ndim)), args, ranks)


def per_device(function: Kernel, ranks: Ranks) -> Kernel:
    """Where a batch axis is explicitly sharded, each device runs `function` on its own items."""

    def split(args: Any) -> list[NamedSharding]:
        return [s for a in jax.tree.leaves(args) if any((s := jax.typeof(a).sharding).spec)]

    def call(*args: Any) -> Any:
        if not split(args):
            return function(*loops.varying(args))
        args = _aligned(ranks, args)
        mesh, batch = split(args)[0].mesh, range(len(batch_shape(ranks, args)))
        axes = [next((s.spec[i] for s in split(args) if s.spec[i]), None) for i in batch]
        specs = jax.tree.map(
            lambda a: PartitionSpec(*(axes[i] if a.shape[i] > 1 else None for i in batch)), args
        )
        placed = jax.sharding.reshard(args, jax.tree.map(partial(NamedSharding, mesh), specs))
        options: Any = {"in_specs": specs, "out_specs": PartitionSpec(*axes), "check_vma": False}
        return jax.shard_map(function, mesh=mesh, **options)(*placed)

    return call


def _folding_vmap(function: Kernel, ranks: Ranks) -> Kernel:
    """`function`, to which `vmap` gives one more batch axis. The result has no derivative."""
    run = jax.custom_batching.custom_vmap(function)

    @run.def_vmap
    def _(size: int, mapped: Any, *args: Any) -> Any:
        args = jax.tree.map(lambda a, has_axis: a if has_axis else a[None], args, tuple(mapped))
        out = per_device(run, ranks)(*args)
        if not any(jax.tree.leaves(mapped)):
            return jax.tree.map(lambda o: o[0], out), jax.tree.map(lambda _: False, out)
        return out, jax.tree.map(lambda _: True, out)

    return per_device(lambda *args: run(*_aligned(ranks, lax.stop_gradient(args))), ranks)


def _or_from_host(
    traced: Kernel, ranks: Ranks, *kernels: Kernel, scalar: bool = False, **options: bool
) -> Kernel:
    """`traced`, unless the host can run the `kernels` in turn. Then NumPy arrays give NumPy's."""

    def call(*args: Any) -> Any:
        if not host.can_run(args):
            return traced(*args)
        job = Job(ranks, args, scalar=scalar)
        results = host.run(job, lambda piece: piece.in_turn(*kernels, step=job.step), **options)
        in_jax = any(isinstance(leaf, Array) for leaf in jax.tree.leaves(args))
        return host.beside(args, results) if in_jax else results

    return call


def _single_pass(kernel: Kernel, _: Array, *lanes: Any) -> tuple[Any, None]:
    return kernel(*lanes), None


def in_one_pass(kernel: Kernel) -> Kernel:
    """A plain kernel, in the form that `batched_in_passes` takes."""
    return Bound(_single_pass, kernel)


def _in_chunks(
    kernel: Kernel,
    ranks: Ranks,
    light: Kernel | None = None,
    lanes_for: Kernel = lane_count,
    *,
    always: bool = False,
) -> Kernel:
    kernel = jax.jit(kernel)

    def run(*args: Any) -> Any:
        batch = batch_shape(ranks, args)
        entries = entries_in(args, len(batch))
        if light and (always or tries_light_first(entries, math.prod(batch))):
            return run_in_turn(jax.jit(light), kernel, ranks, *args)
        return run_in_chunks(kernel, ranks, *args, lanes=lanes_for(entries))

    return _folding_vmap(run, ranks)


def batched_by_shape(function: Kernel, ranks: Ranks) -> Kernel:
    """For a function of batches that picks its method by their shapes, so that it sees `vmap`'s."""
    run = differentiated_as(function, _folding_vmap(function, ranks))
    traced = per_device(lambda *args: run(*_aligned(ranks, args)), ranks)
    return lambda *args: (function if host.can_run(args) else traced)(*args)


def batched_in_passes(
    kernel: Kernel, ranks: Ranks, *lighter: Kernel, traced_too: bool = False
) -> Kernel:
    """Batch an iterative kernel so that a slow item does not hold up its chunk. No derivative.

    ``kernel(effort, *lanes)`` returns ``(outputs, deferred)``. Until `effort` is `THOROUGH` it may
    give up on the lanes that it marks in `deferred` (None if it never does). Those are packed
    together and run again, with one more.

    The host first tries any `lighter` kernel, which compiles sooner but gives NaN for rare items.
    Traced code tries it in a GPU's registers, or if it is `traced_too`.
    """
    traced = _in_chunks(kernel, ranks, *lighter, always=traced_too)
    return _or_from_host(traced, ranks, *lighter, kernel, slow=True)


def batched(kernel: Kernel, ranks: Ranks) -> Kernel:
    """Batch a differentiable kernel. Values run in chunks, derivatives on the whole batch."""
    once = in_one_pass(kernel)
    run = differentiated_as(partial(run_whole, kernel, ranks), _in_chunks(once, ranks))
    return _or_from_host(per_device(run, ranks), ranks, once)


def on_lanes(function: Kernel, *lanes: Any) -> Any:
    """Call a function that wants one batch axis, in front, as a kernel."""
    results = function(*jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), lanes))
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), results)


def itemwise(function: Kernel, ranks: Ranks, *, threads: bool = True) -> Kernel:
    """For a function that takes batches and treats each item alone: the host runs it in pieces."""
    return _or_from_host(
        per_device(function, ranks), ranks, in_one_pass(Bound(on_lanes, function)), threads=threads
    )


def directional_derivative(gradients: Any, tangents: Any, ranks: Ranks) -> Array:
    """For each item of a batch, from its gradient in each argument."""

    def along(gradient: Array, tangent: Array, rank: int) -> Array:
        return (gradient * jnp.broadcast_to(tangent, gradient.shape)).sum(tuple(range(-rank, 0)))

    return jax.tree.reduce(jnp.add, jax.tree.map(along, gradients, tangents, ranks))


def batched_scalar(
    kernel: Kernel, ranks: Ranks, shortcut: Kernel | None = None, *, elementwise: bool = False
) -> Kernel:
    """Batch a kernel that gives one number an item. Its gradient runs in chunks too.

    `shortcut` is a cheaper way to the value alone. The items that it makes NaN go to `kernel`.
    An `elementwise` kernel gets longer chunks when it is traced.
    """

    def by_shortcut(effort: Array, *lanes: Any) -> tuple[Array, Array]:
        assert shortcut is not None
        value = shortcut(*lanes)
        left, hurried = jnp.isnan(value), effort == HURRIED
        redone = loops.cond(~hurried & left.any(), kernel, lambda *_: value, *lanes)
        return jnp.where(left, redone, value), left & hurried

    def with_gradient(*lanes: Any) -> Any:
        value, pull_back = jax.vjp(kernel, *lanes)
        return value, pull_back(jnp.ones_like(value))

    kernels = [in_one_pass(f) for f in (shortcut, kernel) if f]
    lanes_for = light_lanes if elementwise else lane_count
    value = _in_chunks(by_shortcut if shortcut else kernels[0], ranks, lanes_for=lanes_for)
    run, value_and_gradient = jax.custom_jvp(value), batched(with_gradient, ranks)

    @run.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        value, gradients = value_and_gradient(*primals)
        return value, directional_derivative(gradients, tangents, ranks)

    return _or_from_host(per_device(run, ranks), ranks, *kernels, scalar=True)
