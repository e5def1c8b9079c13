"""The Mixture value type."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm._linalg.derivatives import corrected
from jaxgm._linalg.scalars import epsilon, log_weighted_sum, nan_unless, weighted_terms
from jaxgm._runtime import host
from jaxgm._runtime.batching import itemwise
from jaxgm._runtime.devices import whole
from . import check
from .batch import Batch
from .conditional import as_values, conditional
from .gaussian import GAUSSIAN, Gaussian

Components = Gaussian | tuple[Gaussian, ...]


def shares(weights: Array) -> Array:
    """The weights divided by their sum over the last axis, or NaN if they are not valid."""
    scaled = weights / lax.stop_gradient(weights.max(-1, keepdims=True))
    divided = scaled / scaled.sum(-1, keepdims=True)
    # Dividing again would only add rounding, and could separate two mixtures' equal weights.
    done = abs(weights.sum(-1, keepdims=True) - 1) <= 4 * epsilon(weights)
    divided = corrected(divided, jnp.where(done, weights, divided))
    return nan_unless(~check.bad_weights(weights)[..., None], divided)


def stacked(gaussians: Sequence[Gaussian]) -> Gaussian:
    """Gaussians of equal dimension and batch shape, along a new last batch axis."""
    return jax.tree.map(lambda *x: jnp.stack(x, len(gaussians[0].batch_shape)), *gaussians)


@jax.jit
def _assemble(weights: Array, parts: Components) -> tuple[Array, Components]:
    batch = jnp.broadcast_shapes(weights.shape[:-1], *_layout(parts)[1].values())
    weights = jnp.broadcast_to(shares(weights), batch + weights.shape[-1:])
    parts = jax.tree.map(lambda x: x.astype(weights.dtype), parts)
    if isinstance(parts, Gaussian):
        return weights, parts._broadcast_to(weights.shape)
    spread = tuple(p._broadcast_to(batch) for p in parts)
    return weights, stacked(spread) if len({p.dim for p in spread}) == 1 else spread


def _layout(components: Any) -> tuple[int, dict[str, tuple[int, ...]]]:
    """The number of components, and the batch shapes that they bring."""
    if isinstance(components, Gaussian):
        if not components.batch_shape:
            raise ValueError("`components` is a single Gaussian. For one component, pass [p].")
        return components.batch_shape[-1], {"components": components.batch_shape[:-1]}
    if not isinstance(components, tuple) or not all(isinstance(p, Gaussian) for p in components):
        raise TypeError("`components` must be a gm.Gaussian with a batch axis, or a list of them.")
    return len(components), {f"components[{i}]": p.batch_shape for i, p in enumerate(components)}


class Mixture(Batch, fields=("weights", "components")):
    """Σ weights[i] components[i], or a batch of such mixtures: Dodson's equation 12.

    Args:
        weights: [..., m], non-negative and in any units. They are divided by their sum.
        components: a Gaussian whose last batch axis is m, or a list of m Gaussians. If their
            dimensions are equal they are stacked into such a Gaussian, or else kept as a tuple.

    A Mixture is an immutable pytree, batched and indexed like a Gaussian.

    >>> a = gm.Mixture([1, 3], gm.Gaussian([[0], [4]], [[1]]))
    >>> a.weights.tolist(), a.n_components, a.dims, a[None].batch_shape
    ([0.25, 0.75], 2, (1, 1), (1,))
    """

    weights: Array
    components: Any  # A Gaussian, or a tuple of them.

    def __init__(self, weights: ArrayLike, components: Gaussian | Sequence[Gaussian]) -> None:
        parts = tuple(components) if isinstance(components, list) else components
        m, batches = _layout(parts)
        if m == 0:
            raise ValueError("A mixture needs at least one component.")
        parts = jax.tree.map(
            lambda p: p.to_dense(), parts, is_leaf=lambda p: isinstance(p, Gaussian)
        )
        empty = {f"_{i}": np.empty(0, leaf.dtype) for i, leaf in enumerate(jax.tree.leaves(parts))}
        mass = check.as_weights(weights, m, check.as_arrays(weights=weights, **empty)[1])
        batch = check.broadcast_batches(weights=mass.shape[:-1], **batches)
        ranks = Gaussian._unchecked(2, 3) if isinstance(parts, Gaussian) else (GAUSSIAN,) * m
        assemble = itemwise(_assemble, (1, ranks)) if batch else _assemble
        self._set(*assemble(check.in_one_dtype(mass), parts))

    @property
    def n_components(self) -> int:
        """m."""
        return self.weights.shape[-1]

    @property
    def dims(self) -> tuple[int, ...]:
        """The dimension of each component."""
        if isinstance(self.components, Gaussian):
            return (self.components.dim,) * self.n_components
        return tuple(p.dim for p in self.components)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density at `x` [..., k], whose leading axes broadcast against the batch.

        Where the components differ in dimension, a point belongs to those of its own dimension.
        """
        points = check.as_points(x, self.dtype, sorted(set(self.dims)), self.batch_shape)
        return _log_prob(self, points)

    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> Array:
        """Draws of shape [*shape, *batch_shape, k], differentiable in the components only."""
        if not isinstance(self.components, Gaussian):
            raise ValueError(
                f"Draws of dimensions {self.dims} do not form one array. Sample each of "
                "`.components` in proportion to `.weights`."
            )
        return _sample(self, key, tuple(shape) if isinstance(shape, Sequence) else (shape,))

    def marginal(self, axes: int | Sequence[int] | slice) -> "Mixture":
        """The distribution of the variables `axes`, in that order."""
        a = self._in_one_space("marginal")
        return Mixture._unchecked(a.weights, a.components.marginal(axes))

    def condition(self, axes: int | Sequence[int] | slice, values: ArrayLike) -> "Mixture":
        """The distribution of the other variables, given that `axes` have these `values`.

        `values` is [..., len(axes)], and its leading axes broadcast against the batch. This is
        mixture regression: each weight is updated by how well its component explains the values.

        >>> a = gm.Mixture([1, 1], gm.Gaussian([[0, 0], [20, 5]], [[1, 0.5], [0.5, 1]]))
        >>> given = a.condition([0], [21])
        >>> round(float(given.weights @ given.components.mean[:, 0]), 3)
        5.5
        """
        a = self._in_one_space("condition")
        given = as_values(values, axes, a.dims[0], a.dtype, a.batch_shape)
        given = host.in_numpy(lambda x: x[..., None, :], given)
        mean, chol, logs = conditional(a.components, axes, given)
        weights = posterior(check.cast(a.weights, logs.dtype), logs)
        return Mixture._unchecked(weights, Gaussian._unchecked(mean, chol))

    def _in_one_space(self, method: str) -> "Mixture":
        if not isinstance(self.components, Gaussian):
            raise ValueError(f"`{method}` needs components of one dimension, not {self.dims}.")
        return check.in_one_dtype(self)


MIXTURE = Mixture._unchecked(1, Gaussian._unchecked(2, 3))  # The ranks of its leaves, in one space.


def filled_up(a: Mixture, count: int) -> Mixture:
    """With weightless copies of its first component, up to `count`. In NumPy or JAX."""
    if a.n_components == count:
        return a
    own = np.arange(count) < a.n_components
    index, kept = np.where(own, np.arange(count), 0), own[(None,) * len(a.batch_shape)]
    weights = a.weights[..., index] * kept.astype(a.dtype)
    return Mixture._unchecked(weights, a.components[..., index])


def _updated(weights: Array, logs: Array) -> Array:
    terms, _ = weighted_terms(shares(weights), logs)
    return terms / terms.sum(-1, keepdims=True)


posterior = itemwise(_updated, (1, 1))  # From weights and log likelihoods, both [..., m].


@jax.jit
def _log_prob(a: Mixture, x: Array) -> Array:
    a = check.in_one_dtype(a)
    weights, parts = shares(a.weights), a.components
    if not isinstance(parts, Gaussian):
        own = np.flatnonzero(np.equal(a.dims, x.shape[-1]))
        weights, parts = weights[..., own], stacked([parts[i] for i in own])
    return log_weighted_sum(weights, parts.log_prob(x[..., None, :]))


@jax.jit(static_argnums=2)
def _sample(a: Mixture, key: Array, shape: tuple[int, ...]) -> Array:
    a, (choice_key, noise_key) = jax.tree.map(whole, check.in_one_dtype(a)), jax.random.split(key)
    edges = jnp.cumsum(shares(a.weights), -1)
    drawn = jax.random.uniform(choice_key, shape + a.batch_shape, a.dtype)
    with jax.numpy_rank_promotion("allow"):
        chosen = (drawn[..., None] * edges[..., -1:] >= edges[..., :-1]).sum(-1)
        draws = a.components[*np.indices(a.batch_shape, sparse=True), chosen].sample(noise_key)
        return nan_unless(edges[..., -1:] > 0, draws)
