"""Matrices of a pair of Gaussians that several formulas share, on lanes."""

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.derivatives import corrected
from jaxgm._types import GAUSSIAN, DiagonalGaussian, Gaussian, SingularGaussian

PAIR = GAUSSIAN, GAUSSIAN


def identity_if_same_covariance(p: Gaussian, q: Gaussian, a: Array) -> Array:
    """Clear the rounding from a matrix that is I for equal covariances, so that d(p, p) = 0."""
    if len(a) == 1:  # x / x has none.
        return a
    return dense.select(dense.equal(p.chol, q.chol), corrected(a, dense.identity(a)), a)


def whiten(p: Gaussian, q: Gaussian) -> tuple[Array, Array]:
    """(μ, L) such that the affine map that takes p to N(0, I) takes q to N(μ, L Lᵀ).

    For two diagonal Gaussians, L is its diagonal.
    """
    if isinstance(p, DiagonalGaussian) and isinstance(q, DiagonalGaussian):
        return (q.mean - p.mean) / p.scale, abs(q.scale / p.scale)
    chol = identity_if_same_covariance(p, q, triangular.solve_lower(p.chol, dense.lower(q.chol)))
    return triangular.solve_lower(p.chol, q.mean - p.mean), chol


def unwhiten(p: Gaussian, mean: Array, chol: Array) -> Gaussian:
    """The q for which `whiten(p, q)` is (`mean`, `chol`)."""
    factor = dense.lower(p.chol)
    return Gaussian._unchecked(p.mean + dense.matvec(factor, mean), dense.matmul(factor, chol))


def affine_map(p: Gaussian, q: Gaussian) -> Array:
    """[[L, μ], [0, 1]], for the (μ, L) of `whiten`."""
    mean, chol = whiten(p, q)
    last_row = jnp.zeros_like(mean, shape=(1, len(mean) + 1, mean.shape[-1])).at[0, -1].set(1)
    return jnp.concatenate([jnp.concatenate([chol, mean[:, None]], 1), last_row])


def sum_factor(a: Array, b: Array) -> Array:
    """The Cholesky factor of a sum of two covariances, from theirs."""
    return triangular.gram_factor(jnp.concatenate([dense.lower(a), dense.lower(b)], 1))


def factors(p: Gaussian, q: Gaussian) -> list[Array]:
    """F with F Fᵀ = Σ, for each. A Cholesky factor has no derivative above its diagonal."""
    return [x.factor if isinstance(x, SingularGaussian) else dense.lower(x.chol) for x in (p, q)]


def cross_factor(of_p: Array, of_q: Array) -> tuple[Array, Array]:
    """Fqᵀ Fp in units that bring it near 1, and those units."""
    sizes = [lax.stop_gradient(abs(f).max((0, 1))) for f in (of_p, of_q)]
    size_p, size_q = (jnp.where(size > 0, size, 1) for size in sizes)
    unit_p, unit_q = of_p / size_p[None, None], of_q / size_q[None, None]
    return dense.matmul(dense.transpose(unit_q), unit_p), size_p * size_q
