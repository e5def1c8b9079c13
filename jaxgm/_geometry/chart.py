"""The chart in which shooting measures its miss. Everything here is for one pair, as one lane.

A Gaussian's coordinates are the generator of a closed-form curve to it from N(0, I), so the chart
nearly undoes the exponential. In μ and Σ themselves a miss grows exponentially with the length of
the geodesic, and optimizers crawl. In this chart it is close to the error in the velocity.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.lift import end_velocities, lift
from jaxgm._linalg import dense, triangular
from jaxgm._linalg.decompose import svd
from jaxgm._types import Tangent
from .eriksen import whitened_exp
from .fisher_rao.frame import Pair
from .fisher_rao.starts import lag_of, ranked_guesses


def pack(v: Array, b: Array) -> Array:
    """A whitened velocity as one vector, whose Euclidean length is its Fisher length."""
    return jnp.concatenate([v[:, 0], b.ravel() * 0.5**0.5])


def unpack(x: Array) -> Tangent:
    k = math.isqrt(len(x))
    return Tangent._unchecked(x[:k, None], dense.symmetric_part(x[k:].reshape(k, k, 1)) * 2**0.5)


class Chart(NamedTuple):
    """The curve is the chord, or if `staged`, moves first along the axes with b below `cut`."""

    staged: Array
    cut: Array

    def __call__(self, mean: Array, chol: Array) -> Array:
        factor = triangular.gram_factor(jnp.concatenate([chol / self.cut, dense.identity(chol)], 1))
        early = self.staged * triangular.solve_transposed(
            factor, triangular.solve_lower(factor, mean)
        )
        lifted = lift(mean, chol, dense.skew_part(dense.outer(mean, early)))
        return pack(*end_velocities(mean, chol, lifted, svd(lifted))[0])


def landing(chart: Chart, x: Array) -> Array:
    """The coordinates of exp(x), for a packed velocity."""
    return chart(*whitened_exp(unpack(x)))


def aim(white_mean: Array, white_chol: Array) -> tuple[Array, Chart]:
    """The velocity of the shortest closed-form guess, and the charts to try, stacked.

    The first chart has that guess's widest cut. Far from p a chart's miss can have a false minimum,
    but each chart has it in a different place.
    """
    frame = svd(white_chol)
    mean = dense.matvec(dense.transpose(frame.u), white_mean)
    timing = ranked_guesses(Pair.of(mean, frame.s))[0][0]
    lifted = lift(mean, frame.s, lag=lag_of(timing))
    (v, b), _ = end_velocities(mean, dense.from_diagonal(frame.s), lifted, svd(lifted))
    x = pack(dense.matvec(frame.u, v), dense.congruence(frame.u, dense.symmetric_part(b)))

    logs, timing = lax.sort((jnp.log(frame.s[:, 0]), timing[:, 0]), num_keys=1)
    gaps = jnp.append(jnp.where(jnp.diff(timing) >= 1, jnp.diff(logs), 0), 0)
    cut = jnp.exp(logs + gaps / 2)[gaps.argmax()]
    staged = jnp.array([gaps.max() > 0, 0, 1, 1], cut.dtype)
    return x, Chart(staged, jnp.array([cut, 1, 1, jnp.exp((logs[0] + logs[-1]) / 2)], cut.dtype))
