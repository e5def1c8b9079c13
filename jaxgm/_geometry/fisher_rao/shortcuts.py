"""d² from the geodesic of a very small pair, by measuring the whole pair's lift. All is on lanes.

The twist comes from `passengers`. The length is least at the true twist, so its error is the square
of the small pair's own, and half as many axes do. A pair that this cannot vouch for gets NaN.
"""

import jax.numpy as jnp
from jax import Array

from jaxgm._distances.lift import length_slope, lift
from jaxgm._linalg import dense, tridiagonal
from jaxgm._linalg.scalars import epsilon
from . import few_axes, frame, newton, passengers, starts
from .frame import Pair

_MAX_STEPS = 12  # A slower descent would hold up its chunk.
_MAX_REACH = 2e4  # Past this, squaring K loses more than ten digits allow.


def suits(mean: Array, scales: Array) -> Array:
    """Where geodesics nearly tie, a very small pair could choose the wrong one."""
    return (frame.reach(mean, scales) < _MAX_REACH) & ~frame.may_have_rivals(mean, scales)


def _squared_length(mean: Array, scales: Array, twist: Array) -> tuple[Array, Array]:
    """With its rounding error. K Kᵀ - I = (K - L)(K - L)ᵀ + ½μμᵀ has the eigenvalues κ² - 1."""
    rest = lift(mean, scales, twist) - dense.from_diagonal(scales)
    excess = tridiagonal.eigenvalues(dense.inner_products(rest, rest) + dense.outer(mean, mean) / 2)
    length = dense.dot(excess, length_slope(jnp.sqrt(1 + excess)) ** 2) / 8
    return length, 4 * epsilon(mean) * dense.add_up(excess)


def squared_distance(rtol: float, axes: int, mean: Array, scales: Array) -> Array:
    small = few_axes.compress(mean, scales, axes)
    pair = Pair.of(small.mean, small.scales)
    start = newton.begin(pair.lift(starts.usual_twist(pair)), ~pair.rivals)
    end = newton.descend(
        pair, newton.for_the_value(rtol), start, lambda now: now.steps.max() < _MAX_STEPS
    )
    twist, error = passengers.twist_from(pair, end.best, mean, scales)
    value, noise = _squared_length(mean, scales, twist)
    value = jnp.where(error + noise <= 2 * rtol * value, value, jnp.nan)
    # Where the covariances are nearly equal, the twist is ill-defined, but it is not needed.
    value = jnp.where(jnp.isnan(value) & (small.error <= rtol), end.best.value + small.rest, value)
    return jnp.where(end.active | pair.rivals, jnp.nan, value)
