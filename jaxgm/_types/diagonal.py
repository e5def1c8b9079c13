"""Gaussians whose variables are independent."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._runtime import host
from jaxgm._runtime.batching import per_device
from . import build, check
from .density import log_normal
from .gaussian import Gaussian

_MOST_DENSE = 2**30  # Numbers: 8 GiB in float64.


def _matrix(diagonal: Any) -> Any:
    unit = np.eye(diagonal.shape[-1], dtype=bool)[(None,) * (diagonal.ndim - 1)]
    return diagonal.__array_namespace__().where(unit, diagonal[..., None], 0)


@jax.jit
def _log_prob(x: Array, mean: Array, scale: Array) -> Array:
    with jax.numpy_rank_promotion("allow"):
        squared_distance = jnp.square((x - mean) / scale).sum(-1)
        return log_normal(squared_distance, jnp.log(abs(scale)).sum(-1), x.shape[-1])


class DiagonalGaussian(Gaussian, fields=("mean", "scale")):
    """N(mean, diag(variances)), or a batch of them: both arguments are [..., k].

    It is a `Gaussian`, and every function gives the same numbers for it. Distances between two of
    them take O(k) time and memory. Its leaves are `mean` and `scale`, the standard deviations.

    >>> p, q = gm.DiagonalGaussian([0, 0], [1, 0.1]), gm.DiagonalGaussian([1, 1], [0.1, 1])
    >>> round(float(gm.fisher_rao(p, q)), 4), round(float(gm.diagonal_fisher_rao(p, q)), 4)
    (3.1329, 3.1594)
    """

    scale: Array

    def __init__(self, mean: ArrayLike, variances: ArrayLike) -> None:
        self._set(*build.from_variances(mean, variances))

    @staticmethod
    def from_samples(  # type: ignore[override]
        x: ArrayLike | Sequence[ArrayLike], *, weights: Any = None
    ) -> "DiagonalGaussian":
        """The mean and variance of each column. The arguments are as for a `Gaussian`."""
        return DiagonalGaussian._unchecked(*build.from_columns(x, weights))

    @property
    def variances(self) -> Array:
        """[..., k]."""
        return host.in_numpy(lambda scale: scale * scale, check.in_one_dtype(self).scale)

    @property
    def chol(self) -> Array:  # type: ignore[override]
        """diag(scale), [..., k, k]."""
        return host.in_numpy(_matrix, self.scale)

    @property
    def cov(self) -> Array:
        """diag(variances), [..., k, k]."""
        return host.in_numpy(_matrix, self.variances)

    def to_dense(self) -> Gaussian:
        """The same with a full factor."""
        if (entries := self.scale.size * self.dim) > _MOST_DENSE:
            raise ValueError(
                f"This needs full covariances, and their {entries:,} numbers are past the limit of "
                f"{_MOST_DENSE:,}. Keep to diagonal Gaussians, and for their barycentres to "
                "`diagonal_fisher_rao` or `wasserstein`."
            )
        return Gaussian._unchecked(self.mean, self.chol)

    def _log_prob(self, x: Array) -> Array:
        return _log_prob(x, self.mean, self.scale)

    def _placed(self, noise: Array) -> Array:
        with jax.numpy_rank_promotion("allow"):
            return per_device(lambda m, s, z: m + s * z, (1, 1, 1))(self.mean, self.scale, noise)

    def _marginal(self, chosen: np.ndarray) -> Gaussian:
        return host.in_numpy(lambda p: jax.tree.map(lambda x: x[..., chosen], p), self)


DIAGONAL = DiagonalGaussian._unchecked(1, 1)  # The ranks of its leaves, for `batched`.


def are_diagonal(*values: Any) -> bool:
    return all(isinstance(value, DiagonalGaussian) for value in values)


def alike(*values: Any) -> list[Any]:
    """All diagonal, or else all with full matrices."""
    return list(values) if are_diagonal(*values) else [value.to_dense() for value in values]


def _diagonal_part(p: Gaussian) -> tuple[DiagonalGaussian, Any]:
    """NaN where there are correlations, and those places."""
    xp = p.chol.__array_namespace__()
    correlated = (abs(xp.tril(p.chol, -1)) > 0).any((-2, -1))
    one = xp.where(correlated, np.nan, 1).astype(p.dtype)[..., None]
    return DiagonalGaussian._unchecked(p.mean, one * xp.linalg.diagonal(p.chol)), correlated


def as_diagonal(name: str, p: Any) -> DiagonalGaussian:
    """For a Gaussian that must be diagonal, whatever its class."""
    check.instance(name, p, Gaussian)
    if isinstance(p, DiagonalGaussian):
        return p
    diagonal, correlated = host.in_numpy(_diagonal_part, p.to_dense())
    if not check.is_traced(correlated):
        problem = "is not diagonal. To drop its correlations, use gm.DiagonalGaussian."
        check.refuse(correlated, name, problem)
    return diagonal


def by_axis(p: Any) -> Gaussian:
    """A diagonal Gaussian as a batch of one-dimensional ones. A leaf may be None."""
    scale = jax.tree.map(lambda x: x[..., None], p.scale)
    return jax.tree.map(lambda x: x[..., None], Gaussian._unchecked(p.mean, scale))


def from_axes(p: Gaussian) -> DiagonalGaussian:
    """The inverse of `by_axis`."""
    chol = jax.tree.map(lambda x: x[..., 0], p.chol)
    return jax.tree.map(lambda x: x[..., 0], DiagonalGaussian._unchecked(p.mean, chol))
