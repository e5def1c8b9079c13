"""The mean and covariance of a weighted sample, for NumPy and JAX arrays alike."""

from typing import Any


def _oracle_shrinkage(cov: Any, weights: Any) -> Any:
    """Oracle approximating shrinkage (Chen, Wiesel, Eldar and Hero, 2010), at the effective n."""
    xp, k = cov.__array_namespace__(), cov.shape[-1]
    n = 1 / (weights * weights).sum(-1)
    trace = xp.linalg.trace(cov)[..., None, None]
    purity = xp.square(cov / xp.where(trace > 0, trace, 1)).sum((-2, -1))
    wanted, spread = (1 - 2 / k) * purity + 1, (n + 1 - 2 / k) * (purity - 1 / k)
    full = spread <= wanted
    return xp.where(full, 1, wanted / xp.where(full, 1, spread))


def estimate(x: Any, weights: Any, shrinkage: Any | None) -> tuple[Any, Any, Any]:
    """The mean, the shrunk covariance, and the shrinkage, which None leaves to be chosen."""
    xp, k = x.__array_namespace__(), x.shape[-1]
    weights = weights / weights.max(-1, keepdims=True)
    weights = weights / weights.sum(-1, keepdims=True)
    # Measuring from one of the samples keeps a large offset out of the sums, and makes a constant
    # column's variance exactly zero.
    heaviest = weights.argmax(-1, keepdims=True) == xp.arange(weights.shape[-1])
    origin = xp.where(heaviest[..., None], x, 0).sum(-2, keepdims=True)
    mean = weights[..., None, :] @ (x - origin)
    centred = x - origin - mean
    cov = (weights[..., None] * centred).mT @ centred
    if shrinkage is None:
        shrinkage = _oracle_shrinkage(cov, weights)
    share = shrinkage[..., None, None]
    sphere = xp.linalg.trace(cov)[..., None, None] / k * xp.eye(k, dtype=cov.dtype)
    return (origin + mean)[..., 0, :], (1 - share) * cov + share * sphere, shrinkage
