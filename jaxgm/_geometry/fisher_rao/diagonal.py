"""The solver on the small pairs that stand in for diagonal Gaussians. They need no frame."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxgm._distances.diagonal import Invariant, by_few_axes, with_factors
from jaxgm._linalg import dense
from jaxgm._runtime.chunks import THOROUGH, Kernel
from jaxgm._types import DiagonalGaussian
from . import solver
from .frame import Pair
from .multistart import Search, single


def _value(search: Search, rtol: float, mean: Array, scales: Array) -> Array:
    return solver.squared_distance(search, rtol, jnp.int32(THOROUGH), mean, scales, 0 * mean[0])[0]


def _slopes(search: Search, rtol: float, mean: Array, scales: Array) -> tuple[Array, ...]:
    """The gradient of d² at q is -2 times the velocity towards p."""
    pair = Pair.of(mean, scales)
    found, _ = solver.in_its_frame(search, rtol, jnp.int32(THOROUGH), pair, 0 * mean[0])
    v, b = found.geodesic.at_q.mean, found.geodesic.at_q.cov
    return jnp.where(found.status == 0, found.value, jnp.nan), -2 * v / scales, -2 * b


def squared_distance(
    of_dense: Kernel, search: Search, rtol: float, p: DiagonalGaussian, q: DiagonalGaussian
) -> Array:
    """On lanes. `single` is chosen to compile soon, so it gets only the first small pair."""

    def smooth(mean: Array, scales: Array) -> Array:
        return with_factors(of_dense, mean, dense.from_diagonal(scales))

    f = Invariant(partial(_value, search, rtol), partial(_slopes, search, rtol), smooth)
    return by_few_axes(f, rtol, p, q, first_only=search is single)
