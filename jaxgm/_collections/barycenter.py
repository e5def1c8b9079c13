"""The Gaussian that is nearest, in the mean square, to weighted others."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm._distances.merging import Groups
from jaxgm._distances.traits import DECLARED, Geometry, Metric, Traits, traits_of
from jaxgm._geometry.fisher_rao.distance import fisher_rao
from jaxgm._linalg.derivatives import differentiated_as, implicit, solve_densely
from jaxgm._linalg.methods import precise_matmul
from jaxgm._runtime import host
from jaxgm._runtime.batching import per_device
from jaxgm._runtime.chunks import rows_of, select_rows
from jaxgm._runtime.compiling import jit
from jaxgm._runtime.devices import whole
from jaxgm._types import GAUSSIAN, Gaussian, are_diagonal, by_axis, check, from_axes
from jaxgm._types.mixture import shares
from . import arguments
from .descent import MAX_STEPS, descend, mean_of


def _grouped(items: Gaussian, parts: Any) -> Groups:
    """A group for each row of `items` and of their shares, both [groups, n], in NumPy or JAX."""
    xp, (number, n) = parts.__array_namespace__(), parts.shape
    flat = jax.tree.map(lambda x: x.reshape(number * n, *x.shape[2:]), items)
    return Groups(flat, parts.ravel(), xp.repeat(xp.arange(number), n), number)


def _pooled(items: Gaussian, parts: Any) -> Gaussian:
    """Each row's mean and covariance as a mixture, by one QR. The host compiles nothing for it."""
    xp = parts.__array_namespace__()
    mean = (parts[..., None] * items.mean).sum(1)
    rows = xp.concatenate([items.chol.mT, (items.mean - mean[:, None])[:, :, None]], 2)
    rows = (xp.sqrt(parts)[..., None, None] * rows).reshape(len(parts), -1, items.dim)
    upper = xp.linalg.qr(rows, mode="r")
    return Gaussian._unchecked(mean, upper.mT * xp.sign(xp.linalg.diagonal(upper))[:, None])


def _by_descent(geometry: Geometry, rtol: float, items: Gaussian, parts: Any) -> Gaussian:
    """For the same arguments. It has no derivative."""
    groups = _grouped(items, parts)
    start = rows_of(items, (np.arange(groups.number), parts.argmax(1)))
    two = (parts > 0).sum(1) <= 2
    if not geometry.euclidean_means:
        # There may be several minima. From one of two items, it follows their shortest geodesic.
        start = select_rows(two, start, _pooled(items, parts))
    centres, reached = descend(geometry, rtol, groups, start, two, MAX_STEPS)
    xp = parts.__array_namespace__()
    ok = reached & xp.isfinite(items.mean).all((1, 2)) & xp.isfinite(items.chol).all((1, 2, 3))
    return select_rows(ok, centres, Gaussian._unchecked(np.nan, np.nan))


def _with_derivatives(geometry: Geometry, rtol: float, items: Gaussian, parts: Array) -> Gaussian:
    """The same for one group, moving with the arguments so that the mean velocity stays zero."""
    centre, k = _by_descent(geometry, rtol, *lax.stop_gradient((items, parts))), items.dim
    product, group = partial(precise_matmul, centre.chol), _grouped(items, parts)

    def near(x: Array) -> Gaussian:
        shear = jnp.eye(k, dtype=x.dtype) + jnp.tril(x[k:].reshape(k, k))
        return Gaussian._unchecked(centre.mean + product(x[:k]), product(shear[None]))

    def velocity(x: Array) -> Array:
        _, v = mean_of(group, *geometry.log(near(x), group.items, rtol))
        return jnp.concatenate([v.mean[0], jnp.tril(v.cov[0]).ravel()])

    return near(implicit(velocity, jnp.zeros(k + k * k, items.dtype), solve_densely))


@jit(0)
def _traced(traits: Traits, items: Gaussian, weights: Array) -> Gaussian:
    def run(items: Gaussian, weights: Array) -> Gaussian:
        row = rows_of((items, shares(weights)), None)
        if traits.centre:
            return rows_of(traits.centre(_grouped(*row)), 0)
        settings: Any = traits.geometry, traits.rtol
        full, quick = (partial(f, *settings) for f in (_with_derivatives, _by_descent))
        return rows_of(differentiated_as(full, quick)(*row), 0)

    def on_sets(items: Gaussian, weights: Array) -> Gaussian:
        shape, each = jnp.broadcast_shapes(items.batch_shape, weights.shape), run
        for _ in shape[:-1]:
            each = jax.vmap(each)
        return each(items._broadcast_to(shape), jnp.broadcast_to(weights, shape))

    ranks = Gaussian._unchecked(2, 3), 1
    return per_device(on_sets, ranks)(*jax.tree.map(whole, (items, weights), ranks))


def _from_the_host(traits: Traits, items: Gaussian, weights: np.ndarray) -> Gaussian:
    *batch, n = shape = np.broadcast_shapes(items.batch_shape, weights.shape)

    def in_rows(x: np.ndarray, rank: int) -> np.ndarray:
        core = x.shape[x.ndim - rank :]
        return np.broadcast_to(x, shape + core).reshape(-1, n, *core)

    weights = weights / weights.max(-1, keepdims=True)
    rows = jax.tree.map(in_rows, (items, weights / weights.sum(-1, keepdims=True)), (GAUSSIAN, 0))
    settings: Any = traits.geometry, traits.rtol
    centres = traits.centre(_grouped(*rows)) if traits.centre else _by_descent(*settings, *rows)
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), centres)


def checked(metric: Metric, gaussians: Any, weights: ArrayLike | None) -> tuple[Traits, Any, Any]:
    """The traits of a metric that has barycentres, the items, and the weights [..., n].

    Diagonal items stay so only if their barycentres are.
    """
    if not ((traits := traits_of(metric)).geometry or traits.centre):
        able = (f"gm.{f.__name__}" for f in DECLARED if (t := traits_of(f)).geometry or t.centre)
        raise ValueError(f"`metric` must be one of {', '.join(sorted(able))}.")
    gaussians = arguments.for_metric(metric, "gaussians", gaussians)
    check.instance("gaussians", gaussians, Gaussian)
    if (batch := gaussians.batch_shape)[-1:] in ((), (0,)):
        raise ValueError(f"`gaussians` must be a batch of at least one, not {batch}.")
    mass = check.as_weights(weights, batch[-1], gaussians.dtype)
    check.broadcast_batches(gaussians=batch, weights=mass.shape)
    items = check.in_one_dtype(gaussians)
    return traits, items if traits.separable and are_diagonal(items) else items.to_dense(), mass


def _centre(traits: Traits, items: Any, weights: Any) -> Gaussian:
    if are_diagonal(items):
        axes = host.in_numpy(lambda p: by_axis(jax.tree.map(lambda x: x.mT, p)), items)
        return host.in_numpy(from_axes, _centre(traits, axes, weights[..., None, :]))
    if host.suits(items, weights):
        return host.in_numpy(partial(_from_the_host, traits), items, weights)
    return _traced(traits, items, weights)


def barycenter(
    gaussians: Gaussian | Sequence[Gaussian],
    weights: ArrayLike | None = None,
    *,
    metric: Metric = fisher_rao,
    rtol: float | None = None,
) -> Gaussian:
    """The c that minimises Σ weights[i] metric(gaussians[i], c)², over the last batch axis.

    `weights` [..., n] are non-negative and in any units. `metric` is `fisher_rao`, `wasserstein` or
    `kl`. `kl` is not squared, and gives the mean and covariance of the mixture. The result is
    differentiable in both arguments, and is NaN if the descent fails.

    The descent ends when the mean velocity towards the items has fallen to `rtol` of what it was at
    the start, and to `rtol` in Fisher length. The default is `fisher_rao`'s.

    Diagonal Gaussians have a diagonal barycentre, found in O(k), under `wasserstein` and under
    `diagonal_fisher_rao`. Under the other two it has correlations.

    Under `fisher_rao`, items that are far apart can leave several local minima, and this is one.

    >>> c = gm.barycenter(gm.Gaussian([[0], [0]], [[[1]], [[16]]]))
    >>> round(float(c.cov[0, 0]), 6)
    4.0
    """
    traits, items, mass = checked(metric, gaussians, weights)
    rtol = check.tolerance(traits.rtol if rtol is None else rtol, items.dtype)
    return _centre(traits._replace(rtol=rtol), items, mass)
