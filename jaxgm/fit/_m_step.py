"""The M step that every fit shares."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._linalg import triangular
from jaxgm._linalg.methods import precise_matmul
from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime.batching import batched
from jaxgm._runtime.chunks import select_rows
from ._e_step import Sums
from ._frames import diagonal, frames_of, scale_columns, times
from ._state import State

# A sphere's variance in its frame, from `Sums.features` and its new mean there.
Variance = Callable[[Array, Array], Array]

# A variance within this many roundings of the sum that it was taken from is not resolved.
_NOISE = 16

_cholesky = batched(triangular.cholesky, (2,))


def _full_factor(mean: Array, products: Array, floor: Array) -> Array:
    dim = mean.shape[1]
    place = np.zeros((dim, dim), int)
    place[np.triu_indices(dim)] = range(products.shape[1])
    second = products[:, np.maximum(place, place.T)]
    cov = second - mean[:, :, None] * mean[:, None] + floor
    noise = _NOISE * dim * epsilon(mean) * diagonal(second + floor)
    # What is not resolved is left wide. The next step sees it in the component's own frame.
    widened = cov + noise[:, None] * jnp.eye(dim, dtype=cov.dtype)[None]
    plain, wide = _cholesky(jnp.stack([cov, widened]))
    return select_rows((diagonal(plain) ** 2 > noise).all(1), plain, wide)


def maximise(
    state: State, sums: Sums, all_own: bool = False, variance_of: Variance | None = None
) -> State:
    """The most likely parameters, with the floor added to each variance."""
    frames, dim = frames_of(state, all_own), state.centres.shape[1]
    total = sums.features.sum(1)
    counts = total[:, 0]
    alive = counts > epsilon(counts) ** 2 * counts.sum()
    mean, products = jnp.split(total[:, 1:] / counts[:, None], [dim], 1)

    full = state.covariance == "full"
    identity = jnp.eye(dim, dtype=mean.dtype)[None] if full else 1.0
    own = scale_columns(state), frames.whitener, state.centres
    frame, inverse, origin = select_rows(frames.own, own, (identity, identity, 0))
    centres = origin + times(frame, mean[..., None])[..., 0]
    if full:
        floor = precise_matmul(inverse * state.added[None, None], inverse.mT)
        scales = precise_matmul(frame, _full_factor(mean, products, floor))
    elif state.covariance == "diagonal":
        variance = jnp.maximum(products - mean**2, _NOISE * epsilon(mean) * products)
        scales = jnp.sqrt(frame**2 * variance + state.added[None])
    else:
        square = products[:, 0]
        variance = variance_of(sums.features, mean) if variance_of else square - (mean**2).mean(1)
        variance = frame[:, 0] ** 2 * jnp.maximum(variance, _NOISE * epsilon(mean) * square)
        scales = jnp.sqrt(variance * dim / state.dim + state.pooled_floor)
    dead = ~alive & ~jnp.isnan(counts)
    unmoved = jnp.zeros_like(counts), state.centres, state.scales
    moved = counts / counts.sum(), centres, scales
    return state.with_components(*select_rows(dead, unmoved, moved))
