"""Arithmetic on entries, each a NumPy constant, a traced scalar or a traced vector of lanes.

Compiling takes time in proportion to what is traced. So constants are folded, and nothing is
traced twice.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from jax import lax

Entry = Any


# For each of JAX's primitives: the function for constants, and the one for the rest.
OPERATIONS: dict[str, tuple[Any, Any]] = {
    "add": (np.add, lax.add),
    "sub": (np.subtract, lax.sub),
    "mul": (np.multiply, lax.mul),
    "div": (np.divide, lax.div),
    "neg": (np.negative, lax.neg),
    "abs": (np.abs, lax.abs),
    "max": (np.maximum, lax.max),
    "min": (np.minimum, lax.min),
    "sqrt": (np.sqrt, lax.sqrt),
    "log": (np.log, lax.log),
    "is_finite": (np.isfinite, lambda x: lax.abs(x) < np.inf),
    "eq": (np.equal, lax.eq),
    "ne": (np.not_equal, lax.ne),
    "lt": (np.less, lax.lt),
    "le": (np.less_equal, lax.le),
    "gt": (np.greater, lax.gt),
    "ge": (np.greater_equal, lax.ge),
    "and": (np.bitwise_and, lax.bitwise_and),
    "or": (np.bitwise_or, lax.bitwise_or),
    "not": (np.invert, lax.bitwise_not),
}
_NEUTRAL = {"add": 0, "mul": 1}
_COMMUTING = {*_NEUTRAL, "max", "min", "eq", "ne", "and", "or"}


def is_constant(x: Entry) -> bool:
    return isinstance(x, np.generic)


def _key(x: Entry) -> tuple[str, bytes | int]:
    return (x.dtype.name, x.tobytes()) if is_constant(x) else ("", id(x))


class Scope:
    """The entries traced so far, for work on so many `lanes`. `spread` makes a scalar a vector."""

    def __init__(self, lanes: int, spread: Callable[[Entry], Entry], seen: Any = None) -> None:
        self.lanes, self.spread, self.seen = lanes, spread, ChainMap() if seen is None else seen

    def inner(self) -> "Scope":
        """For a loop, whose own entries may not be used outside it."""
        return Scope(self.lanes, self.spread, self.seen.new_child())

    def shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Of the entries of an array: all its lanes are in each."""
        return tuple(1 if n == self.lanes else n for n in shape)

    def _once(self, function: Callable[..., Entry], *entries: Entry) -> Entry:
        key = function, *map(_key, entries)
        if (found := self.seen.get(key)) is None:
            found = self.seen[key] = function(*entries), entries  # Kept, so their ids stay theirs.
        return found[0]

    def vector(self, x: Entry) -> Entry:
        return x if x.shape else self._once(self.spread, x)

    def apply(self, name: str, *entries: Entry) -> Entry:
        on_constants, on_traced = OPERATIONS[name]
        if all(map(is_constant, entries)):
            with np.errstate(all="ignore"):
                return on_constants(*entries)
        if name in _COMMUTING:
            x, y = sorted(entries, key=is_constant)
            if is_constant(y) and y.dtype == bool and name in ("and", "or"):
                return x if y == (name == "and") else y
            if is_constant(y) and y == _NEUTRAL.get(name):
                return x
            if (on_traced, _key(y), _key(x)) in self.seen:
                entries = y, x
        return self._once(on_traced, *entries)

    def select(self, which: Entry, no: Entry, yes: Entry) -> Entry:
        if _key(no) == _key(yes):
            return yes
        if is_constant(which):
            return yes if which else no
        if which.shape or no.shape or yes.shape:
            no, yes = self.vector(no), self.vector(yes)
        return self._once(lax.select, which, yes, no)

    def power(self, x: Entry, y: int) -> Entry:
        product = reduce(partial(self.apply, "mul"), [x] * abs(y), x.dtype.type(1))
        return self.apply("div", x.dtype.type(1), product) if y < 0 else product
