"""Steps over all the points of a fit, a block at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgm._linalg import loops
from jaxgm._runtime.chunks import padded
from jaxgm._runtime.compiling import jit
from ._e_step import Scores, Sums, expect, expect_among, expect_apart, no_sums
from ._m_step import Variance, maximise
from ._points import Block, Points
from ._state import State, log_constant, parameter_count

_MOST_AT_ONCE = 32  # Steps in one call, within this many products, so that Ctrl-C is answered.
_MOST_PRODUCTS = 2**28


@jit()
def _add(state: State, total: Sums, *block: Any) -> Sums:
    return jax.tree.map(jnp.add, total, expect(state, *block))


@jit(2)
def _add_apart(state: State, total: Sums, rough: bool, *block: Any) -> tuple[Sums, Scores]:
    sums, scores = expect_apart(state, *block, rough=rough)
    return jax.tree.map(jnp.add, total, sums), scores


_add_sparse = jax.jit(expect_among, static_argnums=2, donate_argnums=1)


@jax.jit(static_argnums=2)
def _maximise(state: State, totals: list[Sums], all_own: bool, variance: Variance | None) -> Any:
    return maximise(state, jax.tree.map(lambda *x: sum(x), *totals), all_own, variance)[:3]


def _mean_log_density(points: Points, state: State, total: Any) -> Any:
    """From the sum over the points in standard coordinates."""
    if not np.isfinite(total).all():
        raise ValueError(
            f"The likelihood is out of the range of {points.dtype}: some points are too "
            "far from every component. Remove outliers, use float64, or pass a nearer `init`."
        )
    return total / points.n + float(log_constant(state))


class Pass:
    """The outcome of an E step: `log_likelihood`, and the M step that follows from it.

    All but `over_all` give each point's best component in `labels`, and its share in `shares`.
    """

    totals: list[Sums]
    all_own: bool
    log_likelihood: float
    kept: np.ndarray

    def __init__(self, points: Points, state: State) -> None:
        self.points, self.host = points, state
        # For a few blocks, passing the arrays each time is quicker than placing them once.
        self.state = jax.device_put(state) if len(points.slices) > 8 else state
        self.labels, self.shares = np.empty(points.n, np.int32), np.empty(points.n, np.float32)

    def _label(self, block: Block, scores: Scores) -> None:
        self.labels[block.rows] = np.asarray(scores.best)[: block.count]
        self.shares[block.rows] = np.asarray(scores.share)[: block.count]

    def _run(self, add: Callable[[Sums, Block], Sums], parts: int, all_own: bool) -> "Pass":
        self.totals = self.points.fold(add, lambda: no_sums(self.state, parts))
        self.all_own = all_own
        total = sum(float(sums.log_likelihood) for sums in self.totals)
        self.log_likelihood = float(_mean_log_density(self.points, self.host, total))
        return self

    def over_all(self) -> "Pass":
        """Every point meets every component."""

        def add(total: Sums, block: Block) -> Sums:
            return _add(self.state, total, block.points, block.weights, block.count)

        return self._run(add, 1, all_own=False)

    def apart(self, *, rough: bool) -> "Pass":
        """Every point meets every sphere, whose inner points are summed apart."""

        def add(total: Sums, block: Block) -> Sums:
            arrays = block.points, block.weights, block.count
            total, scores = _add_apart(self.state, total, rough, *arrays)
            self._label(block, scores)
            return total

        return self._run(add, 2, all_own=False)

    def among(self, offers: Callable[[Block], np.ndarray], keep: int) -> "Pass":
        """Each point meets the components that it is offered, and `kept` holds its best `keep`."""
        self.kept = np.empty((self.points.n, keep), np.int32)

        def add(total: Sums, block: Block) -> Sums:
            offered = padded(offers(block).astype(np.int32), self.points.size, 0)
            total, (scores, kept) = _add_sparse(
                self.state, total, keep, block.points, block.weights, block.count, offered
            )
            self._label(block, scores)
            self.kept[block.rows] = np.asarray(kept)[: block.count]
            return total

        return self._run(add, 2, all_own=True)

    def maximised(self, variance: Variance | None = None) -> State:
        arrays = _maximise(self.state, self.totals, self.all_own, variance)
        return self.host.with_components(*map(np.asarray, arrays))


class Steps(NamedTuple):
    """One or more steps of EM, with the live components and the likelihood before each."""

    counts: Any
    log_likelihoods: Any
    before: State  # The last step.
    after: State


@jit()
def _repeat(state: State, most: Any, last: Any, tol: Any, *block: Any) -> Any:
    def step(carry: Any) -> Any:
        i, counts, totals, _, before = carry
        sums = expect(state.with_components(*before), *block)
        counts = counts.at[i].set((before[0] > 0).sum(dtype=jnp.int32))
        after = maximise(state.with_components(*before), sums)[:3]
        return i + 1, counts, totals.at[i + 1].set(sums.log_likelihood), before, after

    def goes_on(carry: Any) -> Any:
        i, _, totals, *_ = carry
        return (i == 0) | ((i < most) & (abs(totals[i] - totals[i - 1]) >= tol))

    counts, totals = jnp.zeros(_MOST_AT_ONCE, jnp.int32), jnp.full(_MOST_AT_ONCE + 1, last)
    return loops.while_loop(goes_on, step, (jnp.int32(0), counts, totals, state[:3], state[:3]))


def em_steps(points: Points, state: State, most: int, last: float, tol: float) -> Steps:
    """At `most` so many. None follows one whose likelihood is within `tol` of the `last`.

    For points in one block, calling compiled code takes longer than a step, so it takes several.
    """
    if len(points.slices) > 1:
        scored = Pass(points, state).over_all()
        return Steps((state.weights > 0).sum(), scored.log_likelihood, state, scored.maximised())
    products = points.n * len(state.weights) * parameter_count(state.covariance, points.dim)
    most = min(most, _MOST_AT_ONCE, _MOST_PRODUCTS // products)
    limits = (points.dtype.type(points.n * x) for x in (last - float(log_constant(state)), tol))
    block = points.block(points.slices[0])
    found = _repeat(state, np.int32(most), *limits, block.points, block.weights, block.count)
    taken, counts, totals, *ends = jax.tree.map(np.asarray, found)
    scores = _mean_log_density(points, state, totals[1 : taken + 1].astype(np.float64))
    return Steps(counts[:taken], scores, *(state.with_components(*end) for end in ends))
