"""The transportation problem, by the network simplex method, on lanes.

The nodes are the m rows and then the n columns. A basis is a spanning tree, held as a walk around
it that crosses each edge once in each direction (an Euler tour). Whether an edge lies between two
nodes is then a comparison of times, and a pivot shifts ranges of times. So there are no pointers to
chase, and every lane runs the same few operations on arrays of length m + n.

Ties are broken by Orden's perturbation: each mass carries a whole multiple of an infinitesimal. No
basis is then degenerate, so the method cannot cycle.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import loops
from jaxgm._linalg.dense import every
from jaxgm._linalg.scalars import epsilon

# Pivots for each node. A lane that is past this has failed.
_MAX_PIVOTS = 200
# A remainder within this many roundings of the mass that it came from is zero.
_NOISE = 8


class Tree(NamedTuple):
    """Each field is [m + n, lanes]. There is one edge fewer: the spare has no flow."""

    row: Array  # The nodes that an edge joins.
    column: Array
    out: Array  # When the tour crosses an edge from its row to its column, and back.
    back: Array
    flow: Array
    perturbation: Array  # The infinitesimal part of the flow.
    visit: Array  # A time at which the tour is at a node.


class _Double(NamedTuple):
    """high + low, with twice the digits. A far component must not hide the costs of near ones."""

    high: Array
    low: Array

    def plus(self, other: "_Double") -> "_Double":
        total = self.high + other.high
        part = total - self.high
        lost = (self.high - (total - part)) + (other.high - part)
        return _Double(total, self.low + other.low + lost)

    def only(self, where: Array) -> "_Double":
        return _Double(jnp.where(where, self.high, 0), jnp.where(where, self.low, 0))


def _numbers(a: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, a.shape, 0)


def _at(a: Array, index: Array) -> Array:
    """a[index] in each lane. Like `index`, it is [1, lanes]."""
    return jnp.take_along_axis(a, index, 0, mode="promise_in_bounds")


def _least(a: Array) -> tuple[Array, Array]:
    """The minimum over the first axis, and its first index."""
    value = a.min(0, keepdims=True)
    return value, jnp.where(a == value, _numbers(a), len(a) - 1).min(0, keepdims=True)


def _least_cell(table: Array) -> tuple[Array, Array]:
    """The minimum of a table, and its place as an index into the flattened table."""
    return _least(table.reshape(-1, table.shape[-1]))


def _cell(cost: Array, index: Array) -> tuple[Array, Array, Array]:
    """The row node, column node and cost at a flat index."""
    m, n = map(jnp.int32, cost.shape[:2])
    return lax.div(index, n), m + lax.rem(index, n), _at(cost.reshape(-1, cost.shape[-1]), index)


def _greedy(cost: Array, mass: Array) -> tuple[Tree, _Double]:
    """A first basis and its potentials, from filling the cheapest open cell again and again.

    Each step exhausts one node. Its subtree is hung from the other, by the edge of its own number.
    """
    m, n = cost.shape[:2]
    node, zero = _numbers(mass), jnp.zeros_like(mass)
    zeros = jnp.zeros_like(node)
    perturbation = jnp.where(node < m, n, jnp.where(node < m + n - 1, 1, m * n - n + 1)) + zeros

    def step(_: int, state: tuple) -> tuple:
        tree, potential, group, length = state
        is_open = group == node
        closed = jnp.where(is_open, 0, jnp.inf).astype(cost.dtype)
        i, j, price = _cell(cost, _least_cell(cost + closed[:m, None] + closed[None, m:])[1])
        # Until a node is exhausted, the flow in its slot is the mass that it has left.
        gap = _at(tree.flow, i) - _at(tree.flow, j)
        tied = abs(gap) <= _NOISE * epsilon(cost) * jnp.maximum(_at(mass, i), _at(mass, j))
        tie = _at(tree.perturbation, i) - _at(tree.perturbation, j)
        rows, columns = (part.sum(0, keepdims=True) for part in (is_open[:m], is_open[m:]))
        row_ends = (columns == 1) | ((rows > 1) & jnp.where(tied, tie < 0, gap < 0))
        child, parent = jnp.where(row_ends, i, j), jnp.where(row_ends, j, i)
        down = _at(length, parent)
        up = down + _at(length, child) + 1
        moved, new, kept = group == child, node == child, node == parent
        shift = jnp.where(moved, down + 1, 0)
        left = jnp.where(tied, 0, jnp.maximum(jnp.where(row_ends, -gap, gap), 0))
        tree = Tree(
            jnp.where(new, i, tree.row),
            jnp.where(new, j, tree.column),
            jnp.where(new, jnp.where(row_ends, up, down), tree.out + shift),
            jnp.where(new, jnp.where(row_ends, down, up), tree.back + shift),
            jnp.where(kept, left, tree.flow),
            jnp.where(kept, jnp.where(row_ends, -tie, tie), tree.perturbation),
            tree.visit + shift,
        )
        potential = potential.plus(_Double(jnp.where(row_ends, price, -price), zero).only(moved))
        return tree, potential, jnp.where(moved, parent, group), jnp.where(kept, up + 1, length)

    bare = Tree(zeros, zeros + m, zeros, zeros, mass, perturbation, zeros)
    start = bare, _Double(zero, zero), node, zeros
    tree, potential, group, _ = loops.fori_loop(0, m + n - 1, step, start)
    return tree._replace(flow=jnp.where(group == node, 0, tree.flow)), potential


def _pivot(tree: Tree, i: Array, j: Array, active: Array) -> tuple[Tree, Array]:
    """Bring in the edge from row i to column j. Also returns the nodes that it re-hangs.

    With the tour starting at i, the edge that leaves is crossed at times a and b, and j is visited
    at p, between them. The tour A, a, B, (p) C, b, D becomes: new edge, C, B, new edge, A, D.
    """
    period, start = 2 * len(tree.visit) - 2, _at(tree.visit, i)
    out, back, visit = (
        jnp.where(t < start, t + period, t) - start for t in (tree.out, tree.back, tree.visit)
    )
    p = _at(visit, j)
    loses, gains = (out < p) & (p <= back) & active, (back < p) & (p <= out) & active
    amount = jnp.where(loses, tree.flow, jnp.inf).min(0, keepdims=True)
    empties = loses & (tree.flow - amount <= _NOISE * epsilon(amount) * tree.flow)
    tie, slot = _least(jnp.where(empties, tree.perturbation, jnp.iinfo(jnp.int32).max))
    a, b, new = _at(out, slot), _at(back, slot), (_numbers(out) == slot) & active

    def retimed(t: Array) -> Array:
        inside = jnp.where(t < p, t + b - p - a, t + 1 - p)
        return jnp.where(active & (t <= b), jnp.where(t <= a, t + b - a + 1, inside), t)

    def pushed(x: Array, by: Array) -> Array:
        return jnp.where(new, by, jnp.where(gains, x + by, jnp.where(loses, x - by, x)))

    moved = (a < visit) & (visit <= b) & active
    visit = retimed(visit)
    return Tree(
        jnp.where(new, i, tree.row),
        jnp.where(new, j, tree.column),
        jnp.where(new, 0, retimed(out)),
        jnp.where(new, b - a, retimed(back)),
        jnp.where(empties & ~new, 0, pushed(tree.flow, amount)),
        pushed(tree.perturbation, tie),
        jnp.where(visit == period, 0, visit),
    ), moved


def _resolution(cost: Array) -> float:
    """The least gain that a pivot is sure of, as a share of the greatest cost."""
    return 16 * sum(cost.shape[:2]) * epsilon(cost) ** 2


def _by_pivots(cost: Array, supply: Array, demand: Array) -> Tree:
    m, n = cost.shape[:2]
    mass, eps = jnp.concatenate([supply, demand]), epsilon(cost)
    valid = every(jnp.isfinite(cost)) & every(mass >= 0)
    top = cost.max((0, 1), keepdims=True)
    # Barring the cells between two empty nodes leaves each with the potential of its first mass.
    barred = (supply == 0)[:, None] & (demand == 0)[None]
    cost = jnp.where(barred, 3, cost / jnp.where(top > 0, top, 1))
    cost = jnp.where(valid[None, None], cost, 0)
    lenient = cost * (1 + 4 * eps) + _resolution(cost)

    def entering(potential: _Double) -> tuple[Array, Array]:
        high, low = (x[:m, None] - x[None, m:] for x in potential)
        value, index = _least_cell(lenient - high - low)
        return index, (value < 0) & valid[None]

    def improve(state: tuple) -> tuple:
        tree, potential, index, active, count = state
        i, j, price = _cell(cost, index)
        change = _Double(*(_at(x, i) for x in potential))
        change = change.plus(_Double(*(-_at(x, j) for x in potential)))
        change = change.plus(_Double(-price, jnp.zeros_like(price)))
        tree, moved = _pivot(tree, i, j, active)
        potential = potential.plus(change.only(moved))
        # Folding `low` back in keeps it as small as a rounding of `high`.
        potential = _Double(potential.high, 0 * mass).plus(_Double(potential.low, 0 * mass))
        return tree, potential, *entering(potential), count + 1

    tree, potential = _greedy(cost, mass)
    tree, _, _, unfinished, _ = loops.while_loop(
        lambda state: state[3].any() & (state[4] < _MAX_PIVOTS * (m + n)),
        improve,
        (tree, potential, *entering(potential), 0),
    )
    return tree._replace(flow=jnp.where(valid[None] & ~unfinished, tree.flow, jnp.nan))


def optimal_tree(cost: Array, supply: Array, demand: Array) -> Tree:
    """The cheapest basis for costs [m, n] ≥ 0 and masses of one total. A failure has NaN flows.

    A vast cost that the plan does not use can hide the small ones. Then it is solved again, with
    the costs capped at 2 (m + n) times the greatest in use. No cheapest plan pays that much.
    """
    m, n = cost.shape[:2]

    def solve(state: tuple[Tree, Array, Array]) -> tuple[Tree, Array, Array]:
        top = state[1]
        capped = jnp.where(jnp.isfinite(cost), jnp.minimum(cost, top[None, None]), cost)
        tree = _by_pivots(capped, supply, demand)
        cells = _at(cost.reshape(m * n, -1), tree.row * n + tree.column - m)
        total = (tree.flow * cells).sum(0)
        cap = 2 * (m + n) * jnp.where(tree.flow > 0, cells, 0).max(0)
        again = (_resolution(cost) * top > epsilon(cost) * total) & (total > 0) & (cap < top / 2)
        return tree, jnp.where(again, cap, top), again.any()

    zeros = jnp.zeros((m + n, cost.shape[-1]), jnp.int32)
    none = Tree(zeros, zeros, zeros, zeros, zeros.astype(cost.dtype), zeros, zeros)
    return loops.while_loop(lambda state: state[2], solve, (none, cost.max((0, 1)), True))[0]


def tree_flows(out: Array, back: Array, visit: Array, supply: Array, demand: Array) -> Array:
    """The flows, linear in the masses: an edge carries the surplus on its row's side."""
    lanes = lax.broadcasted_iota(jnp.int32, visit.shape, 1)
    timeline = jnp.zeros((2 * len(visit), visit.shape[1]), supply.dtype)
    so_far = jnp.cumsum(timeline.at[visit, lanes].add(jnp.concatenate([supply, -demand])), 0)
    return so_far[out, lanes] - so_far[back, lanes]
