"""With x64 off, refuse float64 input that float32 cannot hold.

These checks run on the host, in float64. They pass over input that is invalid in any precision,
which the constructors report.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import numpy as np

from . import samples
from .check import is_traced, refuse

_MAX_SHIFT = 1e-3  # In Fisher-Rao distance.


def _when_rounding(check: Callable[..., None]) -> Callable[..., None]:
    @wraps(check)
    def guarded(*arrays: Any) -> None:
        if jax.dtypes.canonicalize_dtype(np.float64) == np.float64 or is_traced(arrays):
            return
        if any(a.dtype.itemsize == 8 for a in jax.tree.leaves(arrays) if hasattr(a, "dtype")):
            wide = jax.tree.map(
                lambda a: np.asarray(a, float) if hasattr(a, "dtype") else a, arrays
            )
            with np.errstate(all="ignore"):
                check(*wide)

    return guarded


def _rounded(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32).astype(np.float64)


def _refuse_shift(name: str, whitened_error: np.ndarray, exact: np.ndarray) -> None:
    overflows = (np.isinf(_rounded(exact)) & np.isfinite(exact)).any((-2, -1))
    refuse(
        overflows | (np.linalg.norm(whitened_error, axis=(-2, -1)) > _MAX_SHIFT),
        name,
        "needs float64: rounding it to float32 would move the Gaussian by more than "
        f"{_MAX_SHIFT:g} in Fisher-Rao distance. Turn x64 on at the start of the program: "
        'jax.config.update("jax_enable_x64", True)',
    )


def _whitener(cov: np.ndarray) -> np.ndarray:
    """W with W cov Wᵀ = I. It holds NaN where `cov` is not positive definite."""
    spread = np.sqrt(np.linalg.diagonal(cov))[..., None]
    correlation = cov / spread / spread.mT
    usable = np.isfinite(correlation).all((-2, -1), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(usable, correlation, 0))
    values[values < 4 * np.finfo(np.float64).eps] = np.nan
    return (vectors / spread / np.sqrt(values)[..., None, :]).mT


def _check_covariance(mean: np.ndarray, cov: np.ndarray) -> None:
    whiten, mean = _whitener(cov), mean[..., None]
    _refuse_shift("mean", whiten @ (_rounded(mean) - mean), mean)
    _refuse_shift("cov", whiten @ (_rounded(cov) - cov) @ whiten.mT / 2**0.5, cov)


def _check_factor(mean: np.ndarray, chol: np.ndarray) -> None:
    chol, mean = np.tril(chol), mean[..., None]
    usable = np.isfinite(chol).all((-2, -1)) & np.linalg.diagonal(chol).all(-1)
    usable = usable[..., None, None]
    whiten = np.where(usable, np.linalg.inv(np.where(usable, chol, np.eye(chol.shape[-1]))), np.nan)
    error = whiten @ (_rounded(chol) - chol)
    _refuse_shift("mean", whiten @ (_rounded(mean) - mean), mean)
    _refuse_shift("chol", (error + error.mT) / 2**0.5, chol)


def _check_variances(names: tuple[str, str], mean: np.ndarray, variances: np.ndarray) -> None:
    units = np.where(variances > 0, variances, np.inf)
    for name, x, unit in zip(names, (mean, variances), (units**0.5, units * 2**0.5), strict=True):
        _refuse_shift(name, ((_rounded(x) - x) / unit)[..., None], x[..., None])


check_variances = _when_rounding(partial(_check_variances, ("mean", "variances")))


@_when_rounding
def check_matrix(mean: np.ndarray, matrix: np.ndarray, factor: bool, allow_singular: bool) -> None:
    """Any rounding can move a singular Gaussian off its support, so only its marginals count."""
    if not allow_singular:
        return (_check_factor if factor else _check_covariance)(mean, matrix)
    variances = (matrix * matrix).sum(-1) if factor else np.linalg.diagonal(matrix)
    _check_variances(("mean", "chol" if factor else "cov"), mean, variances)


@_when_rounding
def check_columns(x: Any, weights: Any) -> None:
    _check_variances(("x", "x"), *samples.of_each(samples.by_column, x, weights))


@_when_rounding
def check_samples(x: Any, weights: Any, shrinkage: Any, target: Any) -> None:
    def estimate(x: Any) -> tuple[np.ndarray, np.ndarray]:
        mean, cov, n = samples.of_each(samples.moments, x, weights)
        return mean, samples.shrunk(cov, n, shrinkage, target)[0]

    (mean, cov), (rough_mean, rough_cov) = estimate(x), estimate(jax.tree.map(_rounded, x))
    whiten = _whitener(cov)
    _refuse_shift("x", whiten @ (_rounded(rough_mean) - mean)[..., None], mean[..., None])
    _refuse_shift("x", whiten @ (_rounded(rough_cov) - cov) @ whiten.mT / 2**0.5, cov)


@_when_rounding
def check_points(sample: np.ndarray, extent: np.ndarray) -> None:
    """For a fit. Its clusters are not known yet, so their widths are guessed from the gaps."""
    error = np.sqrt(((_rounded(sample) - sample) ** 2).mean(0))
    spread = np.where(sample.std(0) > 0, sample.std(0), np.where(extent > 0, extent, np.inf))
    gaps = np.diff(np.sort(sample, 0), axis=0)
    # A cluster is seldom narrower than a hundred gaps of a sample this size.
    typical = [np.median(g[g > 0]) if g.any() else np.inf for g in gaps.T]
    shift = error / np.minimum(spread, 100 * np.array(typical))
    _refuse_shift("points", shift.max(keepdims=True)[None], sample)
