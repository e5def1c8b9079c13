"""Eriksen's geodesic as a matrix exponential: Dodson's equations 7 and 8, which solve 5 and 6."""

import jax.numpy as jnp
from jax import Array

from jaxgm._distances.formula import formula, unbatched
from jaxgm._distances.pair import unwhiten
from jaxgm._linalg import dense, triangular
from jaxgm._linalg.scalars import epsilon, error_limit, nan_unless
from jaxgm._linalg.spectral import expm
from jaxgm._types import Gaussian, Tangent
from .metric import whiten_velocity


@formula(scalar=False)
def eriksen_matrix(v: Tangent) -> Array:
    """A = [[-B, v, 0], [vᵀ, 0, -vᵀ], [0, -v, B]] for the velocity (v, B) at N(0, I): equation 7.

    v is dμ/dt and B is dΣ/dt, so Dodson's -B is the velocity of Σ⁻¹. The shape is
    [..., 2k + 1, 2k + 1]. The top rows of exp(tA) begin with Σ(t)⁻¹ and Σ(t)⁻¹μ(t).
    """
    b, column, row, zero = v.cov, v.mean[:, None], v.mean[None], jnp.zeros_like(v.cov)
    blocks = [[-b, column, zero], [row, zero[:1, :1], -row], [zero, -column, b]]
    return jnp.concatenate([jnp.concatenate(line, 1) for line in blocks])


def whitened_exp(v: Tangent) -> tuple[Array, Array]:
    """Equation 8: the (μ, L) that the geodesic from N(0, I) reaches. For a time t, pass t v.

    exp(A) begins with [[Δ, δ], [δᵀ, 1 + δᵀΔ⁻¹δ]], where Δ = Σ⁻¹ and δ = Σ⁻¹μ. A is symmetric, so
    that block is R Rᵀ for the top k + 1 rows R of exp(A / 2). Δ = L⁻ᵀ L⁻¹ is upper times lower
    triangular, and reversing the order of the variables makes it a Cholesky product. So the factor
    of R Rᵀ, in that order, is [[L⁻ᵀ, 0], [(L⁻¹μ)ᵀ, 1]], and Δ is never formed.
    """
    k, half = len(v.mean), expm(unbatched(eriksen_matrix)(v) / 2)
    rows = jnp.concatenate([half[:k][::-1], half[k : k + 1]])
    factor = triangular.gram_factor(rows)
    chol = dense.flipped(triangular.invert_lower(factor[:k, :k]))
    mean = triangular.solve_lower(dense.flipped(factor[:k, :k]), factor[k, :k][::-1])  # L (L⁻¹μ).
    # Rounding shows in a pivot that is tiny beside its row, and in the last pivot, which is 1.
    pivots, limit = dense.diagonal(factor), error_limit(half)
    ok = dense.every(epsilon(half) * abs(rows).max(1) / pivots <= limit)
    ok &= (abs(pivots[k] - 1) <= limit) & dense.every(jnp.isfinite(chol))
    return nan_unless(ok[None], mean), nan_unless(ok[None, None], chol)


def travel(p: Gaussian, v: Tangent) -> Gaussian:
    """`exp` of a velocity that is given in the frame where p is N(0, I), on lanes."""
    return unwhiten(p, *whitened_exp(v))


@formula(scalar=False)
def exp(p: Gaussian, v: Tangent) -> Gaussian:
    """The Gaussian reached at time 1 by the geodesic that leaves `p` with velocity `v`.

    The result is NaN if the geodesic is too long for the precision.

    >>> q = gm.exp(gm.Gaussian([0], [[1]]), gm.Tangent([0], [[1]]))
    >>> round(float(q.cov[0, 0]), 5)
    2.71828
    """
    return travel(p, whiten_velocity(p, v))
