"""The mean and covariance of a weighted sample, for NumPy and JAX arrays alike."""

from collections.abc import Callable
from typing import Any

TARGETS = "diagonal", "sphere"


def centred(x: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The mean, each sample's offset from it, and the weights divided by their sum."""
    xp = x.__array_namespace__()
    weights = weights / weights.max(-1, keepdims=True)
    weights = weights / weights.sum(-1, keepdims=True)
    # Measuring from one of the samples keeps a large offset out of the sums, and makes a constant
    # column's variance exactly zero.
    heaviest = weights.argmax(-1, keepdims=True) == xp.arange(weights.shape[-1])
    origin = heaviest.astype(x.dtype)[..., None, :] @ x
    offsets = x - origin
    mean = weights[..., None, :] @ offsets
    return (origin + mean)[..., 0, :], offsets - mean, weights


def moments(x: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The mean, the covariance, and the effective number of samples."""
    mean, offsets, shares = centred(x, weights)
    return mean, (shares[..., None] * offsets).mT @ offsets, 1 / (shares * shares).sum(-1)


def by_column(x: Any, weights: Any) -> tuple[Any, Any]:
    """The mean and the variances."""
    mean, offsets, shares = centred(x, weights)
    return mean, (shares[..., None] * offsets * offsets).sum(-2)


def of_each(summary: Callable[[Any, Any], Any], x: Any, weights: Any) -> Any:
    """`summary` of the samples. For a list of sets of them, its results are stacked."""
    if not isinstance(x, list):
        return summary(x, weights)
    results = zip(*map(summary, x, weights), strict=True)
    return tuple(map(x[0].__array_namespace__().stack, results))


def _oracle_shrinkage(cov: Any, variances: Any, n: Any) -> Any:
    """Oracle approximating shrinkage (Chen, Wiesel, Eldar and Hero, 2010).

    It is taken in the units that make the target, diag(`variances`), the identity.
    """
    xp, k = cov.__array_namespace__(), cov.shape[-1]
    deviations = xp.sqrt(xp.where(variances > 0, variances, 1))[..., None]
    standard = cov / deviations / deviations.mT
    noise = (1 - 2 / k) * xp.square(standard).sum((-2, -1)) + xp.linalg.trace(standard) ** 2
    gap = (n + 1 - 2 / k) * xp.square(standard - xp.eye(k, dtype=cov.dtype)).sum((-2, -1))
    full = gap <= noise
    return xp.where(full, 1, noise / xp.where(full, 1, gap))


def shrunk(cov: Any, n: Any, shrinkage: Any | None, target: Any) -> tuple[Any, Any]:
    """The covariance of `n` samples, shrunk, and the shrinkage, which None leaves to be chosen.

    `target` is one of `TARGETS`, or variances [..., k].
    """
    xp, k = cov.__array_namespace__(), cov.shape[-1]
    if isinstance(target, str):
        own = xp.linalg.diagonal(cov)
        target = own if target == "diagonal" else (own / k).sum(-1, keepdims=True)
    if shrinkage is None:
        shrinkage = _oracle_shrinkage(cov, target, n)
    share = shrinkage[..., None, None]
    return (1 - share) * cov + share * target[..., None] * xp.eye(k, dtype=cov.dtype), shrinkage
