"""Eriksen's lift, which turns the distance into a minimisation over one skew-symmetric matrix.

With p at N(0, I) and q = N(μ, L Lᵀ), every skew-symmetric *twist* Ω gives a curve from p to q. It
is the image of a geodesic in a symmetric space, whose squared length is 2 Σ arccosh² κ over the
singular values κ of

    K = ((I + ½ μμᵀ - Ω) L⁻ᵀ + L) / 2.

The shortest of these curves is the Fisher-Rao geodesic. The lift is Eriksen's (1987) and
Kobayashi's (2023), and the k x k form is in Bertrand's notes (2026). See docs/mathematics.md.
"""

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.decompose import SVD
from jaxgm._linalg.scalars import arccosh_ratio, epsilon
from jaxgm._linalg.spectral import singular_map


def lift(mean: Array, chol: Array, twist: Array | float = 0.0, lag: Array | float = 0.0) -> Array:
    """K, on lanes, for Ωᵢⱼ = twistᵢⱼ + ½ μᵢ μⱼ lagᵢⱼ. `chol` may be a diagonal, [k].

    Only then may there be a `lag`, which is how the solver's `starts` guess at Ω. μμᵀ is kept
    apart: added to I first, it would round I away for a far pair.
    """
    shear = jnp.broadcast_to(dense.identity(mean) - twist, (len(mean), *mean.shape))
    rows = jnp.concatenate([dense.transpose(shear), mean[:, None]], 1)
    if chol.ndim == 2:
        solved, chol = rows / chol[:, None], dense.from_diagonal(chol)
    else:
        solved = triangular.solve_lower(chol, rows)
    of_mean = dense.outer(mean, solved[:, -1]) * (1 - lag) / 2  # ½ μ (L⁻¹μ)ᵀ, less the lag.
    return (dense.transpose(solved[:, :-1]) + of_mean + chol) / 2


def length_slope(kappa: Array) -> Array:
    """The derivative of 2 arccosh² κ."""
    return 4 * arccosh_ratio(kappa)


def length_curvature(kappa: Array, slope: Array) -> Array:
    """The derivative of `length_slope`, from its value, or near κ = 1 from its series."""
    t = (kappa - 1) * (kappa + 1)
    near = t < epsilon(t) ** (1 / 3)
    return jnp.where(near, kappa * (1.2 * t - 4 / 3), (4 - slope * kappa) / jnp.where(near, 1, t))


def length_term(kappa: Array) -> Array:
    """2 arccosh² κ, in a form that is smooth through κ = 1."""
    return (kappa - 1) * (kappa + 1) * length_slope(kappa) ** 2 / 8


def squared_length(mean: Array, chol: Array, lifted: Array, kappa: Array, slope: Array) -> Array:
    """2 Σ arccosh² κ, to full accuracy for close Gaussians too. `slope` is `length_slope(kappa)`.

    Near 1, κ has rounded a short distance away. But Σ (κ² - 1) = ‖K - L‖² + ½ ‖μ‖², where nothing
    is lost, so κ only needs to weight the terms.
    """
    weights = jnp.maximum((kappa - 1) * (kappa + 1), epsilon(kappa) ** 2)
    total = dense.squared_norm(lifted - chol) + dense.squared_norm(mean) / 2
    return total * (dense.dot(weights, slope * slope) / (8 * dense.add_up(weights)))


def end_velocities(
    mean: Array, chol: Array, lifted: Array, factors: SVD
) -> list[tuple[Array, Array]]:
    """The blocks (v, B + W) of the curve's generator at p, and at q for the way back.

    (v, B) is the velocity in the frame where that end is N(0, I). W is skew-symmetric: it is the
    corner block of the generator, and zero for a geodesic.
    """
    gradient = singular_map(length_slope, lifted, factors)  # Of the squared length, in K.
    back = dense.transpose(lifted) - triangular.invert_lower(chol)
    at_p = gradient, triangular.solve_lower(chol, mean), back
    at_q = dense.transpose(gradient), -mean, lifted - chol
    return [(dense.matvec(g, v) / 4, dense.matmul(g, m) / 2) for g, v, m in (at_p, at_q)]
