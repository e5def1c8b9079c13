"""What the functions of mixtures do first: check the arguments, and line them up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg.derivatives import corrected
from jaxgm._linalg.scalars import nan_unless
from jaxgm._types import Gaussian, check
from jaxgm._types.mixture import Mixture, filled_up, shares, stacked


def aligned(**named: Any) -> list[Mixture]:
    """The mixtures in one dtype, with equally many batch axes, and weights that sum to 1.

    An optimizer that steps a Mixture's leaves does not keep that sum.
    """
    for name, value in named.items():
        hint = " For one Gaussian p, use gm.Mixture([1], [p])." * isinstance(value, Gaussian)
        check.instance(name, value, Mixture, hint=hint)
    depth = len(check.broadcast_batches(**{name: a.batch_shape for name, a in named.items()}))

    def align(a: Mixture) -> Mixture:
        extra = range(depth - len(a.batch_shape))
        a = jax.tree.map(lambda leaf: lax.expand_dims(leaf, extra), a)
        return Mixture._unchecked(shares(a.weights), a.components)

    return [align(a) for a in check.in_one_dtype(list(named.values()))]


def in_one_space(function: str, **named: Any) -> list[Mixture]:
    """`aligned`, for a function that compares every component with every other."""
    mixtures = aligned(**named)
    if len({k for a in mixtures for k in a.dims}) > 1:
        listed = " and ".join(f"`{name}` has {sorted(set(a.dims))}" for name, a in named.items())
        raise ValueError(
            f"`{function}` needs all components to have the same dimension, but {listed}. Use "
            "`projected_distance`, or `fisher_rao` if both have the same set of dimensions."
        )
    return mixtures


def by_component(f: Callable[..., Array], *mixtures: Mixture) -> Array:
    """[..., m]: f of the components at each position. Those of a dimension go in one call."""
    if isinstance(mixtures[0].components, Gaussian):
        return f(*(a.components for a in mixtures))
    dims = mixtures[0].dims
    columns: dict[int, Array] = {}
    for k in set(dims):
        places = [i for i, dim in enumerate(dims) if dim == k]
        values = f(*(stacked([a.components[i] for i in places]) for a in mixtures))
        columns |= {i: values[..., n] for n, i in enumerate(places)}
    return jnp.stack([columns[i] for i in range(len(dims))], -1)


class Group(NamedTuple):
    """The components of one dimension, as mixtures of equal counts, and their total weights."""

    a: Mixture
    b: Mixture
    weight_in_a: Array
    weight_in_b: Array


def by_dimension(a: Mixture, b: Mixture) -> list[Group]:
    """Aligned mixtures, in parts that do not overlap, by rising dimension."""
    dims = sorted(set(a.dims))
    if dims != sorted(set(b.dims)):
        raise ValueError(
            f"`a` has components of dimensions {dims}, but `b` has {sorted(set(b.dims))}. Use "
            "`projected_distance`, which needs no pairing."
        )

    def part(x: Mixture, k: int) -> tuple[Mixture, Array]:
        if len(dims) == 1:
            return x, jnp.ones(x.batch_shape, x.dtype)
        places = [i for i, dim in enumerate(x.dims) if dim == k]
        weights = x.weights[..., np.array(places)]
        total = weights.sum(-1)
        own = shares(jnp.where(total[..., None] == 0, 1, weights))
        return Mixture._unchecked(own, stacked([x.components[i] for i in places])), total

    def group(k: int) -> Group:
        (x, w), (y, v) = part(a, k), part(b, k)
        count = max(x.n_components, y.n_components)
        return Group(filled_up(x, count), filled_up(y, count), w, v)

    return list(map(group, dims))


def chosen(p: Gaussian, index: Array) -> Gaussian:
    """The components that `index` [..., s] names in each mixture."""
    return jax.tree.map(
        lambda x: jnp.take_along_axis(
            x, lax.expand_dims(index, range(index.ndim, x.ndim)), index.ndim - 1
        ),
        p,
    )


def crossed(a: Mixture, b: Mixture) -> tuple[Gaussian, Gaussian]:
    """The components of both, to broadcast to [..., m, n]."""
    return a.components[..., :, None], b.components[..., None, :]


def zero_if_same(a: Mixture, b: Mixture, x: Array) -> Array:
    """Clear the rounding from a difference of terms that is zero for a = b."""
    if a.n_components != b.n_components:
        return x
    depth = len(a.batch_shape)
    equal = jax.tree.map(lambda u, v: (u == v).all(tuple(range(depth, u.ndim))), a, b)
    return corrected(x, jnp.where(jnp.stack(jax.tree.leaves(equal)).all(0), 0, x))


def as_share(t: Any, dtype: np.dtype, **batches: tuple[int, ...]) -> Any:
    """A share of the way from one mixture to another. Traced, one outside [0, 1] is NaN."""
    share = check.cast(check.as_array("t", t), dtype)
    check.broadcast_batches(**batches, t=share.shape)
    if check.is_traced(share):
        return nan_unless((share >= 0) & (share <= 1), share)
    check.refuse(~(abs(np.asarray(share) - 0.5) <= 0.5), "t", "must be from 0 to 1.")
    return share


def without_derivative(values: Any, reason: str) -> Any:
    """`values`, which raise NotImplementedError if they are differentiated."""

    def refuse(*_: Any) -> Any:
        raise NotImplementedError(reason)

    same = jax.custom_jvp(lambda x: x)
    same.defjvp(refuse)
    return same(values)
