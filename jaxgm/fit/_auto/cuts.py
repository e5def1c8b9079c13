"""Where to cut a cluster in two. No column's unit or origin matters."""

import math

import numpy as np

_PRINCIPAL_AXES = 3
_MOST_COLUMNS = 64  # More are reduced to this many directions.
_REFINEMENTS = 3
_RIDGE = 1e-3  # Added to the correlations, for clusters with few points.


def _best_cut(along: np.ndarray, blur: np.ndarray, even: bool) -> tuple[np.ndarray, float]:
    """Which points lie past the best threshold on any row of `along` [rows, n], and its merit.

    The gain is that of two normal distributions over one (Kittler and Illingworth). Where that is
    slight it is greatest in a tail, so a more `even` cut is taken in any case.
    """
    ordered, n = np.sort(along), along.shape[1]
    left = np.arange(1, n)
    sums, squares = ordered.cumsum(1), (ordered**2).cumsum(1)
    total = squares[:, -1:] / n + blur[:, None]

    def log_spread(count: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        scatter = np.maximum(second - first**2 / count, 0) + count * blur[:, None]
        return count * np.log((scatter / total + 1) / (count + 1)) / 2

    sums, squares, whole = sums[:, :-1], squares[:, :-1], squares[:, -1:]
    narrowing = -log_spread(left, sums, squares) - log_spread(n - left, -sums, whole - squares)
    narrowing[np.diff(ordered) <= 1e-9 * np.sqrt(total)] = -np.inf
    entropy = n * math.log(n) - left * np.log(left) - (n - left) * np.log(n - left)
    gains = narrowing - entropy
    merit = float(gains.max())
    if even or merit < 2 * math.log(n):
        gains += entropy / 2
    row, place = divmod(gains.argmax(), n - 1)
    return along[row] > ordered[row, place], merit


def _telling(x: np.ndarray) -> np.ndarray:
    """Directions for wide points: the most bimodal columns, and about the principal axes."""
    half, squares = _MOST_COLUMNS // 2, x * x
    # By Pearson's inequality, kurtosis less squared skew is least for two points.
    variance, skew, kurtosis = ((squares * power).mean(1) for power in (1, x, squares))
    with np.errstate(all="ignore"):
        bimodal = np.argsort(kurtosis / variance**2 - skew**2 / variance**3)[:half]
    axes = x[:, :: max(1, x.shape[1] // half)][:, :half]
    for _ in range(3):
        axes = np.linalg.qr(x @ (x.T @ axes)).Q
    return np.vstack([bimodal[:, None] == np.arange(len(x)), axes.T])


def halves(x: np.ndarray, floor: np.ndarray, *, even: bool) -> np.ndarray:
    """Which of the points [D, n] go to one side: none, if they are all the same."""
    x = x - x.mean(1, keepdims=True)
    unit = np.sqrt((x**2).mean(1) + floor)
    x, floor = x / unit[:, None], floor / unit**2
    if len(x) > _MOST_COLUMNS:
        kept = _telling(x)
        x, floor = kept @ x, kept**2 @ floor
    dim, n = x.shape
    variances, axes = np.linalg.eigh(x @ x.T / n + np.diag(floor + _RIDGE * dim / n))
    white = axes.T / np.sqrt(variances)[:, None]
    z = white @ x
    # An uneven pair of clusters is skewed along the line between them.
    skew = white.T @ (z @ (z**2).sum(0)) / n
    directions = np.vstack([np.eye(dim), axes.T[-_PRINCIPAL_AXES:], skew + 1e-9 * axes[:, -1]])
    directions = directions[: None if dim > 1 else 1]
    side, merit = _best_cut(directions @ x, directions**2 @ floor, even)
    for _ in range(_REFINEMENTS * (dim > 1 and n > 4 * dim)):
        if not side.any():
            break
        fishers = (z @ side)[None] @ white  # Fisher's discriminant between the sides.
        again, gain = _best_cut(fishers @ x, fishers**2 @ floor, even)
        if gain <= merit + 1:
            break
        side, merit = again, gain
    return side
