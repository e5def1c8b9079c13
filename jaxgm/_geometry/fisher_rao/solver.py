"""One chunk of pairs, on lanes, from the frame to a checked result."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._distances.pair import whiten
from jaxgm._geometry.solution import Status
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.scalars import epsilon
from jaxgm._linalg.spectral import is_accurate
from jaxgm._types import Gaussian, Tangent
from . import few_axes, frame, newton, plans, starts
from .frame import Pair
from .multistart import search
from .newton import Descent
from .passengers import twist_from
from .velocities import Geodesic, at_ends


def _status(end: Descent, tolerance: float, noise: Array) -> Array:
    value = end.best.value
    accurate = jnp.isfinite(value) & is_accurate(value, end.best.noise + noise)
    accurate &= end.unfinished | is_accurate(value, end.residual - 100 * tolerance * value)
    status = jnp.where(end.unfinished, jnp.int32(Status.MAX_STEPS), 0)
    return jnp.where(accurate, status, jnp.int32(Status.OUT_OF_RANGE))


def _for_the_value(rtol: float, effort: Array, pair: Pair, noise: Array) -> tuple[Descent, Array]:
    """The winner, and d² or NaN."""
    tolerance = newton.for_the_value(rtol)
    end, _ = search(pair, starts.usual_twist(pair), pair.rivals, effort, tolerance)
    return end, jnp.where(_status(end, tolerance, noise) == 0, end.best.value, jnp.nan)


def squared_distance(
    rtol: float, effort: Array, mean: Array, scales: Array, noise: Array
) -> tuple[Array, Array]:
    """d² or NaN for a `frame.Diagonal`, and the lanes that need more `effort` to be sure of it."""
    pair = Pair.of(mean, scales)
    end, value = _for_the_value(rtol, effort, pair, noise)
    return value, end.unfinished | pair.rivals


def _from_few_axes(rtol: float, axes: int, effort: Array, pair: Pair) -> tuple[Array, Array]:
    """A twist to start from, and the lanes that still need the search for rivals."""
    mean, scales, rest, error = few_axes.compress(pair.mean, pair.scales, axes)
    small = Pair.of(mean, scales)
    end, value = _for_the_value(rtol, effort, small, jnp.zeros_like(rest))
    twist, _ = twist_from(small, end.best, pair.mean, pair.scales)

    # Rounding can spoil a far pair's twist. Then its curve is longer than the small pair says.
    expected = jnp.sqrt(value + rest) * (1 + math.sqrt(rtol) / 10)
    good = starts.length_of(pair.lift(twist)) <= expected
    twist = dense.select(good, twist, starts.usual_twist(pair))
    return twist, pair.rivals & ~(good & (error <= rtol))


class Found(NamedTuple):
    """`value`, which is d², and `geodesic` are NaN unless it converged."""

    value: Array
    geodesic: Geodesic
    status: Array
    steps: Array
    residual: Array


def shortest_geodesic(rtol: float, effort: Array, p: Gaussian, q: Gaussian) -> tuple[Found, Array]:
    """With the lanes that need more `effort`. Velocities need a better minimiser than d does."""
    white_mean, chol = whiten(p, q)
    axes = svd(chol)
    mean = dense.matvec(dense.transpose(axes.u), white_mean)
    mean, scales, noise = frame.diagonal(chol, mean, axes)
    pair = Pair.of(mean, scales)
    if sizes := plans.compiled_whole(len(mean), rtol, mean.dtype).sizes:
        twist, rivals = _from_few_axes(rtol, *sizes, effort, pair)
    else:
        twist, rivals = starts.usual_twist(pair), pair.rivals
    tolerance = max(rtol / 1e4, epsilon(mean) ** 0.9)
    end, steps = search(pair, twist, rivals, effort, tolerance)

    valid = dense.every(jnp.isfinite(p.mean + q.mean)) & dense.every(jnp.isfinite(p.chol + q.chol))
    status = jnp.where(valid, _status(end, tolerance, noise), jnp.int32(Status.INVALID_INPUT))

    def turned(by: Array, v: Tangent) -> Tangent:
        cov = dense.symmetric_part(dense.congruence(by, v.cov))
        return Tangent._unchecked(dense.matvec(by, v.mean), cov)

    lifted, at_p, at_q = at_ends(pair, end.best)
    lifted = dense.matmul(dense.matmul(axes.u, lifted), dense.transpose(axes.v))
    found = end.best.value, Geodesic(lifted, turned(axes.u, at_p), turned(axes.v, at_q))
    value, geodesic = dense.select(status == 0, found, jax.tree.map(lambda _: jnp.nan, found))
    return Found(value, geodesic, status, steps, jnp.sqrt(end.residual)), end.unfinished | rivals
