"""Conjugate gradients inside a trust region (Steihaug, 1983), on lanes of matrices."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from . import loops
from .dense import dot
from .derivatives import Operator
from .fusion import stored


class Iterate(NamedTuple):
    """M is the matrix that the preconditioner inverts, and d is the `direction`."""

    x: Array
    residual: Array
    direction: Array
    initial_size: Array
    size: Array  # The residual's squared norm under M⁻¹.
    x_x: Array  # x·Mx
    x_d: Array  # x·Md
    d_d: Array  # d·Md
    active: Array  # At the end: the lanes that ran out of iterations.
    truncated: Array  # The lanes that met the boundary or negative curvature.
    iteration: Array | int


def conjugate_gradient(
    operator: Operator,
    precondition: Operator,
    rhs: Array,
    target: Operator,
    radius: Array,
    max_steps: int,
) -> Iterate:
    """Minimise ½ x·operator(x) - rhs·x subject to x·Mx ≤ radius².

    A lane stops once its `size` is at most `target(initial_size)`.
    """
    direction = precondition(rhs)
    size = dot(rhs, direction)
    # Constant zeros would all be ready at once, and XLA would wake another thread to share them.
    goal, zero, x = target(size), 0 * size, 0 * rhs

    def step(old: Iterate) -> Iterate:
        image = operator(old.direction)
        curvature = dot(old.direction, image)
        room = jnp.maximum(radius * radius - old.x_x, 0)
        to_boundary = (jnp.sqrt(old.x_d**2 + old.d_d * room) - old.x_d) / old.d_d
        leaves = old.active & (curvature * to_boundary <= old.size)
        length = stored(
            jnp.where(old.active, jnp.where(leaves, to_boundary, old.size / curvature), 0)
        )
        residual = old.residual - length[None, None] * image
        scaled = precondition(residual)
        size = dot(residual, scaled)
        active = old.active & ~leaves & (size > goal)
        beta = stored(jnp.where(active, size / old.size, 0))
        return old._replace(
            x=old.x + length[None, None] * old.direction,
            residual=residual,
            direction=scaled + beta[None, None] * old.direction,
            size=size,
            x_x=old.x_x + length * (2 * old.x_d + length * old.d_d),
            x_d=beta * (old.x_d + length * old.d_d),
            d_d=size + beta * beta * old.d_d,
            active=active,
            truncated=old.truncated | leaves,
            iteration=old.iteration + 1,
        )

    start = Iterate(x, rhs, direction, size, size, zero, zero, size, size > goal, zero > 0, 0)
    return loops.while_loop(lambda s: s.active.any() & (s.iteration < max_steps), step, start)
