"""A kernel on lanes, rewritten so that each entry of each array is a variable of its own.

A GPU keeps such variables in registers, one lane to a thread. The kernel's jaxpr is evaluated on
*tables*: NumPy arrays of `entries`, in which the axis of the lanes has length 1. Slicing and
stacking only move entries about. What is left to trace is arithmetic, loops, and sums over lanes.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from .entries import OPERATIONS, Entry, Scope, is_constant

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


def _pad(x: Table, filler: Table, padding_config: Any, **_: Any) -> Table:
    """A negative padding cuts entries off."""
    for axis, (before, after, between) in enumerate(padding_config):
        n = x.shape[axis]
        places = np.arange(-before, n + (n - 1) * between + after)
        source, offset = np.divmod(places, between + 1)
        source[(offset > 0) | (source < 0) | (source > n)] = n
        x = np.take(np.insert(x, n, filler, axis), source, axis)
    return x


def _take(x: Table, index: Table, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> Table:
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
    "iota": lambda dtype, shape, dimension, **_: table_of(
        np.indices(shape, dtype)[dimension].flat, shape
    ),
    "pad": _pad,
    "reshape": lambda x, shape, **_: x.reshape(shape),
    "reshard": lambda x, **_: x,
    "rev": lambda x, dimensions, **_: np.flip(x, dimensions),
    "slice": lambda x, start_indices, limit_indices, strides, **_: x[
        *map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...
    ],
    "split": lambda x, sizes, axis, **_: np.split(x, np.cumsum(sizes[:-1]), axis),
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


def _dot(scope: Scope, eqn: Any, *operands: Table, dimension_numbers: Any, **_: Any) -> Table:
    def arranged(x: Table, summed: Any, batch: Any) -> Table:
        """As [summed, batch, the rest]."""
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (summed, batch)]
        return np.moveaxis(x, (*summed, *batch), range(len(summed + batch))).reshape(*sizes, -1)

    a, b = map(arranged, operands, *dimension_numbers)
    terms = _each(partial(scope.apply, "mul"), a[..., None], b[:, :, None])
    return table_of(_fold(scope, "add", terms).flat, scope.shape(eqn.outvars[0].aval.shape))


def _while(scope: Scope, eqn: Any, *tables: Table, **params: Any) -> list[Table]:
    state, first = eqn.outvars, params["cond_nconsts"]
    last = first + params["body_nconsts"]

    def goes_on(now: Any) -> Entry:
        given = *tables[:first], *_tables(scope, now, state)
        return evaluate(scope.inner(), params["cond_jaxpr"], *given)[0].item()

    def step(now: Any) -> Any:
        inner, given = scope.inner(), (*tables[first:last], *_tables(scope, now, state))
        return entries_of(inner, evaluate(inner, params["body_jaxpr"], *given), state)

    start = entries_of(scope, tables[last:], state)
    return _tables(scope, lax.while_loop(goes_on, step, start), state)


def _cond(scope: Scope, eqn: Any, index: Table, *tables: Table, branches: Any) -> list[Table]:
    if is_constant(index.item()):
        return evaluate(scope, branches[index.item()], *tables)

    def branch(jaxpr: Any) -> Any:
        inner = scope.inner()
        return entries_of(inner, evaluate(inner, jaxpr, *tables), eqn.outvars)

    taken = lax.switch(index.item(), [partial(branch, b) for b in branches])
    return _tables(scope, taken, eqn.outvars)


def _scan(
    scope: Scope, eqn: Any, *tables: Table, jaxpr: Any, length: int, **params: Any
) -> list[Table]:
    """Registers have no addresses, so row i is read and written by comparing i with each place."""

    def count_unstacked(outside: Any, inside: Any) -> int:
        return sum(v.aval.ndim == aval.ndim for v, aval in zip(outside, inside, strict=True))

    state, places = eqn.outvars, np.arange(length, dtype=np.int32)
    carried = count_unstacked(state, jaxpr.out_avals)
    last = count_unstacked(eqn.invars, jaxpr.in_avals)

    def step(i: Entry, old: Any) -> Any:
        inner, now, i = scope.inner(), _tables(scope, old, state), jnp.int32(i)
        here = _each(partial(inner.apply, "eq", i), places[:: -1 if params["reverse"] else 1])
        rows = [x[0, ...] for x in tables[last:]]
        for j in range(1, length):
            choose = partial(_each, partial(inner.select, here[j]))
            rows = [choose(row, x[j, ...]) for row, x in zip(rows, tables[last:], strict=True)]
        new = evaluate(inner, jaxpr, *tables[: last - carried], *now[:carried], *rows)
        for n in range(carried, len(new)):
            new[n] = _each(inner.select, here.reshape(-1, *[1] * new[n].ndim), now[n], new[n])
        return entries_of(inner, new, state)

    blank = [_constant(np.zeros(scope.shape(v.aval.shape)), v) for v in state[carried:]]
    start = entries_of(scope, [*tables[last - carried : last], *blank], state)
    return _tables(scope, lax.fori_loop(np.int32(0), np.int32(length), step, start), state)


def _linear_solve(
    scope: Scope, _: Any, *tables: Table, const_lengths: Any, jaxprs: Any
) -> list[Table]:
    first = const_lengths.matvec + const_lengths.vecmat
    consts = tables[first : first + const_lengths.solve]
    return evaluate(scope, jaxprs.solve, *consts, *tables[sum(const_lengths) :])


# These take the scope and the equation, and then the operands and parameters.
_RULES: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "convert_element_type": lambda _, eqn, x, new_dtype, **params: _each(
        lambda entry: entry if entry.dtype == new_dtype else entry.astype(new_dtype), x
    ),
    "custom_jvp_call": lambda scope, _, *xs, call_jaxpr, **params: evaluate(scope, call_jaxpr, *xs),
    "custom_linear_solve": _linear_solve,
    "dot_general": _dot,
    "in_registers": lambda scope, _, *xs, work, lanes: evaluate(scope, work, *xs),
    "integer_pow": lambda scope, _, x, y: _each(partial(scope.power, y=y), x),
    "jit": lambda scope, _, *xs, jaxpr, **params: evaluate(scope, jaxpr, *xs),
    "reduce_and": partial(_reduce, "and", lambda x: x.astype(np.int32).min() > 0),
    "reduce_max": partial(_reduce, "max", jnp.max),
    "reduce_min": partial(_reduce, "min", jnp.min),
    "reduce_or": partial(_reduce, "or", lambda x: x.astype(np.int32).max() > 0),
    "reduce_sum": partial(_reduce, "add", lambda x: x.sum(dtype=x.dtype)),
    "scan": _scan,
    "select_n": lambda scope, _, *xs: _each(scope.select, *xs),
    "while": _while,
}


def can_evaluate(jaxpr: Any) -> bool:
    """Whether there is a rule for all its primitives. A later JAX may bring new ones."""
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
        known.update(
            zip(eqn.outvars, out if eqn.primitive.multiple_results else [out], strict=True)
        )
    return [read(atom) for atom in jaxpr.outvars]
