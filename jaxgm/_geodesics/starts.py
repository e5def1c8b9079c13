"""Closed-form guesses at the shortest lift.

They live in the frame where p is N(0, I) and q has the covariance diag(b²). Each gives every axis a
*timing*, which says how late the mean moves along it, and has the twist
Ω_ij = ½ μᵢ μⱼ (timingᵢ - timingⱼ).
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.lift import length_term
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import SVD, lapack_svd, svd


def diagonal_frame(mean: Array, chol: Array) -> tuple[Array, SVD]:
    """The whitened mean in that frame, and the decomposition of L, whose singular values are b."""
    frame = svd(chol)
    return dense.matvec(dense.transpose(frame.u), mean), frame


def _smooth_timing(mean: Array, scales: Array) -> Array:
    """Late where the variance grows.

    ⅔ (b - 1) / (b + 1) is right to first order in log b for a small μ. The damping, which is
    fitted, straightens the path as μ grows.
    """
    root = jnp.sqrt(1 + dense.add_up(mean * mean / (1 + scales * scales)) / 14)
    return (scales - 1) / (scales + 1) / (1.5 * root * jnp.sqrt(root))[None]


def start(index: Array, mean: Array, scales: Array) -> Array:
    """K for the guess `index` of each lane, from 0 to k.

    Guess 0 is the smooth one, and suits ordinary pairs. Each other cuts the axes in two at one of
    the scales: the mean moves first along those up to the cut, then along those above it. The cut
    at the largest scale is the chord.
    """
    chosen = jnp.arange(1, len(mean) + 1)[:, None] == index[None]
    late = (scales > dense.add_up(jnp.where(chosen, scales, 0))[None]).astype(mean.dtype)
    timing = jnp.where(index[None] == 0, _smooth_timing(mean, scales), late)
    shear = dense.outer(mean, mean) * (1 - (timing[:, None] - timing[None])) / 2
    unit = dense.identity(shear)
    return ((unit + shear) / scales[None] + unit * scales[None]) / 2


def start_lengths(mean: Array, scales: Array) -> Array:
    """The length of each guess, [k + 1, lanes]. It is infinite for one that overflows."""

    def length(index: Array) -> Array:
        kappa = lapack_svd(start(index[None], mean, scales)).s
        return jnp.sqrt(dense.add_up(length_term(jnp.maximum(kappa, 1))))

    lengths = lax.map(length, jnp.arange(len(mean) + 1))
    return jnp.where(jnp.isnan(lengths), jnp.inf, lengths)
