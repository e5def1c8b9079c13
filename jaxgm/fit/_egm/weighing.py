"""The merges, drops and splits that the evidence supports. They set the final count."""

import numpy as np

from jaxgm._runtime.chunks import rows_of
from .._passes import Pass
from .._state import State, at_capacity
from . import evidence
from .method import Method, Moved, Phase, is_quiet

_MERGE_NEIGHBOURS = 8
_SPLIT_STEPS = 6
_MOST_PENALTY = 30  # In nats, so that no weight underflows.


def _optimism(state: State, n: int) -> np.ndarray:
    """How far fitting a mean to N points overstates the log density of each: about D / N."""
    return state.dim / (n * state.weights + 1)


def without_optimism(state: State, n: int) -> State:
    """The weights less that, which in high dimensions lets a few strays keep a component."""
    optimism = _optimism(state, n)
    weights = state.weights * np.exp(np.maximum(optimism.min() - optimism, -_MOST_PENALTY))
    return state._replace(weights=weights / weights.sum())


def merged(method: Method, moved: Moved) -> Moved:
    """In rounds, until one is quiet."""
    while True:
        count, near = len(moved.state.weights), method.near(moved.state, _MERGE_NEIGHBOURS)
        moved = moved.to(*evidence.merged(moved.state, near, method.points.n))
        if is_quiet(count, len(moved.state.weights)):
            return moved


def without_the_needless(moved: Moved, scored: Pass) -> Moved:
    state, n = moved.state, scored.points.n
    with np.errstate(divide="ignore"):
        losses = np.bincount(
            moved.places[scored.labels], -np.log1p(-scored.shares), len(state.weights)
        )
    optimism = n * state.weights * _optimism(state, n)
    return moved.only(~evidence.is_needless(state, n, losses + optimism))


def may_split(state: State, n: int, starts: int) -> bool:
    """Not if many were merged into these, and none is wider than most by 3 standard errors."""
    excess = (state.scales / np.median(state.scales)) ** 2 - 1
    wide = (excess * np.sqrt(n * state.weights * state.dim / 2) > 3).any()
    return bool(wide or not 4 <= len(state.weights) <= starts / 4)


def split(method: Method, state: State, labels: np.ndarray, step: int) -> tuple[State, np.ndarray]:
    """Fit two halves to each component's own points. Also says which gained, and were split."""
    count, rng = len(state.weights), np.random.default_rng([*method.seed, step])
    # One half starts at the mean, and the other a little towards one of its points.
    member = np.zeros(count, int)
    shuffled = rng.permutation(np.flatnonzero(labels >= 0))
    member[labels[shuffled]] = shuffled
    reach = (method.points.rows(member) - state.centres) / 3
    centres = (state.centres[:, None] + [[1], [0]] * reach[:, None]).reshape(2 * count, -1)
    weights, scales = np.repeat(state.weights / 2, 2), np.repeat(state.scales / 4, 2)
    halves = state.with_components(weights, centres, scales)
    for _ in range(_SPLIT_STEPS):
        scored = Pass(method.points, at_capacity(halves))
        scored.among(lambda block: 2 * labels[block.rows, None] + [0, 1], 2)
        fitted = scored.maximised().only(slice(2 * count))
        halves = method.rules.steadied(fitted, method.points.n, Phase.WEIGH)
        halves = halves._replace(scales=np.repeat(halves.scales.reshape(-1, 2).min(1), 2))
    even, prior = np.arange(0, 2 * count, 2), evidence.prior_of(state, method.points.n)
    splits = evidence.merge_gains(prior, fitted, even, even[:, None] + 1)[:, 0] < 0
    whole = rows_of(state[:3], ~splits)
    parted = rows_of(
        method.rules.steadied(fitted, method.points.n, Phase.WEIGH)[:3], np.repeat(splits, 2)
    )
    arrays = map(np.concatenate, zip(whole, parted, strict=True))
    return state.with_components(*arrays).only(slice(None)), splits


def kept_after(splits: np.ndarray, labels: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The points of a split component get both halves. An approximate search might find neither."""
    first = np.where(splits, (~splits).sum() + 2 * (np.cumsum(splits) - 1), np.cumsum(~splits) - 1)
    first, parted = np.append(first, -1).astype(np.int32), np.append(splits, False)[labels]
    kept = first[kept]
    kept[parted, :2] = first[labels[parted], None] + [0, 1]
    return kept
