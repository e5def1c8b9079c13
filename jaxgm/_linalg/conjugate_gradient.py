"""Conjugate gradients inside a trust region (Steihaug's method), on lanes of matrices."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg.dense import dot
from jaxgm._linalg.fusion import stored

Operator = Callable[[Array], Array]


class Iterate(NamedTuple):
    """Norms and products marked M are under the matrix that the preconditioner inverts."""

    x: Array
    residual: Array
    direction: Array
    initial_size: Array
    size: Array  # The residual's squared norm under M⁻¹.
    reach: Array  # x·Mx
    along: Array  # x·M direction
    stride: Array  # direction·M direction
    active: Array  # At the end: the lanes that ran out of iterations.
    truncated: Array  # The lanes that met the boundary or negative curvature.
    iteration: Array


def conjugate_gradient(
    operator: Operator,
    precondition: Operator,
    rhs: Array,
    *,
    target: Operator,
    radius: Array,
    max_steps: int,
) -> Iterate:
    """Minimise ½ x·operator(x) - rhs·x subject to x·Mx ≤ radius².

    A lane stops once its `size` is at most `target(initial_size)`.
    """
    direction = precondition(rhs)
    size = dot(rhs, direction)
    goal, zero = target(size), jnp.zeros_like(size)

    def step(old: Iterate) -> Iterate:
        image = operator(old.direction)
        curvature = dot(old.direction, image)
        room = jnp.maximum(radius * radius - old.reach, 0)
        to_boundary = (jnp.sqrt(old.along**2 + old.stride * room) - old.along) / old.stride
        leaves = old.active & (curvature * to_boundary <= old.size)
        length = stored(
            jnp.where(old.active, jnp.where(leaves, to_boundary, old.size / curvature), 0)
        )
        residual = old.residual - length[None, None] * image
        scaled = precondition(residual)
        size = dot(residual, scaled)
        active = old.active & ~leaves & (size > goal)
        keep = stored(jnp.where(active, size / old.size, 0))
        return old._replace(
            x=old.x + length[None, None] * old.direction,
            residual=residual,
            direction=scaled + keep[None, None] * old.direction,
            size=size,
            reach=old.reach + length * (2 * old.along + length * old.stride),
            along=keep * (old.along + length * old.stride),
            stride=size + keep * keep * old.stride,
            active=active,
            truncated=old.truncated | leaves,
            iteration=old.iteration + 1,
        )

    x, count = jnp.zeros_like(rhs), jnp.int32(0)
    start = Iterate(x, rhs, direction, size, size, zero, zero, size, size > goal, zero > 0, count)
    return lax.while_loop(lambda s: s.active.any() & (s.iteration < max_steps), step, start)
