"""optax's L-BFGS, with one evaluation in each turn of the loop, so that it is compiled once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxgm._linalg import loops

_MEMORY = 12
_SUFFICIENT = 1e-4  # Armijo's condition: a step must gain this share of what its slope predicts.
_BACK_OFF = 0.3  # A failed step is tried again at this share of its length.
_LONGEST = 1.0  # The greatest change of a coordinate in one step.


class Descent(NamedTuple):
    """The next point to try is x - length direction. `slope` is the gradient along `direction`."""

    x: Array
    value: Array
    slope: Array
    direction: Array
    length: Array
    memory: Any


_LBFGS = optax.scale_by_lbfgs(_MEMORY)


def begin(x: Array) -> Descent:
    zero = jnp.zeros((), x.dtype)
    return Descent(x, zero + jnp.inf, zero, jnp.zeros_like(x), zero, _LBFGS.init(x))


def turn(f: Callable[[Array], Array], old: Descent) -> Descent:
    """Try the next point. Move there if f is lower, or else shorten the step."""
    x = old.x - old.length * old.direction
    value, gradient = jax.value_and_grad(f)(x)
    slope = gradient @ old.direction
    gains = (value < old.value - _SUFFICIENT * old.length * old.slope) & jnp.isfinite(slope)

    def turned() -> Descent:
        with jax.numpy_dtype_promotion("standard"):  # optax mixes precisions.
            direction, memory = _LBFGS.update(gradient, old.memory, x)
        direction = jnp.where(jnp.vdot(direction, gradient) > 0, direction, gradient)
        length = _LONGEST / jnp.maximum(abs(direction).max(), _LONGEST)
        return Descent(x, value, gradient @ direction, direction, length, memory)

    def straight_on() -> Descent:
        onward = old._replace(x=x, value=value, slope=slope, length=2 * old.length)
        return optax.tree.where(gains, onward, old._replace(length=_BACK_OFF * old.length))

    # L-BFGS can only learn from a step along which the slope has eased.
    return loops.cond(gains & ((slope < old.slope) | (old.length == 0)), turned, straight_on)
