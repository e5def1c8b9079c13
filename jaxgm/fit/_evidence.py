"""Whether two spherical clusters are better told apart or taken as one. It runs on the host.

The score is the log posterior of a partition of the points, under a Dirichlet process mixture with
a conjugate normal-inverse-gamma prior. It is a sum over the clusters, and each term needs only a
cluster's size, mean and variance.
"""

from typing import NamedTuple

import numpy as np

from jaxgm.fit._purge import squared_gaps
from jaxgm.fit._state import State


def _log_gamma(x: np.ndarray) -> np.ndarray:
    """Stirling's series, two places up: within 1e-4 for x > 0."""
    y = x + 2
    return (y - 0.5) * np.log(y) - y + np.log(2 * np.pi) / 2 + 1 / (12 * y) - np.log(x * (x + 1))


class Prior(NamedTuple):
    """Variances lie about `within`, and means about `centre` with variance `within / strength`."""

    n: int
    centre: np.ndarray
    within: float
    strength: float


def prior_of(state: State, n: int) -> Prior:
    weights, centres = state.weights.astype(np.float64), state.centres.astype(np.float64)
    centre, within = weights @ centres, weights @ state.scales.astype(np.float64) ** 2
    between = weights @ ((centres - centre) ** 2).mean(1)
    return Prior(n, centre, within, within / (within + between))


def _score(prior: Prior, size: np.ndarray, scatter: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """`scatter` is Σ ‖x - μ‖², and `offset` is ‖μ - centre‖²."""
    dim, shrunk = len(prior.centre), prior.strength / (prior.strength + size)
    shape, rate = 1 + size * dim / 2, 1 + (scatter + shrunk * size * offset) / (2 * prior.within)
    likelihood = dim / 2 * np.log(shrunk) + _log_gamma(shape) - shape * np.log(rate)
    # A concentration of 1 / n stops a lone point in a tail from founding a cluster.
    return likelihood + _log_gamma(np.maximum(size, 1)) - np.log(prior.n)


def merge_gains(prior: Prior, state: State, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[r, m]: the gain in score from merging each of `rows` with each in its row of `others`."""
    sizes = prior.n * state.weights.astype(np.float64)
    scatters = sizes * len(prior.centre) * state.scales.astype(np.float64) ** 2
    offsets = ((state.centres - prior.centre) ** 2).sum(1)
    alone, i, j = _score(prior, sizes, scatters, offsets), rows[:, None], others
    size = np.maximum(sizes[i] + sizes[j], np.finfo(float).tiny)
    between = sizes[i] * sizes[j] / size * squared_gaps(state.centres, rows, others)
    offset = np.maximum(sizes[i] * offsets[i] + sizes[j] * offsets[j] - between, 0) / size
    gains = _score(prior, size, scatters[i] + scatters[j] + between, offset) - alone[i] - alone[j]
    return np.where(i == j, -np.inf, gains)


def merged(state: State, near: np.ndarray, n: int) -> tuple[State, np.ndarray]:
    """Merge the pairs that gain, best first and each component once. Also says where each went."""
    rows = np.arange(len(near))
    gains = merge_gains(prior_of(state, n), state, rows, near)
    first, place = np.nonzero(gains > 0)
    order = np.argsort(-gains[first, place], kind="stable")
    target, taken = rows.copy(), set()
    for i, j in zip(first[order].tolist(), near[first, place][order].tolist(), strict=True):
        if i not in taken and j not in taken:
            target[max(i, j)] = min(i, j)
            taken |= {i, j}
    _, target = np.unique(target, return_inverse=True)
    weights = np.bincount(target, state.weights)
    share = state.weights / weights[target]
    centres = np.zeros((len(weights), state.centres.shape[1]))
    np.add.at(centres, target, share[:, None] * state.centres)
    spread = state.scales**2 + ((state.centres - centres[target]) ** 2).mean(1)
    arrays = weights, centres, np.sqrt(np.bincount(target, share * spread))
    return state.with_components(*(x.astype(state.unit.dtype) for x in arrays)), target
