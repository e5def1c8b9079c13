"""`lax`'s loops and `cond`, so that they also work inside a user's `shard_map`.

There JAX tracks the mesh axes over which each value varies. It refuses a loop whose state starts as
a constant and then varies, and branches that differ in that way.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from .methods import SWEEPS_IN_REGISTERS, on_cpu

_MOST_TOGETHER = 2**24


def varying(values: Any, *like: Any) -> Any:
    """`values`, each marked as varying wherever any of them, or of `like`, does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return values

    def axes(x: Any) -> frozenset[str]:
        return jax.typeof(x).manual_axis_type.varying

    every = frozenset().union(*map(axes, jax.tree.leaves((values, like))))
    return jax.tree.map(
        lambda x: lax.pcast(x, tuple(sorted(every - axes(x))), to="varying"), values
    )


def while_loop(goes_on: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    return lax.while_loop(goes_on, lambda old: varying(step(old), old), varying(state))


def fori_loop(start: Any, stop: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    return lax.fori_loop(
        start, stop, lambda i, old: varying(step(i, old), old), varying(state, stop)
    )


def scan(step: Callable[[Any, Any], Any], state: Any, xs: Any) -> Any:
    return lax.scan(step, varying(state, xs), xs)


def each(function: Callable[[Any], Any], vectors: Any) -> Any:
    """`lax.map`, where each of the vectors [k, lanes] leads to work on a k x k matrix.

    An accelerator takes them together if that work is too large for registers, and memory allows.
    """
    k = vectors.shape[1]
    if on_cpu() or k <= SWEEPS_IN_REGISTERS or vectors.size * k > _MOST_TOGETHER:
        return lax.map(function, vectors)
    return jax.vmap(function)(vectors)


def cond(which: Any, if_so: Callable[..., Any], if_not: Callable[..., Any], *operands: Any) -> Any:
    return lax.cond(
        which,
        lambda *x: varying(if_so(*x), which),
        lambda *x: varying(if_not(*x), which),
        *operands,
    )
