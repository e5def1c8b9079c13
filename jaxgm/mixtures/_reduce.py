"""Merging a mixture's components."""

import operator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.merging import Groups, merge_near, merge_two
from jaxgm._distances.pair import PAIR
from jaxgm._linalg import dense, loops
from jaxgm._linalg.scalars import nan_unless
from jaxgm._runtime.batching import batched, per_device
from jaxgm._runtime.chunks import rows_of, vmap_in_chunks
from jaxgm._types import Gaussian, Mixture
from ._arguments import in_one_space

MAX_COMPONENTS = 2**14  # The time grows with the square.


def _cost(w: Array, v: Array, p: Gaussian, q: Gaussian) -> Array:
    """Runnalls' bound on the divergence that merging two components adds, on lanes."""
    merged = dense.diagonal(merge_two(w, v, p, q).chol)
    growths = (dense.add_up(jnp.log(merged / abs(dense.diagonal(x.chol)))) for x in (p, q))
    return w * next(growths) + v * next(growths)


_merged, _costs = batched(merge_two, (0, 0, *PAIR)), batched(_cost, (0, 0, *PAIR))


def _cluster(n: int, weights: Array, parts: Gaussian) -> tuple[Array, Gaussian]:
    """Merge the cheapest pair until n are left. Gives each component's group, and their Gaussians.

    No table of costs is held. Each component has a lower bound on its cheapest merge, and the one
    with the least bound is looked at again (Müllner, 2011).
    """
    index = jnp.arange(len(weights))

    def step(state: tuple) -> tuple:
        group, bounds, weights, parts = state
        i = bounds.argmin()
        costs = _costs(weights[i], weights, rows_of(parts, i), parts)
        # NaN goes first, so that the loop ends. It reaches the result through the moments.
        costs = jnp.where(jnp.isfinite(costs), costs, -jnp.inf)
        costs = jnp.where((group == index) & (index != i), costs, jnp.inf)
        j = costs.argmin()
        bounds = bounds.at[i].set(costs[j])
        merge, kept, gone = costs[j] <= bounds.min(), jnp.minimum(i, j), jnp.maximum(i, j)
        merged = _merged(weights[i], weights[j], rows_of(parts, i), rows_of(parts, j))
        bounds, weights, parts = jax.tree.map(
            lambda x, new: x.at[kept].set(jnp.where(merge, new, x[kept])),
            (bounds, weights, parts),
            (-jnp.inf, weights[i] + weights[j], merged),
        )
        group = jnp.where(merge & (group == gone), kept, group)
        return group, jnp.where(group == index, bounds, jnp.inf), weights, parts

    start = index, jnp.full_like(weights, -jnp.inf), weights, parts
    group, _, _, parts = loops.while_loop(lambda s: (s[0] == index).sum() > n, step, start)
    left = group == index
    return (jnp.cumsum(left) - 1)[group], rows_of(parts, jnp.nonzero(left, size=n))


def _reduce_one(n: int, a: Mixture) -> Mixture:
    group, merged = _cluster(n, *lax.stop_gradient((a.weights, a.components)))
    add = partial(jax.ops.segment_sum, segment_ids=group, num_segments=n)
    totals = add(a.weights)
    mass = jnp.where(totals[group] == 0, 1, a.weights)
    # Taking the moments again gives the derivatives.
    merged = merge_near(merged, Groups(a.components, mass / add(mass)[group], group, n))
    ok = jnp.isfinite(merged.chol).all() & jnp.isfinite(merged.mean).all()
    return jax.tree.map(partial(nan_unless, ok), Mixture._unchecked(totals, merged))


@jax.jit(static_argnums=1)
def _reduce(a: Mixture, n: int) -> Mixture:
    (a,) = in_one_space("reduce", a=a)
    if not 1 <= n <= a.n_components:
        raise ValueError(f"`n_components` must be from 1 to a's {a.n_components}, not {n}.")
    if a.n_components > MAX_COMPONENTS:
        raise ValueError(f"{a.n_components:,} components are past the limit of {MAX_COMPONENTS:,}.")
    if n == a.n_components:
        return a
    ranks = Mixture._unchecked(1, Gaussian._unchecked(2, 3))
    return per_device(partial(vmap_in_chunks, partial(_reduce_one, n), (ranks,)), (ranks,))(a)


def reduce(a: Mixture, n_components: int) -> Mixture:
    """`a` with `n_components` components, and the same overall mean and covariance.

    It merges two components at a time, into the Gaussian with their moments. It takes the pair with
    the least bound on the divergence that this adds (Runnalls, 2007), which is affine invariant.
    The result keeps the order of each group's first member. Under `jit`, `n_components` is static.

    >>> a = gm.Mixture([1, 1, 2], gm.Gaussian([[0], [2], [50]], [[1]]))
    >>> gm.mixtures.reduce(a, 2).components.mean.round(6).tolist()
    [[1.0], [50.0]]
    """
    return _reduce(a, operator.index(n_components))
