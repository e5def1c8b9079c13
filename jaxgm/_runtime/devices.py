"""Work on many devices, by JAX's own `shard_map`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .chunks import padded


def mesh_of(mesh: Mesh | None, *values: Any) -> Any:
    """`mesh`, or else the one that the values are spread over, or None for a single device."""
    if mesh is not None:
        if not isinstance(mesh, Mesh):
            raise TypeError(f"`mesh` must be a jax.sharding.Mesh, not {type(mesh).__name__}.")
        return mesh
    for leaf in jax.tree.leaves(values):
        traced = isinstance(leaf, jax.core.Tracer)
        sharding = getattr(jax.typeof(leaf) if traced else leaf, "sharding", None)
        if isinstance(sharding, NamedSharding) and sharding.mesh.size > 1:
            return None if sharding.mesh.manual_axes else sharding.mesh
    return None


def placed(tree: Any, mesh: Any, *axes: Any) -> Any:
    """Under `jit`: with its leading axes split over these mesh axes, or else on every device."""
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    if AxisType.Explicit in mesh.axis_types:
        return jax.sharding.reshard(tree, sharding)
    return jax.lax.with_sharding_constraint(tree, sharding)


def whole(x: Any, axes: int | None = None) -> Any:
    """With its last `axes`, or all, on every device, if it is explicitly sharded.

    JAX refuses to index such an axis, or to contract it.
    """
    sharding = jax.typeof(x).sharding
    kept = tuple(sharding.spec)[: 0 if axes is None else x.ndim - axes]
    return placed(x, sharding.mesh, *kept) if any(sharding.spec) else x


def on_each_device(f: Callable[..., Any], mesh: Any, *args: Any) -> Any:
    """Under `jit`: f(*args), whole, on every device."""
    if mesh is None:
        return f(*args)
    every = PartitionSpec()
    run = jax.shard_map(f, mesh=mesh, in_specs=every, out_specs=every, check_vma=False)
    return run(*placed(args, mesh))


def by_rows(f: Callable[[Any, Any], Any], mesh: Any, rows: Any, shared: Any, *, add: bool) -> Any:
    """Under `jit`: f(its share of `rows`, `shared`) on each device.

    With `add`, the results are summed, and the rows that even out the shares are zero. Otherwise
    the results are rows too. With no mesh, it is f(`rows`, `shared`).
    """
    if mesh is None:
        return f(rows, shared)
    axes, n = mesh.axis_names, len(jax.tree.leaves(rows)[0])
    extra = -n % mesh.size
    if extra:
        rows = padded(placed(rows, mesh), n + extra, 0 if add else None)
    run = jax.shard_map(
        (lambda *args: jax.lax.psum(f(*args), axes)) if add else f,
        mesh=mesh,
        in_specs=(PartitionSpec(axes), PartitionSpec()),
        out_specs=PartitionSpec() if add else PartitionSpec(axes),
        check_vma=False,  # The solvers' loops start from constants, which it would refuse.
    )
    result = run(placed(rows, mesh, axes), placed(shared, mesh))
    return placed(result, mesh)[:n] if extra and not add else result


def to_host(items: Any) -> Any:
    """As NumPy arrays, gathered from other processes if need be."""

    def fetch(leaf: Any) -> np.ndarray:
        if getattr(leaf, "is_fully_addressable", True):
            return np.asarray(leaf)
        from jax.experimental import multihost_utils

        return multihost_utils.process_allgather(leaf, tiled=True)

    return jax.tree.map(fetch, items)
