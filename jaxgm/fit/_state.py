"""A mixture as the fitting steps hold it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._linalg.methods import precise_matmul
from jaxgm._runtime.chunks import padded, rows_of
from jaxgm._runtime.compiling import is_traced
from jaxgm._types import Gaussian, Mixture
from jaxgm._types.density import log_normal

COVARIANCES = "spherical", "diagonal", "full"  # `scales` has 1, 2 or 3 axes.


class State(NamedTuple):
    """The parameters of K components in D dimensions: what `init` and `step` return.

    They are held in standard coordinates, (x - origin) / unit, so that the data's offset and units
    cost no digits. A component of weight 0 is dead, and stays so.

    Attributes:
        weights: [K].
        centres: the means, [K, D].
        scales: standard deviations [K] or [K, D], or Cholesky factors [K, D, D].
        origin: [D].
        unit: a number.
        floor: [D], what each step adds to the variances. It is 0 for a column that was constant.
            There every component has the same small variance, so even a sphere is flat.
    """

    weights: Any
    centres: Any
    scales: Any
    origin: Any
    unit: Any
    floor: Any

    @property
    def covariance(self) -> str:
        """The kind: "spherical", "diagonal" or "full"."""
        return COVARIANCES[self.scales.ndim - 1]

    @property
    def varying(self) -> Any:
        """[D]: the columns that were not constant."""
        return self.floor > 0

    @property
    def dim(self) -> Any:
        """How many those are."""
        return self.varying.sum(dtype=self.floor.dtype)

    @property
    def pooled_floor(self) -> Any:
        """What each step adds to a sphere's variance."""
        return self.floor.sum() / self.dim

    @property
    def added(self) -> Any:
        """`floor`, with the variance of each constant column."""
        return self.floor + (self.floor == 0).astype(self.floor.dtype) * self.floor.max()

    @property
    def means(self) -> Array:
        """[K, D], in the data's own coordinates."""
        return jnp.asarray(self.origin[None] + self.unit * self.centres)

    @property
    def covariances(self) -> Array:
        """Variances [K] or [K, D], or matrices [K, D, D], as scikit-learn has them."""
        scales = jnp.asarray(self.unit * self.scales)
        if scales.ndim < 3:
            return scales**2
        return precise_matmul(scales, scales.mT)

    @property
    def mixture(self) -> Mixture:
        """The same as a `Mixture`, which holds D x D numbers for each component."""
        scales, dim = jnp.asarray(self.scales), len(self.origin)
        if scales.ndim == 1:
            scales = jnp.where(self.varying[None], scales[:, None], jnp.sqrt(self.added)[None])
        chol = widened(self.unit * scales, "full", dim)
        return Mixture._unchecked(jnp.asarray(self.weights), Gaussian._unchecked(self.means, chol))

    def with_components(self, weights: Any, centres: Any, scales: Any) -> "State":
        return self._replace(weights=weights, centres=centres, scales=scales)

    def only(self, index: Any) -> "State":
        """The components `index`, with weights that sum to 1 again."""
        weights, centres, scales = rows_of(self[:3], index)
        return self.with_components(weights / weights.sum(), centres, scales)

    def live(self) -> "State":
        return self.only(self.weights > 0)


def standardised(x: Any, state: State) -> Any:
    """With 0 in the constant columns. The origin is taken off before rounding, to lose less."""
    offsets = x - state.origin[None]
    offsets *= (state.varying.astype(offsets.dtype) / state.unit)[None]
    return offsets.astype(state.unit.dtype, copy=False)


def log_constant(state: State, x: Any = None) -> Any:
    """What a log density in the data's coordinates exceeds that of the `standardised` points by.

    That is the same for all the points `x` [n, D], unless they stray in a constant column.
    """
    xp = jnp if is_traced(state) or isinstance(x, Array) else np
    flat, variance, strays = len(state.origin) - state.dim, state.floor.max(), 0
    if x is not None:
        offsets = xp.where(state.varying[None], 0, x - state.origin[None]).astype(variance.dtype)
        strays = ((offsets / state.unit) ** 2).sum(1) / variance
    in_those = log_normal(strays, flat * xp.log(variance) / 2, flat)
    return in_those - len(state.origin) * xp.log(state.unit)


def parameter_count(covariance: str, dim: int) -> int:
    """Of one component, with its weight."""
    return 1 + dim + {"spherical": 1, "diagonal": dim, "full": dim * (dim + 1) // 2}[covariance]


def widened(scales: Any, covariance: str, dim: int) -> Any:
    """The same covariances, in a form with at least as many parameters."""
    xp = scales.__array_namespace__()
    if scales.ndim == 1 and covariance != "spherical":
        scales = xp.broadcast_to(scales[:, None], (len(scales), dim))
    if scales.ndim == 2 and covariance == "full":
        scales = scales[:, :, None] * xp.eye(dim, dtype=scales.dtype)[None]
    return scales


def capacity(count: int) -> int:
    """`count`, rounded up to one of a few sizes, so that a changing count seldom compiles."""
    if count <= 256:
        return 64 if count <= 64 else 256
    step = 1 << ((count - 1).bit_length() - (1 if count <= 2048 else 3))
    return -(-count // step) * step


def at_capacity(state: State) -> State:
    """A state on the host, with dead components added up to its `capacity`."""
    rows = capacity(len(state.weights))
    weights, centres, scales = (np.asarray(x, state.unit.dtype) for x in state[:3])
    weights, centres = padded((weights, centres), rows, 0)
    return state.with_components(weights, centres, padded(scales, rows, 1))
