"""The many components that EGM and AGM start from, unless they follow the paper."""

from functools import partial

import numpy as np

from .._columns import SAMPLE_ROWS
from .._em_start import NARROW
from .._neighbors import Finder
from .._points import Block
from .._state import State
from .method import Method, distinct, with_equal_weights

_POINTS_PER_SEED = 16
_FEW_SEEDS = 256  # Small data gets up to this many, at one for every four points.
_MOST_DENSE_SEEDS = 2048  # Splits can add more.
_SEEDS_PER_WORD = 2
_SEEDING_ROUNDS = 4


def seed_count(method: Method) -> int:
    n = method.points.n
    few = min(max(n // 4, min(n, 64) // 2), _FEW_SEEDS)
    if method.size:
        return min(n, max(few, _SEEDS_PER_WORD * method.size))
    count = max(few, n // _POINTS_PER_SEED)
    # A power of two leaves no dead components to pad a dense step.
    dense = min(count, _MOST_DENSE_SEEDS, max(few, 1 << count.bit_length() - 1))
    return count if count > _MOST_DENSE_SEEDS and method.is_sparse(dense) else dense


def _gaps(x: np.ndarray, seeds: np.ndarray, find: Finder) -> np.ndarray:
    """The squared distance from each of `x` to its nearest seed."""
    steps = x - seeds[np.asarray(find(x))[:, 0]]
    return np.einsum("ij,ij->i", steps, steps)


def spread_out(method: Method) -> State:
    """Points drawn in rounds, each in proportion to its squared distance from the earlier ones."""
    points, rng, count = method.points, np.random.default_rng(method.seed), seed_count(method)
    method.check_count(count)
    # A large vocabulary is better for following the density of the points.
    rounds = 1 if method.size and count > _MOST_DENSE_SEEDS else min(count, _SEEDING_ROUNDS)
    nearest = np.full(points.n, np.inf)
    seeds: list[np.ndarray] = []

    def come_nearer(new: np.ndarray, find: Finder, _: None, block: Block) -> None:
        gaps = _gaps(np.asarray(block.points)[: block.count], new, find)
        nearest[block.rows] = np.minimum(nearest[block.rows], gaps)

    for part in np.array_split(range(count), rounds):
        if seeds:
            find = method.search_among(len(seeds[-1]))(seeds[-1], 1)
            points.fold(partial(come_nearer, seeds[-1], find), lambda: None)
        (open_rows,) = np.nonzero(nearest)
        if not len(open_rows):
            break
        race = rng.exponential(size=len(open_rows)) / (nearest[open_rows] if seeds else 1)
        winners = np.argpartition(race, min(len(part), len(race)) - 1)[: len(part)]
        seeds.append(distinct(points.rows(np.sort(open_rows[winners]))))
    centres = np.concatenate(seeds)
    find = method.search_among(len(centres))(centres, 1)
    within = (
        _gaps(points.rows(points.draw(rng, SAMPLE_ROWS)), centres, find).mean() / points.blank.dim
    )
    return with_equal_weights(points, centres, np.full(len(centres), NARROW * within))
