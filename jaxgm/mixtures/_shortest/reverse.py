"""Steps of the speed with derivative rules of their own. XLA is slow at the sums in JAX's."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense, triangular


@jax.custom_vjp
def product(a: Array, b: Array) -> Array:
    """Of matrices on lanes."""
    return dense.matmul(a, b)


product.defvjp(
    lambda a, b: (dense.matmul(a, b), (a, b)),
    lambda ab, g: (
        dense.matmul(g, dense.transpose(ab[1])),
        dense.matmul(dense.transpose(ab[0]), g),
    ),
)


@jax.custom_vjp
def invert(a: Array) -> Array:
    """Lower-triangular matrices, on lanes."""
    return triangular.invert_lower(a)


invert.defvjp(
    lambda a: (inverse := triangular.invert_lower(a), dense.transpose(inverse)),
    lambda x, g: (-dense.matmul(x, dense.matmul(g, x)),),
)


def _weighed(logs: Array, scores: Array) -> tuple[Array, Array]:
    """The mean of the scores under the responsibilities, and those, along the first axis."""
    odds = jnp.exp(logs - reduce(jnp.maximum, list(logs))[None])
    total = dense.add_up(odds)
    return dense.add_up(odds * scores) / total, odds / total[None]


@jax.custom_jvp
def mean_score(logs: Array, scores: Array) -> Array:
    return _weighed(logs, scores)[0]


@mean_score.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    mean, shares = _weighed(*primals)
    return mean, (shares * ((primals[1] - mean[None]) * tangents[0] + tangents[1])).sum(0)
