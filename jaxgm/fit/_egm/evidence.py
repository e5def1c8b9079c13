"""Whether two spherical clusters are better told apart or taken as one. It runs on the host.

The score is the log posterior of a partition of the points, under a Dirichlet process mixture with
a conjugate normal-inverse-gamma prior. It is a sum over the clusters, and each term needs only a
cluster's size, mean and variance.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._neighbors import squared_gaps
from .._state import State

# Up to this dimension, a crowd of clusters can be taken for a few wide ones.
# Past it, the splits find them.
CROWDED_DIMENSION = 8
_NEARLY_BEST = 0.75  # As a share of a component's best gain.


class Prior(NamedTuple):
    """Variances lie about `within`, and means lie about `centre` with the variance `total`."""

    n: int
    dim: float
    centre: np.ndarray
    within: Any
    total: float

    def log_concentration(self) -> float:
        """Low enough that a point in a tail, or a few that are near by chance, found no cluster."""
        return -math.log(self.n) - self.dim / 5

    def shrinkage(self, size: np.ndarray) -> np.ndarray:
        """The variance of a mean once it has `size` points, as a share of that before."""
        return self.within / (self.within + size * self.total)


def prior_of(state: State, n: int) -> Prior:
    weights, centres = state.weights.astype(np.float64), state.centres.astype(np.float64)
    centre, within = weights @ centres, weights @ state.scales.astype(np.float64) ** 2
    dim = float(state.dim)
    total = within + weights @ ((centres - centre) ** 2).sum(1) / dim
    return Prior(n, dim, centre, min(total, within * n / max(1, n - len(weights))), total)


def _score(prior: Prior, size: np.ndarray, scatter: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """`scatter` is Σ ‖x - μ‖², and `offset` is ‖μ - centre‖²."""
    from scipy.special import gammaln  # Which `import jaxgm` should not wait for.

    half, shrinkage = prior.dim / 2, prior.shrinkage(size)
    # The prior on the variance is worth one point.
    shape = half * (1 + size)
    rate = half + (scatter + shrinkage * size * offset) / (2 * prior.within)
    likelihood = half * np.log(half * shrinkage) - gammaln(half)
    likelihood += gammaln(shape) - shape * np.log(rate)
    return likelihood + gammaln(np.maximum(size, 1)) + prior.log_concentration()


def merge_gains(prior: Prior, state: State, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[r, m]: the gain in score from merging each of `rows` with each in its row of `others`."""
    sizes = np.maximum(prior.n * state.weights.astype(np.float64), np.finfo(float).eps)
    scatters = sizes * prior.dim * state.scales.astype(np.float64) ** 2
    offsets = ((state.centres - prior.centre) ** 2).sum(1)
    i, j = rows[:, None], others
    size = sizes[i] + sizes[j]
    between = sizes[i] * sizes[j] / size * squared_gaps(state.centres, rows, others)
    scatter = scatters[i] + scatters[j] + between
    offset = np.maximum(sizes[i] * offsets[i] + sizes[j] * offsets[j] - between, 0) / size
    # Wide clusters elsewhere must not blur two narrow ones.
    prior = prior._replace(within=np.minimum(prior.within, 4 * scatter / size / prior.dim))
    apart = sum(_score(prior, sizes[k], scatters[k], offsets[k]) for k in (i, j))
    return np.where(i == j, -np.inf, _score(prior, size, scatter, offset) - apart)


def is_needless(state: State, n: int, losses: np.ndarray) -> np.ndarray:
    """Whether a small component costs more than the log-likelihood `losses` of doing without it.

    It finds those made of strays from several clusters, which no one merge would mend.
    """
    sizes, prior = n * state.weights, prior_of(state, n)
    of_mean = -prior.dim / 2 * np.log(prior.shrinkage(sizes))
    cost = of_mean - prior.log_concentration() + sizes
    return (losses < cost) & (sizes < np.median(sizes) / 2)


def merged(state: State, near: np.ndarray, n: int) -> tuple[State, np.ndarray]:
    """Merge the pairs that gain, best first and each component once. Also says where each went."""
    rows = np.arange(len(near))
    gains = merge_gains(prior_of(state, n), state, rows, near)
    least = np.zeros(len(near))
    if state.dim <= CROWDED_DIMENSION:
        # One whose best partner is taken waits, or a piece of a cluster might join the next one.
        least = np.maximum(least, _NEARLY_BEST * gains.max(1))
    first, place = np.nonzero(gains > np.maximum(least[:, None], least[near]))
    order = np.argsort(-gains[first, place], kind="stable")
    target, taken = rows.copy(), set()
    for i, j in zip(first[order].tolist(), near[first, place][order].tolist(), strict=True):
        if i not in taken and j not in taken:
            target[max(i, j)] = min(i, j)
            taken |= {i, j}
    _, target = np.unique(target, return_inverse=True)
    return pooled(state, target), target


def pooled(state: State, target: np.ndarray) -> State:
    """One sphere for all those with the same `target`, with their mean and variance."""
    weights = np.bincount(target, state.weights)
    share = state.weights / weights[target]
    centres = np.zeros((len(weights), state.centres.shape[1]))
    np.add.at(centres, target, share[:, None] * state.centres)
    spread = state.scales**2 + ((state.centres - centres[target]) ** 2).sum(1) / state.dim
    arrays = weights, centres, np.sqrt(np.bincount(target, share * spread))
    return state.with_components(*(x.astype(state.unit.dtype) for x in arrays))
