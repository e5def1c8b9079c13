"""A fit's settings, and what a set of rules must give."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxgm._linalg.scalars import epsilon
from .._neighbors import Search, among_themselves, exact, in_numpy
from .._points import Points
from .._state import State

MAX_DENSE_COMPONENTS = 2**17
_QUIET_SHARE = 0.01  # A step that changes a smaller share of the components is quiet.
_BLUR = 0.1  # The rounding that a search may have, as a share of a typical variance.
_FEW_MEANS = 1024  # Up to this many, NumPy's search is sooner than compiling one.


class Phase(IntEnum):
    EXPAND = 0  # The paper's iteration.
    WEIGH = 1  # Plain EM, with the merges and splits that the evidence supports.
    POLISH = 2  # Plain EM.


class Rules(NamedTuple):
    start: Callable[["Method"], State]
    variance: Callable[[Array, Array, Array], Array]  # From λ, a `_m_step.Variance`.
    steadied: Callable[[State, int, Phase], State]  # After each M step, for so many points.
    purge: Callable[["Method", State], np.ndarray]  # Which components are kept.
    # From the counts before and after a purge, and the quiet steps in a row.
    after_expanding: Callable[["Method", int, int, int], Phase]
    searches: Callable[[int], bool]  # Whether all the points look for neighbours at this step.
    rough: bool  # Whether steps before the last phase may take exponentials in float32.


@dataclass(frozen=True)
class Method:
    """One fit's settings. With `neighbors` None, every point meets every component."""

    points: Points
    seed: list[int]
    tau: float
    expansion: float
    size: int | None
    rules: Rules
    neighbors: int | None
    search: Search
    max_steps: int
    tol: float

    def is_sparse(self, count: int) -> bool:
        return self.neighbors is not None and count > self.neighbors

    def check_count(self, count: int) -> None:
        if count > MAX_DENSE_COMPONENTS and not self.is_sparse(count):
            raise ValueError(
                f"{count:,} components are past egm's limit of {MAX_DENSE_COMPONENTS:,}. Use agm."
            )

    def accurate(self, search: Search, state: State) -> Search:
        """`exact` ranks by the expanded square, whose rounding can hide far-off clusters."""
        rounding = epsilon(state.centres) * (state.centres**2).sum(1)
        blurred = (rounding > _BLUR * np.median(state.scales) ** 2).any()
        return in_numpy if search is exact and blurred else search

    def search_among(self, count: int) -> Search:
        """The search for all but the E step."""
        return in_numpy if count <= _FEW_MEANS else self.search if self.is_sparse(count) else exact

    def near(self, state: State, most: int) -> np.ndarray:
        count = len(state.weights)
        search = self.accurate(self.search_among(count), state)
        return among_themselves(search, state.centres, min(count, most + 1))


class Moved(NamedTuple):
    """The components, and where each of the last E step's is now. -1 stands for none."""

    state: State
    places: np.ndarray  # It ends in a -1, so that none stays none.

    @classmethod
    def alive(cls, state: State) -> "Moved":
        return cls(state, np.append(np.arange(len(state.weights)), -1)).only(state.weights > 0)

    def to(self, state: State, targets: np.ndarray) -> "Moved":
        return Moved(state, np.append(targets, -1)[self.places])

    def only(self, stays: np.ndarray) -> "Moved":
        return self.to(self.state.only(stays), np.where(stays, np.cumsum(stays) - 1, -1))


def is_quiet(before: int, after: int) -> bool:
    return before - after < max(1, _QUIET_SHARE * before)


def distinct(rows: np.ndarray) -> np.ndarray:
    return rows[list({row.tobytes(): i for i, row in enumerate(rows + 0)}.values())]


def with_equal_weights(points: Points, centres: np.ndarray, variances: np.ndarray) -> State:
    blank, weights = points.blank, np.full(len(centres), 1 / len(centres), points.dtype)
    scales = np.sqrt(variances + blank.pooled_floor).astype(points.dtype)
    return blank.with_components(weights, centres, scales)
