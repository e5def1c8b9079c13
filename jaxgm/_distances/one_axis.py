"""The twist behind `arc`, in closed form, from the geodesic of a pair with one axis.

Take the frame where p is N(0, I) and q is N(μ, diag(b²)), with x = log b. Each true axis rides on
that geodesic as a *passenger*, too light to bend it. Its coupling to the geodesic is of first order
in μᵢ, and the twist between two passengers is of second. docs/mathematics.md has the formulas.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense, loops
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.derivatives import corrected, differentiated_as
from jaxgm._linalg.scalars import epsilon, log, phi_functions
from jaxgm._linalg.spectral import simple_spectrum


def weights(scales: Array, growths: Array, last: int = 1) -> list[Array]:
    """`phi_functions` of 2xᵢ + λₗ, for the eigenvalues λ = log `growths` of Eriksen's A.

    Those are in an order whose reverse is -λ.
    """
    power = (scales * scales)[:, None] * growths[None]
    return phi_functions(2 * log(scales)[:, None] + log(growths)[None], power, last)


def between(scales: Array, growths: Array, ahead: Array, behind: Array, radius: float) -> Array:
    """The skew part of Σₗ aheadᵢₗ behindⱼₗ exp[0, λₗ + 2xᵢ, 2xᵢ + 2xⱼ], a divided difference.

    Where 2xᵢ + 2xⱼ is within `radius` of zero, it is a series.
    """
    power, rising = weights(scales, growths)
    total = 2 * (log(scales)[:, None] + log(scales)[None])
    total += dense.identity(scales)  # The diagonal is dropped, so it need not ask for the series.
    near = abs(total) < radius

    def paired(weight: Array, right: Array) -> Array:
        return dense.inner_products(ahead * weight, right)

    def with_series(apart: Array) -> Array:
        a, b, c = (paired(phi, behind) for phi in weights(scales, growths, 4)[2:])
        return jnp.where(near, a + total * (b + total * c), apart)

    apart = paired(power, behind * rising[:, ::-1]) - paired(rising, behind)
    apart /= jnp.where(near, 1, total)
    return dense.skew_part(loops.cond(near.any(), with_series, lambda same: same, apart))


def diagonal_twist(mean: Array, scales: Array) -> Array:
    """Ω in that frame. The small pair is the Gauss rule with one node."""
    moves = dense.squared_norm(mean) > epsilon(mean)  # Ω changes d² by about ‖μ‖⁴.
    x = log(scales)
    masses = dense.select(moves, mean * mean, 1.0) / phi_functions(2 * x, scales * scales)[1]
    node = dense.dot(masses, x) / dense.add_up(masses)
    b = jnp.exp(node)
    offset = dense.add_up(masses) * phi_functions(2 * node, b * b)[1]  # q is N(√offset, b²).

    # Its geodesic has the rates 2θ, 0 and -2θ, and 1 / deviation = α e^θt + β e^-θt.
    excess = (offset / 2 + (b - 1) ** 2) / (2 * b)  # cosh θ - 1.
    sinh = jnp.sqrt(excess * (excess + 2))
    lead, product = (1 + excess - 1 / b) / sinh, offset / (8 * (b * sinh) ** 2)  # β - α, and αβ.
    more = (1 + jnp.where(lead > 0, lead, -lead)) / 2
    alpha, beta = dense.select(lead > 0, (product / more, more), (more, product / more))
    growth = (1 + excess + sinh) ** 2
    growths = jnp.stack([growth, jnp.ones_like(growth), 1 / growth])

    # The couplings, by Cramer's rule, in a form that does not cancel.
    up, level, down = dense.transpose(weights(scales, growths)[1])
    alpha, beta, sigma = alpha[None], beta[None], jnp.sqrt(2 * product)[None]
    determinant = up * down * sigma**2 + level * (up * alpha**2 + down * beta**2)
    ahead = (
        sigma * (down * beta + level * alpha),
        down * beta**2 - up * alpha**2,
        sigma * (up * alpha + level * beta),
    )
    coupled = jnp.stack(ahead, 1) * (dense.select(moves, mean, 0.0) / determinant)[:, None]
    return between(scales, growths, coupled, coupled[:, ::-1], epsilon(x) ** 0.25)


def _in_axes(axes: Array, mean: Array, scales: Array) -> Array:
    """Ω for a whitened pair, whose covariance has these axes."""
    twist = diagonal_twist(dense.matvec(dense.transpose(axes), mean), scales)
    return dense.skew_part(dense.congruence(axes, twist))


def _value(mean: Array, chol: Array) -> Array:
    axes, scales, _ = svd(chol)
    return _in_axes(axes, mean, scales)


def _differentiable(mean: Array, chol: Array) -> Array:
    """Ω is smooth where scales repeat, but their axes are not.

    So the derivatives are taken with the scales spread a little apart, and again twice as far, and
    are extrapolated back.
    """
    (axes, scales, _), places = svd(chol), jnp.arange(len(mean))[:, None]
    a, b = scales[:, None], scales[None]
    ranks = ((a > b) | ((a == b) & (places[:, None] > places[None]))).sum(1, dtype=scales.dtype)
    turned = dense.matmul(dense.transpose(axes), chol)
    along = dense.matvec(dense.transpose(axes), mean)
    unit = jnp.broadcast_to(dense.identity(chol), chol.shape)

    def spread(step: Array) -> Array:
        stretch = jnp.exp(step * ranks)
        factor = stretch[:, None] * turned
        cov = dense.matmul(factor, dense.transpose(factor))
        variances, moving_axes = simple_spectrum(cov, (stretch * scales) ** 2, unit)
        return _in_axes(moving_axes, along, jnp.sqrt(variances))

    step = epsilon(mean) ** 0.25 / len(mean)
    once, twice = jax.vmap(spread)(jnp.array([step, 2 * step], mean.dtype))
    return corrected(dense.congruence(axes, 2 * once - twice), _in_axes(axes, mean, scales))


# Ω for a whitened pair (μ, L).
twist = differentiated_as(_differentiable, _value)
