"""Code that the host calls directly, which can be compiled with options of its own."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from jaxgm._linalg.methods import on_cpu

# XLA keeps to 256 bits by default. Lanes run a quarter faster on 512, where the processor has them.
_ON_A_CPU = {"xla_cpu_prefer_vector_width": 512}
_probe = jax.jit(lambda: 0)
with jax.core.eval_context():
    _EAGER = get_opaque_trace_state()


class Bound(partial):
    """A `partial` that equals another of the same arguments, so that both share compiled code."""

    def _key(self) -> tuple:
        return self.func, self.args, tuple(sorted(self.keywords.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_eager() -> bool:
    """Whether this is under no transformation at all."""
    return get_opaque_trace_state() == _EAGER


def is_staging() -> bool:
    """Whether code is being traced for compiling, as under `jit`, even with concrete arguments."""
    return not is_eager() and is_traced(_probe())


def jit(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` with these static arguments. JAX allows options only on the outermost call."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        nested = jax.jit(function, static_argnums=static)
        outermost = jax.jit(function, static_argnums=static, compiler_options=_ON_A_CPU)

        @wraps(function)
        def call(*args: Any) -> Any:
            direct = on_cpu() and (is_eager() or not (is_traced(args) or is_staging()))
            return (outermost if direct else nested)(*args)

        return call

    return decorate
