"""A Gaussian for each group of a file's rows. It is NumPy, since each size would compile again."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgm import _samples

_LEAST_EIGENVALUE = 1e-13  # Of the correlations. Below it, a column is a combination of others.


class Group(NamedTuple):
    label: str | None  # None for a whole file.
    rows: int
    mean: np.ndarray
    cov: np.ndarray


def summarised(points: np.ndarray, labels: Sequence[str] | None) -> list[Group]:
    if not (finite := np.isfinite(points).all(1)).all():
        raise ValueError(f"row {finite.argmin()} holds NaN or infinity. Remove that row.")
    members = defaultdict(list)
    for row, label in enumerate(labels or []):
        members[label].append(row)

    def group(label: str | None, x: np.ndarray) -> Group:
        return Group(label, len(x), *_samples.moments(np.asarray(x, float), np.ones(len(x)))[:2])

    return [group(label, points[rows]) for label, rows in members.items()] or [group(None, points)]


def pooled_variances(groups: Sequence[Group]) -> np.ndarray:
    """A variance in each column's own unit: that within the groups, or else that between them."""
    rows = np.array([g.rows for g in groups], float)
    within = np.average([np.diag(g.cov) for g in groups], 0, rows)
    between = np.diag(_samples.moments(np.array([g.mean for g in groups]), rows)[1])
    return np.where(within > 0, within, between)


def covariance(group: Group, shrinkage: float | str, pooled: np.ndarray) -> np.ndarray:
    """Shrunk towards its diagonal, where a constant column takes its `pooled` variance."""
    name = "the file" if group.label is None else f"the group {group.label!r}"
    n, k, own = group.rows, len(group.mean), np.diag(group.cov)
    remedy = "Pass --shrinkage auto, or choose --columns."
    if n <= (1 if shrinkage else k):
        remedy = "Add rows, or remove it." if n == 1 else remedy
        raise ValueError(f"{name} has {n} row{'s' * (n > 1)}, too few for {k} variables. {remedy}")
    if not own.any():
        raise ValueError(f"{name} has no spread.")
    share = None if shrinkage == "auto" else np.asarray(shrinkage)
    # A column that is one number in every group gets one variance in all, so it adds no distance.
    varies, target = pooled > 0, np.where(own > 0, own, pooled)
    cov, block = np.eye(k) * bool(shrinkage), np.ix_(varies, varies)
    cov[block], _ = _samples.shrunk(group.cov[block], n, share, target[varies])
    spread = np.sqrt(np.diag(cov))
    if (
        not spread.all()
        or np.linalg.eigvalsh(cov / np.outer(spread, spread))[0] < _LEAST_EIGENVALUE
    ):
        raise ValueError(
            f"{name} has a column that is constant, or a combination of others. {remedy}"
        )
    return cov
