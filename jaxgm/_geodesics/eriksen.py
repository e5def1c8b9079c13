"""The Fisher metric, and Eriksen's geodesic as a matrix exponential (equations 7 and 8)."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._distances.pair import leaves
from jaxgm._gaussian import Gaussian
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched, batched_scalar
from jaxgm._linalg.scalars import epsilon, error_limit, nan_unless, root_unless
from jaxgm._linalg.spectral import expm
from jaxgm._tangent import Tangent


def whiten_velocity(chol: Array, mean_rate: Array, cov_rate: Array) -> tuple[Array, Array]:
    """(v, B): the velocity in the frame where its base point is N(0, I)."""
    half = dense.transpose(dense.solve_lower(chol, cov_rate))
    return dense.solve_lower(chol, mean_rate), dense.symmetric_part(dense.solve_lower(chol, half))


def colour_velocity(chol: Array, v: Array, b: Array) -> tuple[Array, Array]:
    """The inverse of `whiten_velocity`."""
    chol = dense.lower(chol)
    return dense.matvec(chol, v), dense.symmetric_part(dense.congruence(chol, b))


def metric(u: tuple[Array, Array], w: tuple[Array, Array]) -> Array:
    """The Fisher inner product of two whitened velocities."""
    return dense.dot(u[0], w[0]) + dense.dot(u[1], w[1]) / 2


def _generator(v: Array, b: Array) -> Array:
    """Equation 7."""
    column, row, zero = v[:, None], v[None], jnp.zeros_like(b)
    blocks = [[-b, column, zero], [row, zero[:1, :1], -row], [zero, -column, b]]
    return jnp.concatenate([jnp.concatenate(line, 1) for line in blocks])


def whitened_exp(v: Array, b: Array) -> tuple[Array, Array]:
    """Where the geodesic from N(0, I) with velocity (v, B) is at time 1: (μ, L), on lanes.

    By equation 8 the top k + 1 rows of exp(A / 2) have Gram matrix [[Δ, δ], [δᵀ, 1 + δᵀΔ⁻¹δ]].
    Orthogonalising them, the first k in reverse order, gives L⁻¹ and L⁻¹μ without forming Δ.
    """
    k = len(v)
    half = expm(_generator(v, b) / 2)
    rows = jnp.concatenate([half[:k][::-1], half[k : k + 1]])
    factor = dense.gram_factor(rows)
    inverse = dense.transpose(factor[:k, :k])[::-1, ::-1]
    chol = dense.invert_lower(inverse)
    mean = dense.solve_lower(inverse, factor[k, :k][::-1])
    # Rounding shows in a pivot that is tiny beside its row, and in the last pivot, which is 1.
    pivots = dense.diagonal(factor)
    lost = epsilon(v) * abs(rows).max(1) / pivots
    ok = dense.every(lost <= error_limit(v)) & (abs(pivots[k] - 1) <= error_limit(v))
    ok &= dense.every(jnp.isfinite(chol))
    return nan_unless(ok[None], mean), nan_unless(ok[None, None], chol)


def travel(mean: Array, chol: Array, v: Array, b: Array) -> tuple[Array, Array]:
    """`whitened_exp` from N(mean, chol cholᵀ), in the original frame."""
    chol = dense.lower(chol)
    offset, factor = whitened_exp(v, b)
    return mean + dense.matvec(chol, offset), dense.matmul(chol, factor)


_eriksen_matrix = batched(_generator, (1, 2))
_exp = batched(lambda m, chol, *v: travel(m, chol, *whiten_velocity(chol, *v)), (1, 2, 1, 2))
_inner = batched_scalar(
    lambda chol, *w: metric(whiten_velocity(chol, *w[:2]), whiten_velocity(chol, *w[2:])),
    (2, 1, 2, 1, 2),
)
_squared_norm = batched_scalar(lambda *lanes: metric(*[whiten_velocity(*lanes)] * 2), (2, 1, 2))


@jax.jit
def eriksen_matrix(v: Tangent) -> Array:
    """A = [[-B, v, 0], [vᵀ, 0, -vᵀ], [0, -v, B]] for the velocity (v, B) at N(0, I): equation 7.

    The shape is [..., 2k + 1, 2k + 1]. The top rows of exp(tA) begin with Σ(t)⁻¹ and Σ(t)⁻¹μ(t).
    """
    return _eriksen_matrix(*leaves(v=v))


@jax.jit
def exp(p: Gaussian, v: Tangent) -> Gaussian:
    """The Gaussian reached at time 1 by the geodesic that leaves `p` with velocity `v`.

    The result is NaN if the geodesic is too long for the precision.

    >>> q = gm.exp(gm.Gaussian([0], [[1]]), gm.Tangent([0], [[1]]))
    >>> round(float(q.cov[0, 0]), 5)
    2.71828
    """
    return Gaussian._unchecked(*_exp(*leaves(p=p, v=v)))


@jax.jit
def inner(p: Gaussian, u: Tangent, v: Tangent) -> Array:
    """The Fisher inner product at `p`: u_μᵀ Σ⁻¹ v_μ + ½ tr(Σ⁻¹ u_Σ Σ⁻¹ v_Σ)."""
    return _inner(*leaves(p=p, u=u, v=v)[1:])


@partial(jax.jit, static_argnames="squared")
def norm(p: Gaussian, v: Tangent, squared: bool = False) -> Array:
    """The Fisher length of `v` at `p`, which is the length of the geodesic to exp(p, v)."""
    return root_unless(squared, _squared_norm(*leaves(p=p, v=v)[1:]))
