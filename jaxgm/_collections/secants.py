"""L-BFGS's memory of the curvature, for a batch of descents (Nocedal and Wright's Algorithm 7.4).

optax's has one descent and a fixed inner product, and cannot forget a step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import loops
from jaxgm._runtime.chunks import select_rows
from jaxgm._types import Tangent

_REMEMBERED = 8

Inner = Callable[[Tangent, Tangent], Array]


class Secants(NamedTuple):
    """The last steps, newest first, and how the velocity fell over each. All are [steps, rows]."""

    steps: Tangent
    falls: Tangent
    weights: Array  # One over their inner product, or 0 for a place that is not in use.

    @classmethod
    def blank(cls, like: Tangent) -> "Secants":
        """For the velocities `like` [rows], in NumPy or JAX."""
        xp = like.mean.__array_namespace__()
        none = jax.tree.map(lambda x: xp.zeros((_REMEMBERED, *x.shape), x.dtype), like)
        return cls(none, none, none.mean[..., 0])

    def after(self, inner: Inner, step: Tangent, fall: Tangent, taken: Array, fits: Array) -> Any:
        """With the steps that were `taken`. All is forgotten unless one is convex, and `fits`."""
        curvature = inner(step, fall)
        fits &= curvature > 0

        def pushed(old: Array, new: Array) -> Array:
            shifted = jnp.concatenate([select_rows(fits, new, 0)[None], old[:-1]])
            return select_rows(taken[None], shifted, old)

        new = jax.tree.map(pushed, self, Secants(step, fall, 1 / jnp.where(fits, curvature, 1)))
        return new._replace(weights=jnp.where((fits | ~taken)[None], new.weights, 0))

    def step_for(self, inner: Inner, velocity: Tangent) -> Tangent:
        """The step that would bring `velocity` to zero, if the Hessian were I but for these."""

        def back(v: Tangent, secant: Secants) -> tuple[Tangent, Array]:
            share = secant.weights * inner(secant.steps, v)
            return v - secant.falls * share, share

        def forth(v: Tangent, both: tuple[Secants, Array]) -> tuple[Tangent, None]:
            secant, share = both
            return v + secant.steps * (share - secant.weights * inner(secant.falls, v)), None

        rest, shares = loops.scan(back, velocity, self)
        return lax.scan(forth, rest, (self, shares), reverse=True)[0]
