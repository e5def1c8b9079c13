"""The many components that EGM and AGM start from, unless they follow the paper."""

import numpy as np

from .._columns import SAMPLE_ROWS
from .._kmeans import NARROW
from .._neighbors import Finder
from .._points import Block
from .._state import State
from . import evidence
from .method import Method, distinct, with_equal_weights

_POINTS_PER_SEED, _LEAST_POINTS_PER_SEED = 16, 4
_FEW_SEEDS = 256  # Small data gets up to this many, at the least points for each.
_MOST_DENSE_SEEDS = 2048  # Splits can add more.
_SEEDS_PER_WORD = 2
_SEEDING_ROUNDS = 4
_TRIED_CELLS = 2048  # A seed's cell is the points that are nearest to it.
_CROWDED_SHARE = 0.005  # If more of the cells hold two clusters, the seeds are too few.


def _first_count(method: Method) -> int:
    n = method.points.n
    few = min(max(n // _LEAST_POINTS_PER_SEED, min(n, 64) // 2), _FEW_SEEDS)
    if method.size:
        return min(n, max(few, _SEEDS_PER_WORD * method.size))
    count = max(few, n // _POINTS_PER_SEED)
    # A power of two leaves no dead components to pad a dense step.
    dense = min(count, _MOST_DENSE_SEEDS, max(few, 1 << count.bit_length() - 1))
    return count if count > _MOST_DENSE_SEEDS and method.is_sparse(dense) else dense


def _nearest(x: np.ndarray, seeds: np.ndarray, find: Finder) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest seed, and the squared distance to it."""
    places = np.asarray(find(x))[:, 0]
    steps = x - seeds[places]
    return places, np.einsum("ij,ij->i", steps, steps)


class _Seeds:
    """Points drawn in rounds, each in proportion to its squared distance from the earlier ones."""

    def __init__(self, method: Method, rng: np.random.Generator) -> None:
        self.method, self.rng, n = method, rng, method.points.n
        self.centres = method.points.rows(slice(0))
        # Each point's nearest among the first `met` seeds, and its squared distance.
        self.met, self.labels, self.gaps = 0, np.zeros(n, int), np.full(n, np.inf)

    def meet(self) -> None:
        if not len(new := self.centres[self.met :]):
            return
        find = self.method.search_among(len(new))(new, 1)

        def come_nearer(_: None, block: Block) -> None:
            places, gaps = _nearest(np.asarray(block.points)[: block.count], new, find)
            nearer = gaps < self.gaps[block.rows]
            self.labels[block.rows][nearer] = self.met + places[nearer]
            self.gaps[block.rows][nearer] = gaps[nearer]

        self.method.points.fold(come_nearer, lambda: None)
        self.met = len(self.centres)

    def add(self, count: int, rounds: int) -> None:
        """Fewer, if the distinct points run out."""
        self.method.check_count(len(self.centres) + count)
        for part in np.array_split(range(count), min(count, rounds)):
            self.meet()
            (free,) = np.nonzero(self.gaps)
            if not len(free):
                break
            race = self.rng.exponential(size=len(free)) / (self.gaps[free] if self.met else 1)
            winners = np.argpartition(race, min(len(part), len(race)) - 1)[: len(part)]
            new = distinct(self.method.points.rows(np.sort(free[winners])))
            self.centres = np.concatenate([self.centres, new])

    def are_too_few(self) -> bool:
        """Whether many cells hold two clusters: that of the seed, and of the farthest point."""
        self.meet()
        points, count = self.method.points, len(self.centres)
        (rows,) = np.nonzero(self.labels % -(-count // _TRIED_CELLS) == 0)
        _, cells = np.unique(self.labels[rows], return_inverse=True)
        x, farthest = points.rows(rows), np.zeros(cells.max() + 1, int)
        order = np.argsort(self.gaps[rows])
        farthest[cells[order]] = order
        is_far = ((x - x[farthest[cells]]) ** 2).sum(1) < self.gaps[rows]
        taken, halves = np.unique(2 * cells + is_far, return_inverse=True)
        (first,) = np.nonzero(np.diff(taken // 2) == 0)  # The near halves that have a far one.
        if not len(first):
            return False
        singly = np.full(len(x), 1 / len(x)), x, np.sqrt(points.blank.pooled_floor)
        state = evidence.pooled(points.blank.with_components(*singly), halves)
        prior = evidence.prior_of(state, len(x))
        gains = evidence.merge_gains(prior, state, first, first[:, None] + 1)
        return bool((gains < 0).sum() > _CROWDED_SHARE * len(farthest))


def spread_out(method: Method) -> State:
    """Their number is doubled for as long as they are too few for a crowd of clusters."""
    points, rng, count = method.points, np.random.default_rng(method.seed), _first_count(method)
    seeds, most = _Seeds(method, rng), points.n // _LEAST_POINTS_PER_SEED
    # A large vocabulary is better for following the density of the points.
    seeds.add(count, 1 if method.size and count > _MOST_DENSE_SEEDS else _SEEDING_ROUNDS)
    if not method.size and points.blank.dim <= evidence.CROWDED_DIMENSION:
        while count < most and seeds.are_too_few():
            seeds.add(more := min(count, most - count), _SEEDING_ROUNDS)
            count += more
    centres = seeds.centres
    find = method.search_among(len(centres))(centres, 1)
    gaps = _nearest(points.rows(points.draw(rng, SAMPLE_ROWS)), centres, find)[1]
    within = gaps.mean() / points.blank.dim
    return with_equal_weights(points, centres, np.full(len(centres), NARROW * within))
