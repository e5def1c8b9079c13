"""The expansion and the purge, as Avrithis and Kalantidis have them (ECCV 2012)."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._linalg.scalars import epsilon
from .._neighbors import among_themselves, squared_gaps
from .._state import State
from .method import Method, Phase, Rules, distinct, with_equal_weights

_PATIENCE = 3  # This many quiet steps in a row end the expansion.
_BLOCK_ENTRIES = 2**17
_DENSE_ROWS = 64
_LOG_RANGE = 600  # Beyond this a ratio decides nothing more, and would overflow.


def one_for_each_point(method: Method) -> State:
    """The start: σ is the distance to the nearest other point."""
    method.check_count(method.points.n)
    centres = distinct(method.points.rows(slice(None)))
    near = among_themselves(method.search_among(len(centres)), centres, 2)
    gaps = squared_gaps(centres, np.arange(len(centres)), near).max(1)
    return with_equal_weights(method.points, centres, gaps)


def outer_and_inner(features: Array, mean: Array) -> Array:
    """S_out and S_in: Σ r ‖z - mean‖² / (D Σ r), over the responsibilities r of those points."""
    counts, first, second = features[..., 0], features[..., 1:-1], features[..., -1]
    about_mean = second - (mean[:, None] * (2 * first - counts[..., None] * mean[:, None])).mean(-1)
    # Near the least float, the sums have underflowed in part.
    empty = counts < jnp.finfo(counts.dtype).tiny / epsilon(counts)
    return jnp.where(empty, 0, about_mean / counts).T


def expanded_variance(expansion: Array, features: Array, mean: Array) -> Array:
    """σ² = w S_in + (1 - w) S_out, with w = (1 - λ) N_in / N. N sums the responsibilities."""
    (outer, inner), counts = outer_and_inner(features, mean), features[..., 0]
    w = (1 - expansion) * counts[:, 1] / counts.sum(1)
    return w * inner + (1 - w) * outer


def overlaps(
    method: Method, state: State, most: float, width_power: float = 1, distance_power: float = 1
) -> np.ndarray:
    """For each component i, heaviest first, Σⱼ ⟨pᵢ, pⱼ⟩ / ‖pᵢ‖² over the j that are kept so far.

    i is kept if that is at most `most`. AGM looks only at the j that are near. By Theorem 1 a term
    is (πⱼ / πᵢ) (2σᵢ² / s)^(D/2) exp(-‖μᵢ - μⱼ‖² / 2s), where s = σᵢ² + σⱼ². Its last two factors
    are raised to the two powers, which the paper has as 1.
    """
    count, order = len(state.weights), np.argsort(-state.weights, kind="stable")
    rank = np.argsort(order)
    near = method.near(state, method.neighbors or 0) if method.is_sparse(count) else None
    weights, centres, scales = (x[order].astype(np.float64) for x in state[:3])
    variances, lengths, log_weights = scales**2, (centres**2).sum(1), np.log(weights)
    kept, sums = np.ones(count, bool), np.empty(count)
    step = _DENSE_ROWS if near is None else _BLOCK_ENTRIES // near.shape[1] + 1
    for rows in np.split(np.arange(count), range(step, count, step)):
        if near is None:
            others = np.arange(rows[-1] + 1)[None]
            products = centres[rows] @ centres[: rows[-1] + 1].T
            gaps = np.maximum(lengths[rows, None] + lengths[others] - 2 * products, 0)
        else:
            others = rank[near[order[rows]]]
            gaps = squared_gaps(centres, rows, others)
        both = variances[rows, None] + variances[others]
        logs = log_weights[others] - log_weights[rows, None] - distance_power * gaps / (2 * both)
        logs += width_power * state.dim / 2 * np.log(2 * variances[rows, None] / both)
        ratios = np.exp(logs.clip(-_LOG_RANGE, _LOG_RANGE)) * (others < rows[:, None])
        # Whether a row is kept depends on the rows before it. Each round settles at least one more.
        while True:
            sums[rows] = (ratios * kept[others]).sum(1)
            if np.array_equal(kept[rows], sums[rows] <= most):
                break
            kept[rows] = sums[rows] <= most
    return sums[rank]


def purge(method: Method, state: State, width_power: float = 1) -> np.ndarray:
    """Which components are kept: those with 1 / (1 + overlap) ≥ τ."""
    most = (1 - method.tau) / method.tau if method.tau else np.inf
    return overlaps(method, state, most, width_power) <= most


RULES = Rules(
    start=one_for_each_point,
    variance=expanded_variance,
    steadied=lambda state, n, phase: state,
    purge=purge,
    after_expanding=lambda method, before, after, quiet: (
        Phase.POLISH if quiet >= _PATIENCE else Phase.EXPAND
    ),
    searches=lambda step: True,
    rough=False,
)
