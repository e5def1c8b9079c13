"""Identities that steer XLA's fusion on a CPU. They change the time, and never a value."""

import jax.numpy as jnp
from jax import Array, lax

from .methods import on_cpu


def stored(x: Array) -> Array:
    """`x`, computed once, in a loop of its own.

    XLA's CPU compiler copies a cheap expression into every loop that reads it, so a chain of matrix
    products is recomputed for each entry, ten times slower.
    """
    return lax.optimization_barrier(x) if on_cpu() else x


def disguised(x: Array) -> Array:
    """`x` over a 1 that LLVM can see and XLA cannot."""
    return x / ((x > 0).astype(jnp.int32) | 1).astype(x.dtype)
