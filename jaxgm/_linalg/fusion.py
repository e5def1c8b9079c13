"""Identities that steer XLA's fusion on a CPU. They change the time, and never a value."""

import jax
import jax.numpy as jnp
from jax import Array

from .methods import on_cpu


def _hidden_one(x: Array) -> Array:
    """1, as LLVM can see and XLA cannot. It follows `x`, or XLA would move it out of a loop."""
    return ((x > 0).astype(jnp.int32) | 1).astype(x.dtype)


@jax.custom_jvp
def _divided(x: Array) -> Array:
    return x / _hidden_one(x)


@_divided.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = _divided(*primals)
    return value, tangents[0] / _hidden_one(value)


def stored(x: Array) -> Array:
    """`x`, computed once.

    XLA's CPU compiler copies a cheap expression into every loop that reads it, so a chain of matrix
    products is recomputed for each entry, ten times slower. It never copies a division, and LLVM
    then removes this one. (`optimization_barrier` does not stop fusion in JAX 0.9.)
    """
    return _divided(x) if on_cpu() else x


def in_memory(x: Array) -> Array:
    """`x`, from a loop of its own, where a single reader would otherwise take in even `stored(x)`.

    That is slow if the reader visits each entry twice, or sums what is already a sum. XLA keeps a
    division out of a loop that broadcasts it, and does not see that only one copy is read.
    """
    return stored(jnp.broadcast_to(stored(x), (2, *x.shape)))[0]
