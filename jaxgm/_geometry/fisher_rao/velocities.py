"""The velocities of a geodesic that has been found, differentiable without unrolling the solver."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.lift import end_velocities, length_slope, length_term, lift
from jaxgm._distances.pair import whiten
from jaxgm._linalg import dense, long_row, triangular
from jaxgm._linalg.decompose import singular_value_error, svd
from jaxgm._linalg.derivatives import (
    Operator,
    corrected,
    differentiated_as,
    implicit,
    with_derivative_of,
)
from jaxgm._linalg.scalars import epsilon, nan_unless
from jaxgm._linalg.spectral import is_accurate, singular_map
from jaxgm._types import Gaussian, Tangent
from .frame import Pair
from .model import quadratic_model
from .newton import Point

# Powers of eps. The solve aims to shrink its squared residual by the first, and needs the second.
_AIM, _NEED = 1.6, 0.8


class Geodesic(NamedTuple):
    """The shortest lift's K, and the velocity at each end towards the other, whitened there."""

    lifted: Array
    at_p: Tangent
    at_q: Tangent


def _symmetric(v: Array, b: Array) -> Tangent:
    return Tangent._unchecked(v, dense.symmetric_part(b))


def _across(pair: Pair, along: Array, b: Array) -> Array:
    """The mean's velocity v at p, from B and from `along` = μ·v.

    Σ⁻¹Σ' + vμᵀ is B all along a geodesic. So Σ(B - vμᵀ) is symmetric at q, which fixes v.
    """
    mean, variances = pair.mean, pair.scales**2
    pulled, size = mean / variances, dense.squared_norm(mean / pair.scales)
    rest = (dense.matvec(b, pulled) - dense.matvec(b, mean) / variances) / size[None]
    return rest + pulled * ((along - dense.dot(mean, rest)) / size)[None]


def at_ends(pair: Pair, shortest: Point) -> Geodesic:
    """In the diagonal frame, with p's axes turned back."""
    lifted, mean, scales = shortest.lifted, pair.mean, pair.scales
    u, kappa, v = long_row.svd(lifted, shortest.basis)
    slope, turned = length_slope(kappa), dense.matvec(pair.mirror, mean)
    gradient = dense.matmul(u * slope[None], dense.transpose(v))  # Of the squared length, in K.

    def b_at(u: Array, v: Array, lifted: Array, inverse: Array) -> Array:
        """B, as in `end_velocities`. For far means, Uκ takes the place of KV, which cancels."""
        far = pair.far[None, None]
        rest = dense.transpose(dense.matmul(jnp.where(far, 0, lifted) - inverse, v))
        rest += jnp.where(far, kappa[:, None] * dense.transpose(u), 0)
        return dense.symmetric_part(dense.matmul(u * slope[None], rest)) / 2

    b_p = dense.congruence(dense.transpose(pair.mirror), b_at(u, v, lifted, pair.inverse))
    b_q = b_at(v, u, dense.transpose(lifted), dense.transpose(pair.chol))
    v_p = dense.matvec(gradient, mean / scales) / 4
    v_q = -dense.matvec(dense.transpose(gradient), turned) / 4
    along, v_p = turned[0] * v_p[0], dense.matvec(dense.transpose(pair.mirror), v_p)

    # Across μ, those two err by a rounding of ‖μ‖. `_across` loses more only if b varies widely.
    better = pair.far & (pair.reach > (scales.max(0) / scales.min(0)) ** 2)
    a = _across(pair, along, b_p)
    v_p, v_q = dense.select(better, (a, -scales * a), (v_p, v_q))
    lifted = dense.matmul(dense.transpose(pair.mirror), lifted)
    return Geodesic(lifted, _symmetric(v_p, b_p), _symmetric(v_q, b_q))


def _with_moving_twist(found: Geodesic, p: Gaussian, q: Gaussian) -> list[Tangent]:
    """With a twist that follows the pair so that the length's gradient stays zero."""
    mean, chol = whiten(p, q)
    (shortest, *values), fixed_chol = lax.stop_gradient((found, chol))
    factors = svd(shortest)

    def lifted(twist: Array) -> Array:
        return corrected(lift(mean, chol, dense.skew_part(twist)), shortest)

    def gradient(twist: Array) -> Array:
        in_lifted = singular_map(length_slope, lifted(twist), factors)
        return dense.skew_part(triangular.solve_transposed(chol, dense.transpose(in_lifted))) / 2

    def invert_hessian(_: Operator, rhs: Array) -> Array:
        inverse_times_v = triangular.solve_transposed(fixed_chol, factors.v)
        axes, every_lane = dense.transpose(factors.u), jnp.ones(rhs.shape[-1], bool)
        model = quadratic_model(factors, length_slope(factors.s), inverse_times_v, axes, every_lane)
        # A change in the twist is -2 U W Uᵀ, so its Hessian is a quarter of the model's.
        rhs = 4 * dense.skew_part(dense.congruence(dense.transpose(factors.u), rhs))
        radius = jnp.full_like(rhs[0, 0], jnp.inf)
        result = model.minimise(rhs, lambda size: epsilon(rhs) ** _AIM * size, radius)
        solved = result.size <= epsilon(rhs) ** _NEED * result.initial_size
        return dense.congruence(factors.u, jnp.where(solved[None, None], result.x, jnp.nan))

    twist = implicit(
        gradient,
        2 * dense.skew_part(dense.matmul(fixed_chol, dense.transpose(shortest))),
        lambda hessian, rhs: lax.custom_linear_solve(hessian, rhs, invert_hessian, symmetric=True),
    )
    ends = [_symmetric(*end) for end in end_velocities(mean, chol, lifted(twist), factors)]
    error = dense.dot(length_slope(factors.s), singular_value_error(shortest, factors))
    ok = is_accurate(dense.add_up(length_term(factors.s)), error)  # This K has no turned axes.

    def follow(x: Array, value: Array) -> Array:
        return with_derivative_of(nan_unless(lax.expand_dims(ok, range(x.ndim - 1)), x), value)

    return jax.tree.map(follow, ends, values)


# The two velocities of a `Geodesic`, as functions of its pair.
velocities = differentiated_as(_with_moving_twist, lambda found, p, q: [found.at_p, found.at_q])
