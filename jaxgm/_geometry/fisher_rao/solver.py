"""One chunk of pairs, on lanes, from the frame to a checked result."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.lift import lift
from jaxgm._distances.pair import whiten
from jaxgm._geometry.solution import Status
from jaxgm._linalg import dense
from jaxgm._linalg.scalars import epsilon
from jaxgm._linalg.spectral import is_accurate
from jaxgm._runtime.chunks import THOROUGH
from jaxgm._types import Gaussian, Tangent
from . import few_axes, frame, newton, starts
from .frame import Pair
from .multistart import search
from .newton import Descent, Point
from .passengers import Ride
from .velocities import Geodesic, at_ends

_EXCESS_OVER_MISS = 100  # About how far a `Ride`'s excess passes its velocities' squared error.


def _status(end: Descent, tolerance: float, noise: Array) -> Array:
    value = end.best.value
    accurate = jnp.isfinite(value) & is_accurate(value, end.best.noise + noise)
    accurate &= end.unfinished | is_accurate(value, end.residual - 100 * tolerance * value)
    status = jnp.where(end.unfinished, jnp.int32(Status.MAX_STEPS), 0)
    return jnp.where(accurate, status, jnp.int32(Status.OUT_OF_RANGE))


def squared_distance(
    rtol: float, effort: Array, mean: Array, scales: Array, noise: Array
) -> tuple[Array, Array]:
    """d² or NaN for a `frame.Diagonal`, and the lanes that need more `effort` to be sure of it."""
    pair, tolerance = Pair.of(mean, scales), newton.for_the_value(rtol)
    end, _ = search(pair, starts.usual_twist(pair), pair.rivals, effort, tolerance)
    value = jnp.where(_status(end, tolerance, noise) == 0, end.best.value, jnp.nan)
    return value, end.unfinished | pair.rivals


class Found(NamedTuple):
    """`value`, which is d², and `geodesic` are NaN unless it converged."""

    value: Array
    geodesic: Geodesic
    status: Array
    steps: Array
    residual: Array


def _searched(
    rtol: float, effort: Array, pair: Pair, twist: Array, rivals: Array, noise: Array
) -> tuple[Found, Point, Array]:
    """With the best point, and the lanes to defer. Velocities need a better minimiser than d."""
    tolerance = max(rtol / 1e4, epsilon(noise) ** 0.9)
    end, steps = search(pair, twist, rivals, effort, tolerance)
    account = _status(end, tolerance, noise), steps, jnp.sqrt(end.residual)
    found = Found(end.best.value, at_ends(pair, end.best), *account)
    return found, end.best, end.unfinished | rivals


def _from_few_axes(
    rtol: float, axes: int, effort: Array, pair: Pair, noise: Array
) -> tuple[Found, Array]:
    """The small pair's geodesic gives the whole one's, or else a twist to start from."""
    mean, scales, rest, error = few_axes.compress(pair.mean, pair.scales, axes)
    small = Pair.of(mean, scales)
    start = starts.usual_twist(small)
    found, best, deferred = _searched(rtol, effort, small, start, small.rivals, noise)
    ride, value = Ride.of(pair.mean, pair.scales, small, best), found.value + rest
    fits, twist = (found.status == 0) & (error <= rtol), ride.twist()
    geodesic = Geodesic(lift(pair.mean, pair.scales, twist), *ride.velocities())
    ridden = found._replace(value=value, geodesic=geodesic), deferred
    done = fits & (ride.excess <= _EXCESS_OVER_MISS * rtol**2 * value)

    def at_full_size() -> tuple[Found, Array]:
        # Rounding can spoil a far pair's twist. Then its curve is longer than the small pair says.
        good = starts.length_of(pair.lift(twist)) <= jnp.sqrt(value) * (1 + math.sqrt(rtol) / 10)
        start = dense.select(good, twist, starts.usual_twist(pair))
        whole, _, again = _searched(rtol, effort, pair, start, pair.rivals & ~(good & fits), noise)
        return dense.select(done, ridden, (whole, deferred | again))

    # A small pair that was cut short waits for the next pass.
    waits = deferred & (effort < THOROUGH)
    return lax.cond((done | waits).all(), lambda: ridden, at_full_size)


def shortest_geodesic(
    rtol: float, axes: int, effort: Array, p: Gaussian, q: Gaussian
) -> tuple[Found, Array]:
    """With the lanes that need more `effort`. A small pair of so many `axes` helps, unless 0."""
    (mean, scales, noise), u, v = frame.with_axes(*whiten(p, q), rtol)
    pair = Pair.of(mean, scales)
    if axes:
        found, deferred = _from_few_axes(rtol, axes, effort, pair, noise)
    else:
        start = starts.usual_twist(pair)
        found, _, deferred = _searched(rtol, effort, pair, start, pair.rivals, noise)

    valid = dense.every(jnp.isfinite(p.mean + q.mean)) & dense.every(jnp.isfinite(p.chol + q.chol))
    status = jnp.where(valid, found.status, jnp.int32(Status.INVALID_INPUT))

    def turned(by: Array, velocity: Tangent) -> Tangent:
        cov = dense.symmetric_part(dense.congruence(by, velocity.cov))
        return Tangent._unchecked(dense.matvec(by, velocity.mean), cov)

    lifted, at_p, at_q = found.geodesic
    lifted = dense.matmul(dense.matmul(u, lifted), dense.transpose(v))
    result = found.value, Geodesic(lifted, turned(u, at_p), turned(v, at_q))
    value, geodesic = dense.select(status == 0, result, jax.tree.map(lambda _: jnp.nan, result))
    return Found(value, geodesic, status, found.steps, found.residual), deferred
