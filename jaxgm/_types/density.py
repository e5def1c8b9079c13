"""The Gaussian density: Dodson's equation 1."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.methods import precise_einsum
from jaxgm._runtime.batching import batched, batched_by_shape, batched_scalar
from jaxgm._runtime.sizes import table_entries

_RANKS = (1, 1, 2)
_LEAST_FOR_PRODUCTS = 3  # The least k at which a matrix product is the quicker way.
_MIN_POINTS = 32  # Fewer would starve it.


def log_normal(squared_distance: Any, log_scale: Any, k: Any) -> Any:
    """The log of equation 1, from (x - μ)ᵀ Σ⁻¹ (x - μ) and log √|Σ|, in NumPy or JAX."""
    return -(squared_distance + k * math.log(2 * math.pi)) / 2 - log_scale


def log_density(offset: Array, chol: Array) -> Array:
    """The same at x - μ = `offset`, on lanes."""
    squared_distance = dense.squared_norm(triangular.solve_lower(chol, offset))
    return log_normal(squared_distance, triangular.log_determinant(chol), len(chol))


_one_by_one = batched_scalar(lambda x, mean, chol: log_density(x - mean, chol), _RANKS)
_invert = batched(
    lambda chol: (triangular.invert_lower(chol), triangular.log_determinant(chol)), (2,)
)


def _by_products(points: Array, mean: Array, chol: Array) -> Array:
    """For points [n, ..., k] that all meet the same Gaussians [...], a block at a time."""
    whitener, log_scale = _invert(chol)

    @jax.checkpoint
    def at(x: Array) -> Array:
        z = precise_einsum("...ij,...j->...i", whitener, x - mean)
        return log_normal((z * z).sum(-1), log_scale, x.shape[-1])

    entries = math.prod(jnp.broadcast_shapes(points.shape[1:], mean.shape))
    return lax.map(at, points, batch_size=max(_MIN_POINTS, table_entries("density") // entries))


def _log_prob(x: Array, mean: Array, chol: Array) -> Array:
    k, batch = x.shape[-1], jnp.broadcast_shapes(x.shape[:-1], mean.shape[:-1], chol.shape[:-2])
    shared = [i for i in range(len(batch)) if mean.shape[i] == chol.shape[i] == 1]
    sizes = [batch[i] for i in shared]
    if k < _LEAST_FOR_PRODUCTS or math.prod(sizes) < max(k, _MIN_POINTS) or 0 in batch:
        return _one_by_one(x, mean, chol)
    front = range(len(shared))
    points = lax.collapse(jnp.moveaxis(x, shared, front), 0, len(shared))
    logs = _by_products(points, mean.squeeze(shared), chol.squeeze(shared))
    return jnp.moveaxis(logs.reshape(*sizes, *logs.shape[1:]), front, shared)


log_prob = jax.jit(batched_by_shape(_log_prob, _RANKS))
