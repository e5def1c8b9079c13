"""Eriksen's lift, which turns the distance into a minimisation over one skew-symmetric matrix.

With p at N(0, I) and q = N(μ, L Lᵀ), every skew-symmetric *twist* Ω gives a curve from p to q. It
is the image of a geodesic in a symmetric space, whose squared length is 2 Σ arccosh² κ over the
singular values κ of

    K = ((I + ½ μμᵀ - Ω) L⁻ᵀ + L) / 2.

The shortest of these curves is the Fisher-Rao geodesic. The lift is Eriksen's (1987) and
Kobayashi's (2023), and the k x k form is in Bertrand's notes (2026). See docs/mathematics.md.
"""

import math

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense
from jaxgm._linalg.decompose import SVD
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.scalars import epsilon, log
from jaxgm._linalg.spectral import singular_map

# Below this κ² - 1, arccosh κ / √(κ² - 1) is summed as a series, which keeps its derivatives right.
_SERIES_RADIUS = 1 / 64


def lift(mean: Array, chol: Array, twist: Array | float = 0.0) -> Array:
    """K, on lanes. μμᵀ is kept apart: added to I first, it would round I away for a far pair."""
    shear = jnp.broadcast_to(dense.identity(chol) - twist, chol.shape)
    solved = dense.solve_lower(chol, jnp.concatenate([dense.transpose(shear), mean[:, None]], 1))
    return (dense.transpose(solved[:, :-1]) + dense.outer(mean, solved[:, -1]) / 2 + chol) / 2


def length_slope(kappa: Array) -> Array:
    """The derivative of 2 arccosh² κ, which is 4 arccosh κ / √(κ² - 1), smooth through κ = 1."""
    t = (kappa - 1) * (kappa + 1)
    near = t < _SERIES_RADIUS
    small, series = jnp.where(near, t, 0), jnp.zeros_like(t)
    for n in reversed(range(math.ceil(math.log(epsilon(t), _SERIES_RADIUS)) + 1)):
        series = series * small + math.comb(2 * n, n) / (-4) ** n / (2 * n + 1)
    sinh = jnp.sqrt(jnp.where(near, 1, t))
    return stored(4 * jnp.where(near, series, log(kappa + sinh) / sinh))


def length_bend(kappa: Array, slope: Array) -> Array:
    """The derivative of `length_slope`, from its value: cheaper than differentiating the series."""
    t = (kappa - 1) * (kappa + 1)
    near = t < epsilon(t) ** (1 / 3)
    return jnp.where(near, kappa * (1.2 * t - 4 / 3), (4 - slope * kappa) / jnp.where(near, 1, t))


def length_term(kappa: Array) -> Array:
    """2 arccosh² κ."""
    return (kappa - 1) * (kappa + 1) * length_slope(kappa) ** 2 / 8


def squared_length(mean: Array, chol: Array, lifted: Array, kappa: Array, slope: Array) -> Array:
    """2 Σ arccosh² κ, to full accuracy for close Gaussians too. `slope` is `length_slope(kappa)`.

    Near 1, κ has rounded a short distance away. But Σ (κ² - 1) = ‖K - L‖² + ½ ‖μ‖², where nothing
    is lost, so κ only needs to weight the terms.
    """
    weights = jnp.maximum((kappa - 1) * (kappa + 1), epsilon(kappa) ** 2)
    total = dense.squared_norm(lifted - chol) + dense.squared_norm(mean) / 2
    return total * (dense.dot(weights, slope * slope) / (8 * dense.add_up(weights)))


def end_velocities(mean: Array, chol: Array, lifted: Array, factors: SVD) -> tuple[Array, ...]:
    """The blocks (v, B + W) of the curve's generator at p, and at q for the way back.

    (v, B) is the velocity in the frame where that end is N(0, I). W is skew-symmetric: it is the
    corner block of the generator, and zero for a geodesic.
    """
    pull = singular_map(length_slope, lifted, factors)
    inverse = dense.invert_lower(chol)
    back = dense.transpose(pull)
    return (
        dense.matvec(pull, dense.solve_lower(chol, mean)) / 4,
        dense.matmul(pull, dense.transpose(lifted) - inverse) / 2,
        dense.matvec(back, -mean) / 4,
        dense.matmul(back, lifted - chol) / 2,
    )
