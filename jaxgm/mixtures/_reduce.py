"""Merging a mixture's components."""

import operator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.moments import refined
from jaxgm._distances.pair import PAIR_RANKS, Pair
from jaxgm._gaussian import Gaussian
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched
from jaxgm._linalg.chunks import item_by_item
from jaxgm._linalg.scalars import nan_unless
from jaxgm._mixture import Mixture
from jaxgm.mixtures._arguments import in_one_space

MAX_COMPONENTS = 2**14  # The time grows with the square.


def _merge(w: Array, v: Array, *lanes: Array) -> tuple[Array, Array, Array]:
    """The mean and factor of two merged components, and Runnalls' bound on the KL that it costs."""
    pair, total = Pair(*lanes), w + v
    s, t = (jnp.where(total > 0, x / total, 0.5) for x in (w, v))
    offset = pair.mean_q - pair.mean_p
    parts = (s, pair.chol_p), (t, pair.chol_q), (s * t, offset[:, None])
    chol = dense.gram_factor(jnp.concatenate([jnp.sqrt(x)[None, None] * c for x, c in parts], 1))
    growth_p, growth_q = (
        dense.add_up(jnp.log(dense.diagonal(chol) / abs(dense.diagonal(c))))
        for c in (pair.chol_p, pair.chol_q)
    )
    mean = dense.select(s >= t, pair.mean_p + t[None] * offset, pair.mean_q - s[None] * offset)
    return mean, chol, w * growth_p + v * growth_q


_merged = batched(_merge, (0, 0, *PAIR_RANKS))
_merge_cost = batched(lambda *lanes: _merge(*lanes)[2], (0, 0, *PAIR_RANKS))


def _cluster(n: int, weights: Array, mean: Array, chol: Array) -> tuple[Array, Array, Array]:
    """Merge the cheapest pair until n are left. Gives each component's group, and their Gaussians.

    No table of costs is held. Each component has a lower bound on its cheapest merge, and the one
    with the least bound is looked at again (Müllner, 2011).
    """
    index = jnp.arange(len(weights))

    def step(state: tuple) -> tuple:
        group, bounds, weights, mean, chol = state
        i = bounds.argmin()
        costs = _merge_cost(weights[i], weights, mean[i], chol[i], mean, chol)
        # NaN goes first, so that the loop ends. It reaches the result through the moments.
        costs = jnp.where(jnp.isfinite(costs), costs, -jnp.inf)
        costs = jnp.where((group == index) & (index != i), costs, jnp.inf)
        j = costs.argmin()
        bounds = bounds.at[i].set(costs[j])
        merge = costs[j] <= bounds.min()
        kept, gone = jnp.minimum(i, j), jnp.maximum(i, j)
        joined = _merged(weights[i], weights[j], mean[i], chol[i], mean[j], chol[j])[:2]
        new = -jnp.inf, weights[i] + weights[j], *joined
        bounds, weights, mean, chol = (
            x.at[kept].set(jnp.where(merge, value, x[kept]))
            for x, value in zip((bounds, weights, mean, chol), new, strict=True)
        )
        group = jnp.where(merge & (group == gone), kept, group)
        return group, jnp.where(group == index, bounds, jnp.inf), weights, mean, chol

    start = index, jnp.full_like(weights, -jnp.inf), weights, mean, chol
    group, _, _, mean, chol = lax.while_loop(lambda s: (s[0] == index).sum() > n, step, start)
    (left,) = jnp.nonzero(group == index, size=n)
    return (jnp.cumsum(group == index) - 1)[group], mean[left], chol[left]


def _reduce_one(n: int, weights: Array, mean: Array, chol: Array) -> tuple[Array, Array, Array]:
    group, *frames = _cluster(n, *lax.stop_gradient((weights, mean, chol)))
    add = partial(jax.ops.segment_sum, segment_ids=group, num_segments=n)
    totals = add(weights)
    mass = jnp.where(totals[group] == 0, 1, weights)
    share = mass / add(mass)[group]
    # Taking the moments again gives the derivatives.
    mean, chol = refined((frames[0], frames[1]), Gaussian._unchecked(mean, chol), share, group)
    ok = jnp.isfinite(chol).all() & jnp.isfinite(mean).all()
    return nan_unless(ok, totals), nan_unless(ok, mean), nan_unless(ok, chol)


@partial(jax.jit, static_argnums=1)
def _reduce(a: Mixture, n: int) -> Mixture:
    (a,) = in_one_space("reduce", a=a)
    if not 1 <= n <= a.n_components:
        raise ValueError(f"`n_components` must be from 1 to a's {a.n_components}, not {n}.")
    if a.n_components > MAX_COMPONENTS:
        raise ValueError(f"{a.n_components:,} components are past the limit of {MAX_COMPONENTS:,}.")
    if n == a.n_components:
        return a
    arrays = jax.tree.leaves(a)
    weights, *components = item_by_item(lambda x: _reduce_one(n, *x), arrays, (1, 2, 3))
    return Mixture._unchecked(weights, Gaussian._unchecked(*components))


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
