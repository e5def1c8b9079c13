"""The velocities of a geodesic that has been found, differentiable without unrolling the solver."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.lift import end_velocities, length_slope, lift
from jaxgm._distances.pair import Pair
from jaxgm._geodesics.model import quadratic_model
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import SVD, svd
from jaxgm._linalg.scalars import differentiated_as, epsilon, pinned
from jaxgm._linalg.spectral import singular_map


def _at_ends(mean: Array, chol: Array, lifted: Array, factors: SVD) -> tuple[Array, ...]:
    v_p, b_p, v_q, b_q = end_velocities(mean, chol, lifted, factors)
    return v_p, dense.symmetric_part(b_p), v_q, dense.symmetric_part(b_q)


def _moving(mean: Array, chol: Array, solved: Array) -> tuple[Array, ...]:
    """`_at_ends`, with a twist that moves so that the length stays stationary in it.

    The implicit function theorem turns that into derivatives.
    """
    solved, fixed_chol = lax.stop_gradient((solved, chol))
    factors = svd(solved)

    def lifted(twist: Array) -> Array:
        return pinned(lift(mean, chol, dense.skew_part(twist)), solved)

    def gradient(twist: Array) -> Array:
        pull = singular_map(length_slope, lifted(twist), factors)
        return dense.skew_part(dense.solve_transposed(chol, dense.transpose(pull))) / 2

    def invert_hessian(_: Callable[[Array], Array], rhs: Array) -> Array:
        inverse_times_v = dense.solve_transposed(fixed_chol, factors.v)
        model = quadratic_model(factors, length_slope(factors.s), inverse_times_v)
        # A change in the twist is -2 U W Uᵀ, so its Hessian is a quarter of the model's.
        rhs = 4 * dense.skew_part(dense.congruence(dense.transpose(factors.u), rhs))
        radius = jnp.full_like(rhs[0, 0], jnp.inf)
        result = model.minimise(rhs, radius > 0, lambda size: epsilon(rhs) ** 1.6 * size, radius)
        settled = result.size <= epsilon(rhs) ** 0.8 * result.initial_size
        return dense.congruence(factors.u, jnp.where(settled[None, None], result.x, jnp.nan))

    twist = lax.custom_root(
        gradient,
        2 * dense.skew_part(dense.matmul(fixed_chol, dense.transpose(solved))),
        lambda _, twist: twist,
        lambda hessian, rhs: lax.custom_linear_solve(hessian, rhs, invert_hessian, symmetric=True),
    )
    return _at_ends(mean, chol, lifted(twist), factors)


_velocities = differentiated_as(
    _moving, lambda mean, chol, solved: _at_ends(mean, chol, solved, svd(solved))
)


def velocities(pair: Pair, solved: Array) -> tuple[Array, Array, Array, Array]:
    """The whitened velocity (v, B) at p towards q, then at q towards p, from the shortest lift."""
    return _velocities(*pair.whitened(), solved)
