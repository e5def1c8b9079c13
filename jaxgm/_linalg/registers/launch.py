"""The call to Pallas. A block of threads has a lane each, and leaves a loop when they all do."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from .entries import Scope
from .tables import entries_of, evaluate, table_of

_BLOCK = 128  # Mosaic's warpgroup.


def _in_memory(dtype: Any) -> Any:
    return np.int32 if dtype == np.bool_ else dtype


def by_mosaic(*operands: Array, work: core.ClosedJaxpr, lanes: int) -> list[Array]:
    """In memory an array is [entries, lanes], or [entries] if the lanes share it."""
    from jax.experimental import pallas
    from jax.experimental.pallas import mosaic_gpu

    blocks = -(-lanes // _BLOCK)

    def spread(x: Any) -> Array:
        one_to_a_thread = mosaic_gpu.Layout.WG_STRIDED((_BLOCK,), vec_size=1)
        return mosaic_gpu.layout_cast(lax.broadcast(x, (_BLOCK,)), one_to_a_thread)

    def block(*refs: Any) -> None:
        scope, mine = Scope(lanes, spread), pallas.ds(lax.axis_index("block") * _BLOCK, _BLOCK)

        def load(ref: Any, aval: Any) -> Any:
            rows = [ref[i, mine] if ref.ndim == 2 else ref[i] for i in range(ref.shape[0])]
            rows = [x != 0 for x in rows] if aval.dtype == np.bool_ else rows
            return table_of(rows, scope.shape(aval.shape))

        tables = evaluate(scope, work, *map(load, refs, work.in_avals))
        results = entries_of(scope, tables, work.jaxpr.outvars)
        for ref, entries in zip(refs[len(operands) :], results, strict=True):
            for i, entry in enumerate(entries):
                ref[i, mine] = entry.astype(ref.dtype)

    def rows_of(a: Array) -> Array:
        a = a.astype(_in_memory(a.dtype))
        if lanes not in a.shape:
            return a.ravel()
        rows = jnp.moveaxis(a, a.shape.index(lanes), -1).reshape(-1, lanes)
        return jnp.pad(rows, ((0, 0), (0, -lanes % _BLOCK)), "edge")

    shapes = [
        jax.ShapeDtypeStruct((math.prod(x.shape[:-1]), blocks * _BLOCK), _in_memory(x.dtype))
        for x in work.out_avals
    ]
    # The other semantics solves for the layouts, slowly. No memory is both read and written.
    options = mosaic_gpu.CompilerParams(
        lowering_semantics=mosaic_gpu.LoweringSemantics.Lane, unsafe_no_auto_barriers=True
    )
    results = mosaic_gpu.kernel(
        block, out_type=shapes, grid=(blocks,), grid_names=("block",), compiler_params=options
    )(*map(rows_of, operands))
    both = zip(results, work.out_avals, strict=True)
    return [rows[:, :lanes].reshape(x.shape).astype(x.dtype) for rows, x in both]
