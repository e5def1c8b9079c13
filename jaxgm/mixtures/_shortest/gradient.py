"""The gradient of a shortest path's squared length in its ends.

The length is stationary in the bend, so the search is never differentiated. The ends are moved, the
path follows them linearly in time, and the bend stays as it is.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg.scalars import nan_unless
from jaxgm._runtime.batching import directional_derivative
from jaxgm._types import Mixture
from jaxgm._types.mixture import MIXTURE
from jaxgm.mixtures._arguments import without_derivative
from jaxgm.mixtures._join import squared_angle
from jaxgm.mixtures._rule import over_copies
from .batches import one_by_one, ranks_of
from .frame import solve_lower
from .path import at
from .solver import TIMES, Found, fine_rule
from .speed import grid, squared_length, squared_speeds
from .starts import first_equal


def _squared_length(found: Found, *ends: Mixture) -> Array:
    weights, shifts = [], []
    for a, sources in zip(ends, found.route.sources, strict=True):
        # Equal components act as one, which moves by the mean of their moves.
        parts = jnp.where(sources[:, None] == first_equal(a)[None], a.weights[None], 0)
        matrices = found.frame.enter(a.components)
        moves = solve_lower(lax.stop_gradient(matrices), matrices - lax.stop_gradient(matrices))
        whole = parts.sum(1)
        weights.append(whole)
        shifts.append(jnp.tensordot(parts / jnp.where(whole > 0, whole, 1)[:, None], moves, 1))
    route = found.route._replace(weights=jnp.stack(weights))
    nodes = grid(TIMES[0], route.dim, found.distance.dtype)
    by, _ = squared_speeds(partial(at, route, found.bend, shifts=jnp.stack(shifts)), nodes)
    sine = squared_length(over_copies(by, fine_rule(route)).mean(0), nodes) / 16
    return 16 * squared_angle(sine, 1 - sine)


@jax.jit
def _gradient(found: Found, a: Mixture, b: Mixture) -> Any:
    with jax.default_matmul_precision("highest"):
        slopes = jax.grad(_squared_length, (1, 2))(found, a, b)
    solved, apart = found.distance >= 0, found.distance > 0
    return jax.tree.map(lambda x: nan_unless(solved, jnp.where(apart, x, 0)), slopes)


@jax.custom_jvp
def with_gradient(square: Array, found: Found, a: Mixture, b: Mixture) -> Array:
    """`square`, as a function of `a` and `b`."""
    return square


@with_gradient.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    square, found, *ends = primals
    ends = without_derivative(ends, "`mixtures.fisher_rao` has first derivatives only.")
    gradients = one_by_one(
        _gradient, (ranks_of(found, square.ndim), MIXTURE, MIXTURE), found, *ends
    )
    return with_gradient(*primals), directional_derivative(gradients, tangents[2:], (MIXTURE,) * 2)
