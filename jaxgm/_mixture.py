"""The Mixture value type."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm import _validation as check
from jaxgm._gaussian import Gaussian
from jaxgm._linalg.scalars import epsilon, log_weighted_sum, nan_unless, pinned
from jaxgm._tree import Batch

Components = Gaussian | tuple[Gaussian, ...]


def shares(weights: Array) -> Array:
    """Weights that sum to 1 over the last axis, or NaN if they are no weights."""
    scaled = weights / lax.stop_gradient(weights.max(-1, keepdims=True))
    divided = scaled / scaled.sum(-1, keepdims=True)
    # Dividing again would only add rounding, and part weights that are equal in two mixtures.
    done = abs(weights.sum(-1, keepdims=True) - 1) <= 4 * epsilon(weights)
    divided = pinned(divided, jnp.where(done, weights, divided))
    return nan_unless(~check.bad_weights(weights)[..., None], divided)


def stacked(gaussians: Sequence[Gaussian]) -> Gaussian:
    """Gaussians of one dimension and batch shape, along a new last batch axis."""
    return jax.tree.map(lambda *x: jnp.stack(x, len(gaussians[0].batch_shape)), *gaussians)


def _spread(p: Gaussian, batch: tuple[int, ...], dtype: np.dtype) -> Gaussian:
    depth = len(p.batch_shape)
    return jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape[depth:]).astype(dtype), p)


@partial(jax.jit, static_argnums=(0, 1))
def _assemble(batch: tuple[int, ...], dtype: np.dtype, components: Components) -> Components:
    if isinstance(components, Gaussian):
        return _spread(components, batch + components.batch_shape[-1:], dtype)
    spread = tuple(_spread(p, batch, dtype) for p in components)
    return stacked(spread) if len({p.dim for p in spread}) == 1 else spread


@partial(jax.jit, static_argnums=0)
def _weigh(batch: tuple[int, ...], weights: Array) -> tuple[Array, list[Array]]:
    whole = jnp.broadcast_to(shares(weights), batch + weights.shape[-1:])
    return whole, [check.bad_weights(weights)]


def _layout(components: Any) -> tuple[int, dict[str, tuple[int, ...]]]:
    """The number of components, and the batch shapes that they bring."""
    if isinstance(components, Gaussian):
        if not components.batch_shape:
            raise ValueError("`components` is a single Gaussian. For one component, pass [p].")
        return components.batch_shape[-1], {"components": components.batch_shape[:-1]}
    if not isinstance(components, tuple) or not all(isinstance(p, Gaussian) for p in components):
        raise TypeError("`components` must be a gm.Gaussian with a batch axis, or a list of them.")
    return len(components), {f"components[{i}]": p.batch_shape for i, p in enumerate(components)}


@jax.tree_util.register_pytree_with_keys_class
class Mixture(Batch):
    """Σ weights[i] components[i], or a batch of such mixtures: Dodson's equation 12.

    Args:
        weights: [..., m], non-negative and in any units. They are divided by their sum.
        components: a Gaussian whose last batch axis is m, or a list of m Gaussians. A list of one
            dimension is stacked into such a Gaussian. One of several dimensions stays a tuple.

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
        empty = {f"_{i}": np.empty(0, leaf.dtype) for i, leaf in enumerate(jax.tree.leaves(parts))}
        (mass, *_), dtype = check.as_arrays(weights=weights, **empty)
        if mass.shape[-1:] != (m,):
            raise ValueError(
                f"`weights` must have shape [..., {m}], one for each component, not {mass.shape}."
            )
        batch = check.broadcast_batches(weights=mass.shape[:-1], **batches)
        messages = [("weights", check.BAD_WEIGHTS)]
        self._set(
            weights=check.checked(partial(_weigh, batch), [check.cast(mass, dtype)], messages),
            components=_assemble(batch, dtype, parts),
        )

    @classmethod
    def _unchecked(cls, weights: Any, components: Any) -> "Mixture":
        self = object.__new__(cls)
        self._set(weights=weights, components=components)
        return self

    def tree_flatten(self) -> tuple[tuple[Any, Any], None]:
        return (self.weights, self.components), None

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        names = "weights", "components"
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> "Mixture":
        return cls._unchecked(*children)

    def __repr__(self) -> str:
        return f"Mixture(weights={self.weights!r}, components={self.components!r})"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes."""
        return self.weights.shape[:-1]

    @property
    def dtype(self) -> jnp.dtype:
        """float32 or float64."""
        return check.working_dtype(*(leaf.dtype for leaf in jax.tree.leaves(self)))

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


@jax.jit
def _log_prob(a: Mixture, x: Array) -> Array:
    a = check.in_one_dtype(a)
    weights, parts = shares(a.weights), a.components
    if not isinstance(parts, Gaussian):
        own = np.flatnonzero(np.equal(a.dims, x.shape[-1]))
        weights, parts = weights[..., own], stacked([parts[i] for i in own])
    return log_weighted_sum(weights, parts.log_prob(x[..., None, :]))


@partial(jax.jit, static_argnums=2)
def _sample(a: Mixture, key: Array, shape: tuple[int, ...]) -> Array:
    a, (choice_key, noise_key) = check.in_one_dtype(a), jax.random.split(key)
    edges = jnp.cumsum(shares(a.weights), -1)
    drawn = jax.random.uniform(choice_key, shape + a.batch_shape, a.dtype)
    with jax.numpy_rank_promotion("allow"):
        chosen = (drawn[..., None] * edges[..., -1:] >= edges[..., :-1]).sum(-1)
        draws = a.components[*np.indices(a.batch_shape, sparse=True), chosen].sample(noise_key)
        return nan_unless(edges[..., -1:] > 0, draws)
