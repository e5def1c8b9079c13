"""One chunk of pairs, on lanes, from the frame to a checked result."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._distances import few_axes
from jaxgm._distances.lift import lift
from jaxgm._distances.pair import whiten
from jaxgm._geometry.metric import turned
from jaxgm._geometry.solution import Status
from jaxgm._linalg import dense, loops
from jaxgm._linalg.scalars import epsilon
from jaxgm._linalg.spectral import is_accurate
from jaxgm._runtime.chunks import THOROUGH
from jaxgm._types import Gaussian
from . import frame, newton, starts
from .frame import Pair
from .multistart import Outcome, Search, single
from .newton import Descent, Tolerance
from .passengers import Ride
from .velocities import Geodesic, at_ends

_EXCESS_OVER_MISS = 100  # About how far a `Ride`'s excess passes its velocities' squared error.
# That excess is the sharper test, but can vanish by chance. So the Gauss rule's own estimate must
# also be within this many `rtol`. experiments/tolerance.py tries both.
_ROUGH_RULE = 500
_ROUNDINGS = 100  # A velocity may err by so many, however small `rtol` is.


def _status(end: Descent, tolerance: Tolerance, noise: Array) -> Array:
    value = end.best.value
    accurate = jnp.isfinite(value) & is_accurate(value, end.best.noise + noise)
    accurate &= end.unfinished | is_accurate(value, end.residual - 100 * tolerance * value)
    status = jnp.where(end.unfinished, jnp.int32(Status.MAX_STEPS), 0)
    return jnp.where(accurate, status, jnp.int32(Status.OUT_OF_RANGE))


def squared_distance(
    search: Search, rtol: float, effort: Array, mean: Array, scales: Array, noise: Array
) -> tuple[Array, Array]:
    """d² or NaN for a `frame.Diagonal`, and the lanes that need more `effort` to be sure of it."""
    pair, tolerance = Pair.of(mean, scales), newton.for_the_value(rtol)
    end, _, deferred = search(pair, starts.usual_twist(pair), pair.rivals, effort, tolerance)
    value = jnp.where(_status(end, tolerance, noise) == 0, end.best.value, jnp.nan)
    return value, deferred


class Found(NamedTuple):
    """`value`, which is d², and `geodesic` are NaN unless it converged."""

    value: Array
    geodesic: Geodesic
    status: Array
    steps: Array
    residual: Array


def _for_velocities(rtol: float, like: Array) -> float:
    """The descent's tolerance. Velocities need a better minimiser than d."""
    return max(rtol / 1e4, epsilon(like) ** 0.9)


def account(pair: Pair, outcome: Outcome, tolerance: Tolerance, noise: Array) -> Found:
    end, status = outcome.winner, _status(outcome.winner, tolerance, noise)
    return Found(
        end.best.value, at_ends(pair, end.best), status, outcome.steps, jnp.sqrt(end.residual)
    )


def in_its_frame(
    search: Search, tolerance: float, effort: Array, pair: Pair, noise: Array
) -> tuple[Found, Array]:
    """A pair's geodesic, and the lanes that need more `effort`."""
    outcome = search(pair, starts.usual_twist(pair), pair.rivals, effort, tolerance)
    return account(pair, outcome, tolerance, noise), outcome.deferred


def _from_few_axes(
    search: Search, rtol: float, axes: int, effort: Array, pair: Pair, noise: Array
) -> tuple[Found, Array]:
    """The small pair's geodesic gives the whole one's, or else a twist to start from."""
    mean, scales, rest, error = few_axes.compress(pair.mean, pair.scales, axes)
    small, tolerance = Pair.of(mean, scales), _for_velocities(rtol, noise)
    end, steps, deferred = search(small, starts.usual_twist(small), small.rivals, effort, tolerance)
    ride = Ride.of(pair.mean, pair.scales, small, end.best)
    value, twist = end.best.value + rest + ride.missed, ride.twist()
    # Where geodesics nearly tie, a rough small pair could choose the wrong one.
    close = (error <= rtol) | (~pair.rivals & (error <= _ROUGH_RULE * rtol))
    fits = (_status(end, tolerance, noise) == 0) & close
    allowed = max(rtol, _ROUNDINGS * epsilon(value)) ** 2 * value
    done = fits & (ride.excess <= _EXCESS_OVER_MISS * allowed)
    # B is a small difference of terms like μvᵀ, and errs by a few roundings of ‖μ‖².
    done &= (3 * epsilon(value) * dense.squared_norm(pair.mean)) ** 2 <= allowed
    geodesic = Geodesic(lift(pair.mean, pair.scales, twist), *ride.velocities())
    status = jnp.where(done, 0, jnp.int32(Status.MAX_STEPS))
    ridden = Found(value, geodesic, status, steps, jnp.sqrt(end.residual)), deferred
    if search is single:  # That is chosen to compile soon, so the rest is left undone.
        return ridden

    def at_full_size() -> tuple[Found, Array]:
        # Rounding can spoil a far pair's twist. Then its curve is longer than the small pair says.
        good = starts.length_of(pair.lift(twist)) <= jnp.sqrt(value) * (1 + math.sqrt(rtol) / 10)
        start = dense.select(good, twist, starts.usual_twist(pair))
        whole = search(pair, start, pair.rivals & ~(good & fits), effort, tolerance)
        found = account(pair, whole, tolerance, noise)
        return dense.select(done, ridden, (found, deferred | whole.deferred))

    # A small pair that was cut short waits for the next pass.
    waits = deferred & (effort < THOROUGH)
    return loops.cond((done | waits).all(), lambda: ridden, at_full_size)


def shortest_geodesic(
    search: Search, rtol: float, axes: int, effort: Array, p: Gaussian, q: Gaussian
) -> tuple[Found, Array]:
    """With the lanes that need more `effort`. A small pair of so many `axes` helps, unless 0."""
    (mean, scales, noise), u, v = frame.with_axes(*whiten(p, q), rtol)
    pair = Pair.of(mean, scales)
    if axes:
        found, deferred = _from_few_axes(search, rtol, axes, effort, pair, noise)
    else:
        found, deferred = in_its_frame(search, _for_velocities(rtol, noise), effort, pair, noise)

    valid = dense.every(jnp.isfinite(p.mean + q.mean)) & dense.every(jnp.isfinite(p.chol + q.chol))
    status = jnp.where(valid, found.status, jnp.int32(Status.INVALID_INPUT))

    lifted, at_p, at_q = found.geodesic
    lifted = dense.matmul(dense.matmul(u, lifted), dense.transpose(v))
    result = found.value, Geodesic(lifted, turned(u, at_p), turned(v, at_q))
    value, geodesic = dense.select(status == 0, result, jax.tree.map(lambda _: jnp.nan, result))
    return Found(value, geodesic, status, found.steps, found.residual), deferred
