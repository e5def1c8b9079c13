"""Code that the host calls directly, which can be compiled with options of its own."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax

from jaxgm._linalg.methods import on_cpu

# XLA keeps to 256 bits by default. Lanes run a quarter faster on 512, where the processor has them.
_ON_A_CPU = {"xla_cpu_prefer_vector_width": 512}
_probe = jax.jit(lambda: 0)


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_staging() -> bool:
    """Whether code is being traced for compiling, as under `jit`, even with concrete arguments."""
    return is_traced(_probe())


def jit(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` with these static arguments. JAX allows options only on the outermost call."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        nested = jax.jit(function, static_argnums=static)
        outermost = jax.jit(function, static_argnums=static, compiler_options=_ON_A_CPU)

        @wraps(function)
        def call(*args: Any) -> Any:
            direct = on_cpu() and not is_traced(args) and not is_staging()
            return (outermost if direct else nested)(*args)

        return call

    return decorate
