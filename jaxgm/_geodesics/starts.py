"""The search for the shortest geodesic: which descents to run, and which one wins.

It works in the frame where p is N(0, I) and q has the covariance diag(b²). docs/mathematics.md says
what is proved about it and what is only tested.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.pair import Pair
from jaxgm._geodesics.newton import descend
from jaxgm._geodesics.solution import Status
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import singular_value_error, svd
from jaxgm._linalg.scalars import epsilon
from jaxgm._linalg.spectral import is_accurate

# Pairs with several geodesics have been seen only well past all three of these.
_RIVALS_DISTANCE, _RIVALS_SCALE_RATIO, _RIVALS_OFFSET = 10.0, 30.0, 10.0
# A start that leads to the shortest geodesic has been seen only well within this of its length.
_START_MARGIN = 2.0


class Found(NamedTuple):
    """The shortest lift. `value`, its squared length, and `lifted` are NaN unless it converged."""

    value: Array
    lifted: Array
    status: Array
    steps: Array
    residual: Array


def _first_timing(mean: Array, scales: Array) -> Array:
    """How late the mean moves along each axis: late where the variance grows.

    ⅔ (b - 1) / (b + 1) is right to first order in log b for a small μ. The damping, which is
    fitted, straightens the path as μ grows.
    """
    damping = 1 + dense.add_up(mean * mean / (1 + scales * scales)) / 14
    root = jnp.sqrt(damping)
    return (scales - 1) / (scales + 1) / (1.5 * root * jnp.sqrt(root))[None]


def _timed_lift(mean: Array, scales: Array, timing: Array) -> Array:
    """K for the twist Ω_ij = ½ μᵢ μⱼ (timingᵢ - timingⱼ)."""
    shear = dense.outer(mean, mean) * (1 - timing[:, None] + timing[None]) / 2
    unit = dense.identity(shear)
    return ((unit + shear) / scales[None] + unit * scales[None]) / 2


def shortest_lift(pair: Pair, thorough: Array, *, polish: bool) -> tuple[Found, Array]:
    """The shortest lift, and the lanes that need a `thorough` search to be sure of it.

    The value is accurate to rounding. With `polish` so is the minimiser, which velocities need.
    """
    white_mean, chol = pair.whitened()
    frame = svd(chol)
    mean, scales = dense.matvec(dense.transpose(frame.u), white_mean), frame.s
    tolerance = epsilon(mean) ** (0.9 if polish else 0.6)
    first_timing = _first_timing(mean, scales)
    stretched = scales.max(0) > _RIVALS_SCALE_RATIO * scales.min(0)
    stretched &= dense.squared_norm(mean) + dense.squared_norm(mean / scales) > _RIVALS_OFFSET**2

    def may_have_rivals(value: Array) -> Array:
        return stretched & (value > _RIVALS_DISTANCE**2)

    def try_start(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Start 0 is the smooth guess. Each other cuts the axes in two, at one of the scales.

        The mean then moves first along the axes below the cut, and afterwards along those above.
        """
        index, value, lifted, noise, residual, unfinished, steps = state
        first = index == 0
        late = scales > scales[index - 1][None]
        timing = jnp.where(first, first_timing, late.astype(mean.dtype))
        wanted = may_have_rivals(value) & late.any(0)
        ceiling = jnp.where(wanted, (jnp.sqrt(value) + _START_MARGIN) ** 2, -1)
        ceiling = jnp.where(first, jnp.inf, ceiling)
        new = descend(mean, scales, _timed_lift(mean, scales, timing), ceiling, tolerance, thorough)
        # Within rounding, a descent that finished beats one that did not.
        slack = noise + new.noise + tolerance * value
        better = first | (new.value < value + jnp.where(unfinished & ~new.active, slack, -slack))
        return (
            index + 1,
            jnp.where(better, new.value, value),
            jnp.where(better[None, None], new.lifted, lifted),
            jnp.where(better, new.noise, noise),
            jnp.where(better, new.residual, residual),
            jnp.where(better, new.active, unfinished),
            steps + new.steps,
        )

    def more_starts(state: tuple[Array, ...]) -> Array:
        index, value = state[:2]
        return (index == 0) | (thorough & (index <= len(mean)) & may_have_rivals(value).any())

    zero = jnp.zeros_like(mean[0])
    start = jnp.int32(0), zero, jnp.zeros_like(chol), zero, zero, zero > 0, zero.astype(jnp.int32)
    _, value, lifted, noise, residual, unfinished, steps = lax.while_loop(more_starts, try_start, start)

    scale_errors = singular_value_error(chol, frame) / scales
    noise += 4 * dense.dot(1 + abs(jnp.log(scales)), scale_errors)
    valid = dense.every(jnp.isfinite(pair.mean_p + pair.mean_q))
    valid &= dense.every(jnp.isfinite(pair.chol_p + pair.chol_q))
    accurate = jnp.isfinite(value) & is_accurate(value, noise) & (unfinished | is_accurate(value, residual))
    status = jnp.select(
        [~valid, ~accurate, unfinished],
        [jnp.int32(s) for s in (Status.INVALID_INPUT, Status.OUT_OF_RANGE, Status.MAX_STEPS)],
    )
    lifted = dense.matmul(dense.matmul(frame.u, lifted), dense.transpose(frame.v))
    found = Found(
        value=jnp.where(status == 0, value, jnp.nan),
        lifted=jnp.where((status == 0)[None, None], lifted, jnp.nan),
        status=status,
        steps=steps,
        residual=jnp.sqrt(residual),
    )
    return found, unfinished | may_have_rivals(value)
