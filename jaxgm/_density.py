"""The Gaussian density: Dodson's equation 1."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched, batched_scalar, by_shape

_RANKS = (1, 1, 2)
_LEAST_FOR_PRODUCTS = 3  # The least k at which a matrix product is the quicker way.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**15, 2**24  # Numbers in one product's result.
_MIN_POINTS = 32  # Fewer would starve it.


def log_density(offset: Array, chol: Array) -> Array:
    """Its logarithm at x - μ = `offset`, on lanes."""
    exponent = dense.squared_norm(dense.solve_lower(chol, offset))
    return -(exponent + len(chol) * math.log(2 * math.pi)) / 2 - dense.log_determinant(chol)


_one_by_one = batched_scalar(lambda x, mean, chol: log_density(x - mean, chol), _RANKS)


def _left_inverse(chol: Array) -> Array:
    """Solved by rows, so that W L is near I, which bounds the error in W (x - μ)."""
    unit = jnp.broadcast_to(dense.identity(chol), chol.shape)
    return dense.transpose(dense.solve_transposed(chol, unit))


_invert = batched(_left_inverse, (2,))


def _by_products(points: Array, mean: Array, chol: Array) -> Array:
    """For points [n, ..., k] that all meet the same Gaussians [...], a block at a time."""
    whitener, peak = _invert(chol), _one_by_one(mean, mean, chol)

    @jax.checkpoint
    def at(x: Array) -> Array:
        z = jnp.einsum("...ij,...j->...i", whitener, x - mean, precision=lax.Precision.HIGHEST)
        return peak - (z * z).sum(-1) / 2

    block = _CPU_BLOCK if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK
    entries = math.prod(jnp.broadcast_shapes(points.shape[1:], mean.shape))
    return lax.map(at, points, batch_size=max(_MIN_POINTS, block // entries))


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


log_prob = jax.jit(by_shape(_log_prob, _RANKS))
