"""The solver on the small pairs that stand in for diagonal Gaussians. They need no frame."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._distances.diagonal import WIDER, Invariant, by_few_axes, with_factors
from jaxgm._linalg import dense
from jaxgm._runtime.batching import batched_scalar, in_one_pass, on_lanes
from jaxgm._runtime.chunks import THOROUGH, Kernel
from jaxgm._runtime.compiling import Bound
from jaxgm._runtime.pieces import Piece
from jaxgm._runtime.sizes import leftover_lanes
from jaxgm._types import DIAGONAL, Gaussian
from . import solver
from .frame import Pair
from .multistart import IN_TURN, Search, single


def _value(search: Search, rtol: float, mean: Array, scales: Array) -> Array:
    return solver.squared_distance(search, rtol, jnp.int32(THOROUGH), mean, scales, 0 * mean[0])[0]


def _slopes(search: Search, rtol: float, mean: Array, scales: Array) -> tuple[Array, ...]:
    """The gradient of d² at q is -2 times the velocity towards p."""
    pair = Pair.of(mean, scales)
    found, _ = solver.in_its_frame(search, rtol, jnp.int32(THOROUGH), pair, 0 * mean[0])
    v, b = found.geodesic.at_q.mean, found.geodesic.at_q.cov
    return jnp.where(found.status == 0, found.value, jnp.nan), -2 * v / scales, -2 * b


def _squared_distance(
    of_dense: Kernel, search: Search, rtol: float, part: slice, p: Gaussian, q: Gaussian
) -> Array:
    """On lanes. The first small pair leaves the search among rivals to the wider ones."""

    def bound(kernel: Kernel, mean: Array, scales: Array) -> Any:
        narrow = len(mean) < min(len(p.mean), WIDER)
        return kernel(single if narrow else search, rtol, mean, scales)

    def smooth(mean: Array, scales: Array) -> Array:
        return with_factors(partial(on_lanes, of_dense), mean, dense.from_diagonal(scales))

    f = Invariant(partial(bound, _value), partial(bound, _slopes), smooth)
    return by_few_axes(f, rtol, p, q, part)


def _kernel(of_dense: Kernel, search: Search, rtol: float, start: int = 0) -> Kernel:
    """From the stage `start`. `single` is chosen to compile soon, so it gets no later one."""
    part = slice(start, 1 if search is single else None)
    return Bound(_squared_distance, of_dense, search, rtol, part)


def of_batches(of_dense: Kernel, search: Search, rtol: float) -> Kernel:
    """d² for two batches. `of_dense` is that of full matrices, for second derivatives."""
    return batched_scalar(_kernel(of_dense, search, rtol), (DIAGONAL, DIAGONAL))


def of_piece(of_dense: Kernel, piece: Piece, rtol: float) -> np.ndarray:
    kernels = (_kernel(of_dense, search, rtol, start) for start, search in enumerate(IN_TURN))
    return piece.in_turn(*map(in_one_pass, kernels), then_for=lambda k: leftover_lanes(k * k))
