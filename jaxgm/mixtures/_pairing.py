"""The pairing of components that gives the least closed-form distance: a linear assignment."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._join import squared_chords
from ._transport import cheapest_tree

ALL_TRIED = 5  # Up to this many components, trying every pairing compiles sooner than the simplex.


def permutations(m: int) -> np.ndarray:
    """[m!, m], the identity first."""
    return np.array(list(itertools.permutations(range(m))), np.int32)


def best_pairing(w: Array, v: Array, squares: Array) -> Array:
    """[..., m]: each row's column, for weights [..., m] and squared distances [..., m, m]."""
    costs = squared_chords(*lax.stop_gradient((w[..., :, None], v[..., None, :], squares)))[0]
    m = costs.shape[-1]
    if m <= ALL_TRIED:
        tried = permutations(m)
        return jnp.asarray(tried)[costs[..., np.arange(m), tried].sum(-1).argmin(-1)]
    # With unit masses the cheapest plan is a permutation.
    tree = cheapest_tree(costs, *[jnp.ones(costs.shape[:-1], costs.dtype)] * 2)
    rows = lax.broadcasted_iota(tree.row.dtype, (*costs.shape[:-1], 1), costs.ndim - 2)
    used = (tree.flow[..., None, :] > 0.5) & (tree.row[..., None, :] == rows)
    return jnp.where(used, tree.column[..., None, :] - m, 0).max(-1)
