"""A kernel on lanes, rewritten so that each entry of each array is a variable of its own.

A GPU keeps such variables in registers, one lane to a thread. The kernel's jaxpr is evaluated on
*tables*: NumPy arrays of `entries`, in which the axis of the lanes has length 1. Slicing and
stacking only move entries about. What is left to trace is arithmetic, loops, and sums over lanes.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from .entries import OPERATIONS, Entry, Scope

Table = np.ndarray


def table_of(entries: Iterable[Entry], shape: Sequence[int]) -> Table:
    return np.fromiter(entries, object).reshape(shape)


def _constant(value: Any, variable: Any) -> Table:
    return table_of(np.asarray(value, variable.aval.dtype).flat, np.shape(value))


def _tables(scope: Scope, entries: Sequence[Any], variables: Sequence[Any]) -> list[Table]:
    return [table_of(x, scope.shape(v.aval.shape)) for x, v in zip(entries, variables, strict=True)]


def entries_of(scope: Scope, tables: Sequence[Table], variables: Sequence[Any]) -> list[Any]:
    """The inverse of `_tables`. An entry is a vector wherever its variable has lanes."""
    return [
        [*map(scope.vector, table.flat)] if scope.lanes in v.aval.shape else [*table.flat]
        for table, v in zip(tables, variables, strict=True)
    ]


def _each(function: Callable[..., Entry], *tables: Any) -> Table:
    together = np.broadcast(*tables)
    return table_of((function(*entries) for entries in together), together.shape)


def _broadcast(x: Table, shape: Any, broadcast_dimensions: Any, **_: Any) -> Table:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new), shape)


def _take(x: Table, index: Table, dimension_numbers: Any, **_: Any) -> Table:
    """Only the gather that is x[..., index, ...], for a constant vector."""
    [axis] = dimension_numbers.collapsed_slice_dims
    assert dimension_numbers.start_index_map == (axis,)
    assert axis not in dimension_numbers.offset_dims
    return np.take(x, index.squeeze(1).astype(int), axis)


def _unstack(x: Table, axis: int = 0, **_: Any) -> list[Table]:
    return [part.squeeze(axis) for part in np.split(x, x.shape[axis], axis)]


# These take the operands, and then the parameters and the `shape` of the result.
_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension, **_: np.concatenate(xs, dimension),
    "gather": _take,
    "reshape": lambda x, shape, **_: x.reshape(shape),
    "reshard": lambda x, **_: x,
    "slice": lambda x, start_indices, limit_indices, strides, **_: x[
        *map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...
    ],
    "squeeze": lambda x, dimensions, **_: x.squeeze(dimensions),
    "stack": lambda *xs, axis, **_: np.stack(xs, axis),
    "stop_gradient": lambda x, **_: x,
    "transpose": lambda x, permutation, **_: x.transpose(permutation),
    "unstack": _unstack,
}


def _fold(scope: Scope, name: str, rows: Table) -> Table:
    return reduce(partial(_each, partial(scope.apply, name)), _unstack(rows))


def _reduce(
    name: str, over_lanes: Any, scope: Scope, eqn: Any, x: Table, axes: Any, **_: Any
) -> Table:
    """By the operation `name` between entries, and then by `over_lanes` within one."""
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(-1, *np.delete(x.shape, axes))
    total = _fold(scope, name, rows)
    if any(eqn.invars[0].aval.shape[axis] == scope.lanes for axis in axes):
        return _each(lambda entry: over_lanes(scope.vector(entry)), total)
    return total


def _turn(scope: Scope, body: Any, fixed: Sequence[Table], now: Any, state: Any) -> Any:
    """The entries of the variables `state`, after one turn of a loop."""
    inner = scope.inner()
    return entries_of(inner, evaluate(inner, body, *fixed, *_tables(scope, now, state)), state)


def _while(scope: Scope, eqn: Any, *tables: Table, **params: Any) -> list[Table]:
    state, first = eqn.outvars, params["cond_nconsts"]
    last = first + params["body_nconsts"]

    def goes_on(now: Any) -> Entry:
        given = *tables[:first], *_tables(scope, now, state)
        return evaluate(scope.inner(), params["cond_jaxpr"], *given)[0].item()

    def step(now: Any) -> Any:
        return _turn(scope, params["body_jaxpr"], tables[first:last], now, state)

    start = entries_of(scope, tables[last:], state)
    return _tables(scope, lax.while_loop(goes_on, step, start), state)


def _counted(
    scope: Scope, eqn: Any, *tables: Table, jaxpr: Any, length: int, **_: Any
) -> list[Table]:
    """Only the scan that `fori_loop` makes, which reads and writes no rows."""
    state, first = eqn.outvars, len(tables) - len(eqn.outvars)
    assert [v.aval.shape for v in state] == [aval.shape for aval in jaxpr.in_avals[first:]]

    def step(_: Entry, now: Any) -> Any:
        return _turn(scope, jaxpr, tables[:first], now, state)

    start = entries_of(scope, tables[first:], state)
    return _tables(scope, lax.fori_loop(np.int32(0), np.int32(length), step, start), state)


# These take the scope and the equation, and then the operands and parameters.
_RULES: dict[str, Callable[..., Any]] = {
    "convert_element_type": lambda _, eqn, x, new_dtype, **params: _each(
        lambda entry: entry if entry.dtype == new_dtype else entry.astype(new_dtype), x
    ),
    "custom_jvp_call": lambda scope, _, *xs, call_jaxpr, **params: evaluate(scope, call_jaxpr, *xs),
    "in_registers": lambda scope, _, *xs, work, lanes: evaluate(scope, work, *xs),
    "integer_pow": lambda scope, _, x, y: _each(partial(scope.power, y=y), x),
    "jit": lambda scope, _, *xs, jaxpr, **params: evaluate(scope, jaxpr, *xs),
    "reduce_and": partial(_reduce, "and", lambda x: x.astype(np.int32).min() > 0),
    "reduce_max": partial(_reduce, "max", jnp.max),
    "reduce_min": partial(_reduce, "min", jnp.min),
    "reduce_or": partial(_reduce, "or", lambda x: x.astype(np.int32).max() > 0),
    "reduce_sum": partial(_reduce, "add", lambda x: x.sum(dtype=x.dtype)),
    "scan": _counted,
    "select_n": lambda scope, _, *xs: _each(scope.select, *xs),
    "while": _while,
}


def can_evaluate(jaxpr: Any) -> bool:
    """Whether there is a rule for all its primitives. If not, the work is left to XLA."""
    known = {eqn.primitive.name for eqn in jaxpr.eqns} <= {*OPERATIONS, *_MOVES, *_RULES}
    inner = (x for eqn in jaxpr.eqns for x in jax.tree.leaves(eqn.params) if hasattr(x, "eqns"))
    return known and all(map(can_evaluate, inner))


def evaluate(scope: Scope, closed: Any, *tables: Table) -> list[Table]:
    jaxpr = closed.jaxpr
    known = {v: _constant(c, v) for v, c in zip(jaxpr.constvars, closed.consts, strict=True)}
    known.update(zip(jaxpr.invars, tables, strict=True))

    def read(atom: Any) -> Table:
        return _constant(atom.val, atom) if isinstance(atom, Literal) else known[atom]

    for eqn in jaxpr.eqns:
        name, operands = eqn.primitive.name, map(read, eqn.invars)
        if name in OPERATIONS:
            out = _each(partial(scope.apply, name), *operands)
        elif name in _MOVES:
            shape = scope.shape(eqn.outvars[0].aval.shape)
            out = _MOVES[name](*operands, **eqn.params | {"shape": shape})
        else:
            out = _RULES[name](scope, eqn, *operands, **eqn.params)
        outs = out if eqn.primitive.multiple_results else [out]
        known.update(zip(eqn.outvars, outs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]
