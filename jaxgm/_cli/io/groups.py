"""A Gaussian for each group of a file's rows. It is NumPy, since each size would compile again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgm._types import check, samples

_BLOCK_NUMBERS = 2**21
_LEAST_EIGENVALUE = 1e-13  # Of the correlations. Below it, a column is a combination of others.


class Group(NamedTuple):
    label: str | None  # None for a whole file.
    rows: int
    mean: np.ndarray
    cov: np.ndarray


def _within_and_between(parts: Sequence[Group]) -> tuple[Any, Any, Any]:
    """The mean of all their rows, and the two parts of its covariance."""
    rows = np.array([part.rows for part in parts], float)
    mean, between, _ = samples.moments(np.array([part.mean for part in parts]), rows)
    within = sum(part.cov * share for part, share in zip(parts, rows / rows.sum(), strict=True))
    return mean, within, between


def summarised(label: str | None, points: np.ndarray, rows: Any) -> Group:
    """A block at a time, so that the points are never copied whole."""
    parts: list[Group] = []
    size = max(points.shape[1], _BLOCK_NUMBERS // points.shape[1])
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        x = check.finite_rows("row", np.asarray(points[block], float), block)
        parts.append(Group(label, len(x), *samples.moments(x, np.ones(len(x)))[:2]))
        mean, within, between = _within_and_between(parts)
        parts = [Group(label, start + len(x), mean, within + between)]
    return parts[0]


def by_label(points: np.ndarray, labels: Sequence[str], groups: np.ndarray) -> list[Group]:
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    return [summarised(label, points, rows) for label, rows in zip(labels, members, strict=True)]


def pooled_variances(groups: Sequence[Group]) -> np.ndarray:
    """A variance in each column's own unit: that within the groups, or else that between them."""
    within, between = map(np.diag, _within_and_between(groups)[1:])
    return np.where(within > 0, within, between)


def covariance(
    group: Group, shrinkage: float | str, pooled: np.ndarray, allow_singular: bool
) -> np.ndarray:
    """Shrunk towards its diagonal, where a constant column takes its `pooled` variance."""
    if allow_singular and not shrinkage:
        return group.cov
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
    cov[block], _ = samples.shrunk(group.cov[block], n, share, target[varies])
    spread = np.sqrt(np.diag(cov))
    least = np.linalg.eigvalsh(cov / np.outer(spread, spread))[0] if spread.all() else 0
    if least < _LEAST_EIGENVALUE:
        problem = "has a column that is constant, or a combination of others."
        raise ValueError(f"{name} {problem} {remedy}")
    return cov
