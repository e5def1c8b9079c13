"""The Fisher metric: ds² = dμᵀ Σ⁻¹ dμ + ½ tr((Σ⁻¹ dΣ)²)."""

from jax import Array

from jaxgm._distances.formula import formula
from jaxgm._linalg import dense, triangular
from jaxgm._linalg.scalars import root_unless
from jaxgm._types import Gaussian, Tangent


def whiten_velocity(p: Gaussian, v: Tangent) -> Tangent:
    """(L⁻¹ dμ, L⁻¹ dΣ L⁻ᵀ): a velocity at p, in the frame where p is N(0, I). On lanes."""
    cov = triangular.solve_lower(p.chol, dense.transpose(triangular.solve_lower(p.chol, v.cov)))
    return Tangent._unchecked(triangular.solve_lower(p.chol, v.mean), dense.symmetric_part(cov))


def turned(by: Array, velocity: Tangent) -> Tangent:
    """After the linear map `by`."""
    cov = dense.symmetric_part(dense.congruence(by, velocity.cov))
    return Tangent._unchecked(dense.matvec(by, velocity.mean), cov)


def unwhiten_velocity(p: Gaussian, v: Tangent) -> Tangent:
    return turned(dense.lower(p.chol), v)


def whitened_inner(u: Tangent, v: Tangent) -> Array:
    """The metric at N(0, I), on lanes."""
    return dense.dot(u.mean, v.mean) + dense.dot(u.cov, v.cov) / 2


@formula()
def inner(p: Gaussian, u: Tangent, v: Tangent) -> Array:
    """The Fisher inner product at `p`: u_μᵀ Σ⁻¹ v_μ + ½ tr(Σ⁻¹ u_Σ Σ⁻¹ v_Σ)."""
    return whitened_inner(whiten_velocity(p, u), whiten_velocity(p, v))


@formula()
def norm(p: Gaussian, v: Tangent, squared: bool = False) -> Array:
    """The Fisher length of `v` at `p`, which is the length of the geodesic to exp(p, v)."""
    whitened = whiten_velocity(p, v)
    return root_unless(squared, whitened_inner(whitened, whitened))
