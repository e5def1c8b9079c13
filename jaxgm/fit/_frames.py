"""The coordinates in which the E and M steps work each component.

A Gaussian's log density is linear in the features (1, z, z zᵀ), and the M step needs only their
weighted sums. So both are matrix products, for all the components at once. That form cancels for a
component that is narrow beside its distance from the origin. Such a one is worked in its *own*
frame, where it is N(0, I). The rest share the standard coordinates.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg import triangular
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.methods import precise_matmul
from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime.batching import batched
from jaxgm._types.density import log_normal
from ._state import State

_LARGE_DIMENSION, _FEW_COMPONENTS = 24, 16

_invert = batched(triangular.invert_lower, (2,))


class Frames(NamedTuple):
    """What a pass over the points needs of each component."""

    whitener: Array  # The inverse of the scale, with [K, 1] for a sphere.
    peak: Array  # The log of the weighted density at the mean, in the columns that vary.
    blur: Array  # What a log density loses, on average, if its point is spread by the floor.
    own: Array  # Whether it is worked in its own frame.


def diagonal(x: Array) -> Array:
    return jnp.linalg.diagonal(x) if x.ndim == 3 else x


def times(matrix: Array, z: Array) -> Array:
    """matrix z, for z [..., D, n] and a matrix that may be given by its diagonal."""
    return precise_matmul(matrix, z) if matrix.ndim == z.ndim else matrix[..., None] * z


def scale_columns(state: State) -> Array:
    return state.scales[:, None] if state.scales.ndim == 1 else state.scales


def repays_sharing(state: State) -> bool:
    """The D² / 2 features of a point take longer to form than a few large matrices to apply."""
    count, dim = state.centres.shape
    return state.covariance != "full" or dim < _LARGE_DIMENSION or count > _FEW_COMPONENTS


def frames_of(state: State, all_own: bool = False) -> Frames:
    scales, dim = scale_columns(state), state.centres.shape[1]
    full = scales.ndim == 3
    whitener = _invert(scales) if full else 1 / scales
    log_scale = jnp.where(state.varying[None], jnp.log(diagonal(scales)), 0).sum(1)
    peak = jnp.log(state.weights) + log_normal(0, log_scale, state.dim)
    precision = (whitener**2).sum(1) if full else whitener**2
    variance = (scales**2).sum(2) if full else scales**2
    # The size of the terms that cancel in the shared form. It may cost up to half the digits.
    cancelled = (precision * (state.centres**2 + variance)).sum(1) - dim
    own = (cancelled > epsilon(scales) ** -0.5) | (all_own or not repays_sharing(state))
    blur = (precision * state.floor[None]).sum(1) / 2
    return Frames(whitener, peak, blur, own & (state.weights > 0))


def features_of(z: Array, covariance: str, axis: int = 0) -> Array:
    """1, z, and the products that this kind of covariance needs, along `axis`."""
    if covariance == "full":
        rows, columns = np.triu_indices(len(z))
        products = stored(z[rows]) * stored(z[columns])
    else:
        products = z * z if covariance == "diagonal" else (z * z).mean(axis, keepdims=True)
    return jnp.concatenate([jnp.ones_like(lax.slice_in_dim(z, 0, 1, axis=axis)), z, products], axis)


def summed_features(z: Array, weights: Array, covariance: str) -> Array:
    if covariance != "full":
        return precise_matmul(features_of(z, covariance), weights)
    weighted = z * weights[None]
    products = precise_matmul(weighted, z.T)[np.triu_indices(len(z))]
    return jnp.concatenate([weights.sum(keepdims=True), weighted.sum(1), products])


def coefficients_of(state: State, frames: Frames) -> Array:
    """[K, F]: each component's log density, less its peak, in the features of the shared frame."""
    w, dim = frames.whitener, state.centres.shape[1]
    white = times(w, state.centres[..., None])
    if w.ndim == 3:
        rows, columns = np.triu_indices(dim)
        halves = np.where(rows == columns, -0.5, -1).astype(w.dtype)[None]
        linear = precise_matmul(w.mT, white)
        products = precise_matmul(w.mT, w)[:, rows, columns] * halves
    else:
        linear, products = times(w, white), -(w**2) * (dim / w.shape[1] / 2)
    return jnp.concatenate([-(white**2).sum(1) / 2, linear[..., 0], products], 1)
