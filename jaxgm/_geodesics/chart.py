"""The chart in which shooting measures its miss. Everything here is for one pair, as one lane.

A Gaussian's coordinates are the generator of a closed-form curve to it from N(0, I), so the chart
nearly undoes the exponential. In μ and Σ themselves a miss grows exponentially with the length of
the geodesic, and optimizers crawl. In this chart it is close to the error in the velocity.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._distances.lift import end_velocities, lift
from jaxgm._geodesics.eriksen import whitened_exp
from jaxgm._geodesics.starts import diagonal_frame, ranked_guesses, timed_lift
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import svd


def pack(v: Array, b: Array) -> Array:
    """A whitened velocity as one vector, whose Euclidean length is its Fisher length."""
    return jnp.concatenate([v, b.reshape(len(v) ** 2, v.shape[-1]) * 0.5**0.5])


def unpack(x: Array) -> tuple[Array, Array]:
    k = math.isqrt(len(x))
    return x[:k], dense.symmetric_part(x[k:].reshape(k, k, x.shape[-1])) * 2**0.5


class Chart(NamedTuple):
    """The curve is the chord, or if `staged`, moves first along the axes with b below `cut`."""

    staged: Array
    cut: Array

    def __call__(self, mean: Array, chol: Array) -> Array:
        factor = dense.gram_factor(jnp.concatenate([chol / self.cut, dense.identity(chol)], 1))
        early = self.staged * dense.solve_transposed(factor, dense.solve_lower(factor, mean))
        lifted = lift(mean, chol, dense.skew_part(dense.outer(mean, early)))
        return pack(*end_velocities(mean, chol, lifted, svd(lifted))[:2])[:, 0]


def landing(chart: Chart, x: Array) -> Array:
    """The coordinates of exp(x), for a packed velocity with no lane axis."""
    return chart(*whitened_exp(*unpack(x[:, None])))


def aim(white_mean: Array, white_chol: Array) -> tuple[Array, Chart]:
    """The velocity of the shortest closed-form guess, and the charts to try, stacked.

    The first chart has that guess's widest cut. Far from p a chart's miss can have a false minimum,
    but each chart has it in a different place.
    """
    mean, frame = diagonal_frame(white_mean, white_chol)
    timing = ranked_guesses(mean, frame.s)[0][0]
    lifted = timed_lift(mean, frame.s, timing)
    v, b, _, _ = end_velocities(mean, dense.identity(mean) * frame.s[None], lifted, svd(lifted))
    x = pack(dense.matvec(frame.u, v), dense.congruence(frame.u, dense.symmetric_part(b)))

    logs, timing = lax.sort((jnp.log(frame.s[:, 0]), timing[:, 0]), num_keys=1)
    gaps = jnp.append(jnp.where(jnp.diff(timing) >= 1, jnp.diff(logs), 0), 0)
    cut = jnp.exp(logs + gaps / 2)[gaps.argmax()]
    staged = jnp.array([gaps.max() > 0, 0, 1, 1], cut.dtype)
    return x, Chart(staged, jnp.array([cut, 1, 1, jnp.exp((logs[0] + logs[-1]) / 2)], cut.dtype))


@jax.custom_jvp
def tracking(chart: Chart, x: Array, target: Array) -> Array:
    """The solution `x`, with the derivative that keeps it on a moving `target`."""
    return x


@tracking.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    chart, x = primals[0], tracking(*primals)
    k = math.isqrt(len(x))
    # One direction for each entry of v, and for each entry of B on or below its diagonal.
    free = np.r_[np.ones(k, bool), np.tri(k, dtype=bool).ravel()]
    directions = np.eye(len(x), dtype=x.dtype)[free]
    _, change = jax.linearize(partial(landing, chart), x)
    q, r = jnp.linalg.qr(jax.vmap(change, out_axes=1)(directions))
    product = partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    inverse = product(directions.T, lax.linalg.triangular_solve(r, q.T, left_side=True))
    return x, product(inverse, tangents[2])
