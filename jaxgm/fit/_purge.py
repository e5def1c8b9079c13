"""Avrithis and Kalantidis' purge of components that others explain. It runs on the host."""

import numpy as np

from jaxgm.fit._state import State

_BLOCK_ENTRIES = 2**17
_DENSE_ROWS = 32


def squared_gaps(centres: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """‖μᵢ - μⱼ‖² for each i of `rows` [r] and each j in its row of `others` [r, m]."""
    step = max(1, _BLOCK_ENTRIES // (others.shape[1] * centres.shape[1]))
    parts = (
        centres[others[i : i + step]] - centres[rows[i : i + step], None]
        for i in range(0, len(rows), step)
    )
    return np.concatenate([np.einsum("ijk,ijk->ij", x, x) for x in parts]).astype(np.float64)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    top = np.maximum(logs.max(1), np.finfo(float).min)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(logs - top[:, None]).sum(1))


def overlaps(
    state: State, near: np.ndarray | None, tau: float, powers: tuple[float, float]
) -> np.ndarray:
    """For each component i, log (Σⱼ ⟨pᵢ, pⱼ⟩ / ‖pᵢ‖²) over the heavier j that the purge keeps.

    It keeps i if that is at most `limit(tau)`. `near` [K, m] holds the j to look at, or is None for
    all. By Theorem 1, with s = σᵢ² + σⱼ², the ratio is (πⱼ / πᵢ) (2σᵢ² / s)^(D/2) exp(-‖μᵢ - μⱼ‖² / 2s).
    Its last two factors are raised to `powers`.
    """
    count, centres = len(state.weights), state.centres.astype(np.float64)
    variances, log_weights = (
        state.scales.astype(np.float64) ** 2,
        np.log(state.weights, dtype=float),
    )
    order = np.argsort(-state.weights, kind="stable")
    lengths = (centres**2).sum(1)
    rank, kept, scores, most = np.argsort(order), np.ones(count, bool), np.empty(count), limit(tau)
    step = _DENSE_ROWS if near is None else _BLOCK_ENTRIES // near.shape[1] + 1
    for rows in np.split(order, range(step, count, step)):
        if near is None:
            others = np.broadcast_to(np.arange(count), (len(rows), count))
            gaps = np.maximum(lengths[rows, None] + lengths - 2 * centres[rows] @ centres.T, 0)
        else:
            others, gaps = near[rows], squared_gaps(centres, rows, near[rows])
        both = variances[rows, None] + variances[others]
        ratios = log_weights[others] - log_weights[rows, None] - powers[1] * gaps / (2 * both)
        ratios += powers[0] * centres.shape[1] / 2 * np.log(2 * variances[rows, None] / both)
        # Whether a row is kept depends on the rows before it. Each round settles at least one more.
        ratios[rank[others] >= rank[rows, None]] = -np.inf
        while True:
            scores[rows] = _log_sum(np.where(kept[others], ratios, -np.inf))
            if np.array_equal(kept[rows], scores[rows] <= most):
                break
            kept[rows] = scores[rows] <= most
    return scores


def limit(tau: float) -> float:
    """‖p‖² / (‖p‖² + s) ≥ τ, as a bound on log (s / ‖p‖²)."""
    return np.inf if tau == 0 else np.log((1 - tau) / tau)
