"""d² from the geodesic of a very small pair, by measuring the whole pair's lift. All is on lanes.

The twist comes from `passengers`. The length is least at the true twist, so its error is the square
of the small pair's own, and half as many axes do. A pair that this cannot vouch for gets NaN.
"""

import jax.numpy as jnp
from jax import Array

from jaxgm._distances import few_axes
from jaxgm._distances.lift import length_slope, lift
from jaxgm._linalg import dense, tridiagonal
from jaxgm._linalg.scalars import epsilon
from . import frame, newton, starts
from .frame import Pair
from .passengers import Ride

_MAX_STEPS = 12  # A slower descent would hold up its chunk.
# The imbalance can cancel by chance. The Gauss rule's estimate cannot, so some of it is added.
_PER_SQUARED_ERROR = 2e-4
_MAX_REACH = 1e4  # Past this, squaring K loses more than ten digits allow.


def suits(mean: Array, scales: Array) -> Array:
    """Where geodesics nearly tie, a very small pair could choose the wrong one."""
    return (frame.nearness_to_rivals(mean, scales) <= 1) & (frame.reach(mean, scales) < _MAX_REACH)


def _squared_length(mean: Array, scales: Array, twist: Array) -> tuple[Array, Array]:
    """With its rounding error. K Kᵀ - I = (K - L)(K - L)ᵀ + ½μμᵀ has the eigenvalues κ² - 1."""
    rest = lift(mean, scales, twist) - dense.from_diagonal(scales)
    excess = tridiagonal.eigenvalues(dense.inner_products(rest, rest) + dense.outer(mean, mean) / 2)
    length = dense.dot(excess, length_slope(jnp.sqrt(1 + excess)) ** 2) / 8
    return length, 32 * epsilon(mean) * dense.add_up(excess)


def squared_distance(rtol: float, axes: int, mean: Array, scales: Array) -> Array:
    small = few_axes.compress(mean, scales, axes)
    pair = Pair.of(small.mean, small.scales)
    start = newton.begin(pair.lift(starts.usual_twist(pair)), ~pair.rivals)
    end = newton.descend(
        pair, newton.for_the_value(rtol), start, lambda now: now.steps.max() < _MAX_STEPS
    )
    ride = Ride.of(mean, scales, pair, end.best)
    value, noise = _squared_length(mean, scales, ride.twist())
    error = (ride.excess + noise) / (2 * value) + _PER_SQUARED_ERROR * small.error**2
    value = jnp.where(error <= rtol, value, jnp.nan)
    # Where the covariances are nearly equal, the twist is ill-defined, but it is not needed.
    value = jnp.where(jnp.isnan(value) & (small.error <= rtol), end.best.value + small.rest, value)
    return jnp.where(end.active | pair.rivals, jnp.nan, value)
