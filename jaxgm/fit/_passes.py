"""One E step over all the points of a fit, a block at a time."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm.fit._points import Block, Points, filled
from jaxgm.fit._result import log_unit
from jaxgm.fit._state import State, on_host
from jaxgm.fit._steps import Expansion, Sums, expect, expect_among, maximise, no_sums


@partial(jax.jit, static_argnums=1)
def _add_dense(state: State, parts: int, total: Sums | None, *block: Array) -> tuple[Sums, Array]:
    sums, (_, best) = expect(state, parts, *block)
    return jax.tree.map(jnp.add, total, sums), best


_add_sparse = jax.jit(expect_among, static_argnums=2, donate_argnums=1)
_no_sums = jax.jit(no_sums, static_argnums=1)
_merge = jax.jit(partial(jax.tree.map, jnp.add))
_maximise = jax.jit(maximise, static_argnums=2)


class Pass:
    """The outcome of an E step: `log_likelihood`, `labels`, and the M step that follows from it."""

    def __init__(self, points: Points, state: State) -> None:
        self.points, self.state = points, jax.device_put(state)
        self.log_unit = float(log_unit(state))

    def _finish(self, totals: list[Sums], all_own: bool) -> "Pass":
        self.sums, self.all_own = reduce(_merge, totals), all_own
        self.log_likelihood = float(self.sums.log_likelihood) / self.points.n - self.log_unit
        if not np.isfinite(self.log_likelihood):
            raise ValueError(
                f"The likelihood is out of the range of {self.points.dtype}: some points are too "
                "far from every component. Remove outliers, use float64, or pass a nearer `init`."
            )
        return self

    def over_all(self, labelled: bool = False) -> "Pass":
        """Every point meets every component. If `labelled`, its inner points are summed apart."""
        self.labels = np.empty(self.points.n * labelled, np.int32)

        def add(total: Sums, block: Block) -> Sums:
            total, best = _add_dense(self.state, 1 + labelled, total, *block[1:], block.count)
            if labelled:
                self.labels[block.rows] = np.asarray(best)[: block.count]
            return total

        return self._finish(
            self.points.fold(add, lambda: _no_sums(self.state, 1 + labelled)), False
        )

    def among(self, offers: Callable[[Block], np.ndarray], keep: int) -> "Pass":
        """Each point meets the components that it is offered, and `kept` holds its best `keep`."""
        self.labels = np.empty(self.points.n, np.int32)
        self.kept = np.empty((self.points.n, keep), np.int32)

        def add(total: Sums, block: Block) -> Sums:
            offered = filled(offers(block).astype(np.int32), self.points.size)
            total, found = _add_sparse(self.state, total, keep, *block[1:], block.count, offered)
            self.labels[block.rows], self.kept[block.rows] = (
                np.asarray(x)[: block.count] for x in found
            )
            return total

        return self._finish(self.points.fold(add, lambda: _no_sums(self.state, 2)), True)

    def maximised(self, expansion: Expansion | None = None) -> State:
        amount = jax.tree.map(self.points.dtype.type, expansion)
        return on_host(_maximise(self.state, self.sums, self.all_own, amount))
