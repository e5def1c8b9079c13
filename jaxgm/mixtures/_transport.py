"""Exact optimal transport between the components of two mixtures."""

import inspect
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.formula import each_item
from jaxgm._distances.traits import declare
from jaxgm._distances.wasserstein import wasserstein
from jaxgm._linalg.derivatives import with_derivative_of
from jaxgm._linalg.scalars import nan_unless, root_unless
from jaxgm._runtime.batching import batched, batched_in_passes
from jaxgm._types import Gaussian, Mixture
from ._arguments import chosen, crossed, in_one_space
from ._simplex import Tree, optimal_tree, tree_flows

Ground = Callable[[Gaussian, Gaussian], Array]

MAX_CELLS = 2**22  # Pairs of components. A pivot looks at them all.

cheapest_tree = batched_in_passes(lambda _, *lanes: (optimal_tree(*lanes), None), (2, 1, 1))
_tree_flows = batched(tree_flows, (1, 1, 1, 1, 1))


def _costs(ground: Ground, p: Gaussian, q: Gaussian) -> Array:
    """ground² over a broadcast batch. `ground` itself need only take one pair."""
    if p.batch_shape:
        axes = [None if len(x) == 1 != len(y) else 0 for x, y in ((p, q), (q, p))]
        p, q = (x[0] if axis is None else x for x, axis in zip((p, q), axes, strict=True))
        return jax.vmap(partial(_costs, ground), tuple(axes))(p, q)
    # Squaring a root would lose the second derivative between equal components.
    if "squared" in inspect.signature(ground).parameters:
        cost = ground(p, q, squared=True)  # type: ignore[call-arg]
    else:
        cost = jnp.square(ground(p, q))
    if jnp.shape(cost):
        raise ValueError("`ground` must return one number for a pair of Gaussians.")
    return cost.astype(p.dtype)


def cells(a: Mixture, b: Mixture, ground: Ground) -> tuple[Array, Array, Array, Array]:
    """The rows, columns, flows and costs of the m + n cells that can carry mass.

    The flows have their derivative in the weights. The costs have none.
    """
    if not callable(ground):
        raise TypeError(f"`ground` must be a function, such as gm.fisher_rao, not {ground!r}.")
    m, n = a.n_components, b.n_components
    if m * n > MAX_CELLS:
        raise ValueError(
            f"{m:,} x {n:,} components are past the limit of {MAX_CELLS:,} pairs. "
            "Merge some with `reduce`."
        )
    table = lax.stop_gradient(_costs(ground, *lax.stop_gradient(crossed(a, b))))
    tree: Tree = cheapest_tree(table, a.weights, b.weights)
    linear = _tree_flows(tree.out, tree.back, tree.visit, a.weights, b.weights)
    flow = with_derivative_of(nan_unless(tree.flow >= 0, linear), tree.flow)
    row, column = tree.row, tree.column - m
    cost = jnp.take_along_axis(table.reshape(*table.shape[:-2], m * n), row * n + column, -1)
    return row, column, flow, cost


@declare(symmetric=True)
@each_item("ground", "squared")
def transport(
    a: Mixture, b: Mixture, squared: bool = False, *, ground: Ground = wasserstein
) -> Array:
    """√(min Σ πᵢⱼ ground(pᵢ, qⱼ)²) over the plans π that move the weights of `a` to those of `b`.

    It is a metric if `ground` is. With the default it is Delon and Desolneux's MW₂ (2020). `ground`
    is any distance between Gaussians, or your own JAX function of one pair. Where the best plan
    changes there is a corner, and the gradient is that of one side.

    >>> a = gm.Mixture([1, 1], gm.Gaussian([[0], [10]], [[1]]))
    >>> b = gm.Mixture([1, 1], gm.Gaussian([[13], [3]], [[1]]))
    >>> float(gm.mixtures.transport(a, b))
    3.0
    """
    a, b = in_one_space("transport", a=a, b=b)
    row, column, flow, cost = cells(a, b, ground)
    # Only the cells of the plan are differentiated.
    again = _costs(ground, chosen(a.components, row), chosen(b.components, column))
    # At a distance of 0 there is a corner in the weights, and only the slope 0 suits every side.
    flow = jnp.where((flow * cost).sum(-1, keepdims=True) == 0, lax.stop_gradient(flow), flow)
    return root_unless(squared, (flow * with_derivative_of(again, cost)).sum(-1))


@each_item("ground")
def transport_plan(a: Mixture, b: Mixture, *, ground: Ground = wasserstein) -> Array:
    """The plan π [..., m, n] behind `transport`. Rows sum to a's weights, and columns to b's.

    At most m + n - 1 entries are not zero. If several plans tie, it is one of them.
    """
    a, b = in_one_space("transport_plan", a=a, b=b)
    row, column, flow, _ = cells(a, b, ground)
    batch = [i[..., None] for i in jnp.indices(flow.shape[:-1], sparse=True)]
    plan = jnp.zeros((*flow.shape[:-1], a.n_components, b.n_components), flow.dtype)
    failed = jnp.isnan(flow).any(-1)[..., None, None]
    return nan_unless(~failed, plan.at[*batch, row, column].add(flow))
