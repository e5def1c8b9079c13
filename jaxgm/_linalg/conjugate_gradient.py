"""Conjugate gradients inside a trust region (Steihaug's method), on lanes of matrices."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg.dense import dot


class Iterate(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array  # The residual's squared norm, under the inverse of the preconditioner.
    active: Array  # At the end: the lanes that ran out of iterations.
    truncated: Array  # The lanes that met the boundary or negative curvature.
    count: Array


def conjugate_gradient(
    operator: Callable[[Array], Array],
    diagonal: Array,
    rhs: Array,
    *,
    target: Array,
    radius: Array,
    max_steps: int,
) -> Iterate:
    """Minimise ½ x·operator(x) - rhs·x subject to x·(diagonal x) ≤ radius².

    `diagonal` is a positive preconditioner. A lane stops once its `size` is at most `target`.
    """

    def step(state: Iterate) -> Iterate:
        x, residual, direction, size, active, truncated, count = state
        image = operator(direction)
        curvature = dot(direction, image)
        weighted = diagonal * direction
        stride, along = dot(direction, weighted), dot(x, weighted)
        room = jnp.maximum(radius * radius - dot(x, diagonal * x), 0)
        to_boundary = (jnp.sqrt(along * along + stride * room) - along) / stride
        leaves = active & (curvature * to_boundary <= size)
        length = jnp.where(active, jnp.where(leaves, to_boundary, size / curvature), 0)[None, None]
        x, residual = x + length * direction, residual - length * image
        scaled = residual / diagonal
        new_size = dot(residual, scaled)
        active &= ~leaves & (new_size > target)
        direction = scaled + jnp.where(active, new_size / size, 0)[None, None] * direction
        return Iterate(x, residual, direction, new_size, active, truncated | leaves, count + 1)

    direction = rhs / diagonal
    size = dot(rhs, direction)
    nowhere = jnp.zeros_like(size, bool)
    start = Iterate(jnp.zeros_like(rhs), rhs, direction, size, size > target, nowhere, jnp.int32(0))
    return lax.while_loop(lambda s: s.active.any() & (s.count < max_steps), step, start)
