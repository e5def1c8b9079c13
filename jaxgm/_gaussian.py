"""The Gaussian value type."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm import _density, _rounding, _samples
from jaxgm import _validation as check
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched
from jaxgm._linalg.scalars import epsilon
from jaxgm._tree import VectorAndMatrix

Built = tuple[tuple[Array, Array], list[Array]]

# A Cholesky pivot of fewer rounding errors than this means that a variable is a combination of the
# others. A covariance that was summed from samples carries more rounding than one that was given.
_MATRIX_PIVOT, _SAMPLE_PIVOT = 4, 32

# The symmetric part is taken as a difference, since the sum of two variances can overflow.
_cholesky = batched(lambda cov: dense.cholesky(cov - dense.skew_part(cov)), (2,))
_gram_factor = batched(dense.gram_factor, (2,))


def _diagonal(matrix: Array) -> Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)


def _factor(cov: Array, min_pivot: int) -> tuple[Array, Array]:
    """The Cholesky factor, and whether `cov` is not positive definite."""
    chol = _cholesky(cov)
    return chol, ~(_diagonal(chol) ** 2 > min_pivot * epsilon(cov) * _diagonal(cov)).all(-1)


@jax.jit
def _from_cov(mean: Array, cov: Array) -> Built:
    chol, singular = _factor(cov, _MATRIX_PIVOT)
    spread = jnp.sqrt(jnp.abs(_diagonal(cov)))[..., None]
    asymmetric = check.not_symmetric(cov, spread * spread.mT)
    faults = [check.not_finite(mean, 1), check.not_finite(cov, 2), asymmetric, singular]
    return check.poisoned(mean, chol, faults), faults


@jax.jit
def _from_chol(mean: Array, chol: Array) -> Built:
    faults = [
        check.not_finite(mean, 1),
        check.not_finite(chol, 2),
        (jnp.triu(chol, 1) != 0).any((-2, -1)),
        (_diagonal(chol) == 0).any(-1),
    ]
    positive = jnp.tril(chol) * jnp.sign(_diagonal(chol))[..., None, :]
    return check.poisoned(mean, positive, faults), faults


@partial(jax.jit, static_argnums=(0, 1))
def _from_samples(
    automatic: bool, target: str | None, x: Array, weights: Array, share: Array, variances: Array
) -> Built:
    """Without the name of a `target`, it is `variances`."""
    faults = [
        check.not_finite(x, 2),
        check.bad_weights(weights),
        ~((share >= 0) & (share <= 1)),
        check.not_finite(variances, 1) | (variances <= 0).any(-1),
    ]
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        mean, plain, n = _samples.moments(x, weights)
        cov, share = _samples.shrunk(plain, n, None if automatic else share, target or variances)
        too_few = ((weights > 0).sum(-1) <= x.shape[-1]) & (share == 0)
        chol, singular = _factor(cov, _SAMPLE_PIVOT)
        faults += [
            (cov == 0).all((-2, -1)),
            check.not_finite(cov, 2),
            (_diagonal(cov) == 0).any(-1),
            singular | too_few,
        ]
    return check.poisoned(mean, chol, faults), faults


class Gaussian(VectorAndMatrix, matrix="chol"):
    """N(mean, cov), or a batch of them: `mean` is [..., k] and `cov` is [..., k, k].

    A Gaussian is an immutable pytree whose leaves are `mean` and `chol`, the Cholesky factor of
    `cov`. A gradient with respect to a Gaussian therefore has its values in `.mean` and `.chol`.
    For the gradient in the covariance, build the Gaussian inside the differentiated function.

    Bad concrete values raise ValueError. Traced, they make that item NaN.

    >>> p = gm.Gaussian([[0, 0], [1, 2], [3, 1]], [[2, 1], [1, 2]])
    >>> len(p), p.dim, p[:, None].batch_shape
    (3, 2, (3, 1))
    """

    chol: Array

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        arrays, dtype = check.as_arrays(mean=mean, cov=cov)
        check.check_shapes(arrays[0], arrays[1], "cov")
        _rounding.check_covariance(*arrays)
        singular = (
            f"is not positive definite to {dtype} precision. Drop a redundant variable, add a "
            "small multiple of the identity, or use Gaussian.from_samples with `shrinkage`."
        )
        messages = [
            ("mean", check.NOT_FINITE),
            ("cov", check.NOT_FINITE),
            ("cov", check.ASYMMETRIC),
            ("cov", singular),
        ]
        self._fill(*check.checked(_from_cov, [check.cast(a, dtype) for a in arrays], messages))

    @classmethod
    def from_cholesky(cls, mean: ArrayLike, chol: ArrayLike) -> "Gaussian":
        """N(mean, chol cholᵀ), for a lower-triangular `chol` [..., k, k].

        A factor holds a covariance to twice as many orders of magnitude as the matrix does.
        """
        arrays, dtype = check.as_arrays(mean=mean, chol=chol)
        check.check_shapes(arrays[0], arrays[1], "chol")
        _rounding.check_factor(*arrays)
        messages = [
            ("mean", check.NOT_FINITE),
            ("chol", check.NOT_FINITE),
            ("chol", "is not lower triangular. Transpose an upper factor, such as SciPy's."),
            ("chol", "has a zero on its diagonal, so the covariance is not positive definite."),
        ]
        args = [check.cast(a, dtype) for a in arrays]
        return cls._unchecked(*check.checked(_from_chol, args, messages))

    @classmethod
    def from_samples(
        cls,
        x: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        shrinkage: ArrayLike | Literal["auto"] = 0.0,
        shrink_to: ArrayLike | Literal["diagonal", "sphere"] = "diagonal",
    ) -> "Gaussian":
        """The maximum-likelihood Gaussian of the samples `x` [..., n, k]. It divides by n.

        Args:
            x: one sample a row.
            weights: [..., n], non-negative, in any units.
            shrinkage: s in [0, 1]. The covariance S becomes (1 - s) S + s T, which is positive
                definite even for n ≤ k. "auto" chooses s by oracle approximating shrinkage.
            shrink_to: the target T. "diagonal" is that of S, so no column's unit matters. "sphere"
                is (tr S / k) I, for columns that share a unit. An array [..., k] gives T's
                variances. A constant column needs one of the last two.
        """
        automatic = isinstance(shrinkage, str)
        if automatic and shrinkage != "auto":
            raise ValueError(f'`shrinkage` must be in [0, 1] or "auto", not {shrinkage!r}.')
        target = shrink_to if isinstance(shrink_to, str) else None
        if target not in (None, *_samples.TARGETS):
            raise ValueError(
                f'`shrink_to` must be "diagonal", "sphere" or variances, not {shrink_to!r}.'
            )
        (samples,), dtype = check.as_arrays(x=x)
        if samples.ndim < 2 or 0 in samples.shape[-2:]:
            raise ValueError(f"`x` must have shape [..., n, k] with n, k ≥ 1, not {samples.shape}.")
        n, k = samples.shape[-2:]
        (mass, share, variances), _ = check.as_arrays(
            weights=np.ones(n) if weights is None else weights,
            shrinkage=0.0 if automatic else shrinkage,
            shrink_to=np.ones(k) if target else shrink_to,
        )
        for name, array, size in ("weights", mass, n), ("shrink_to", variances, k):
            if array.shape[-1:] != (size,):
                raise ValueError(f"`{name}` must have shape [..., {size}], not {array.shape}.")
        check.broadcast_batches(
            x=samples.shape[:-2],
            weights=mass.shape[:-1],
            shrinkage=share.shape,
            shrink_to=variances.shape[:-1],
        )
        messages = [
            ("x", check.NOT_FINITE),
            ("weights", check.BAD_WEIGHTS),
            ("shrinkage", 'must be in [0, 1], or "auto".'),
            ("shrink_to", "must hold variances that are finite and above 0."),
            ("x", "has no spread: its samples are all the same point."),
            ("x", f"has a variance that overflows {dtype}. Measure it in larger units."),
            (
                "x",
                "has a constant column, which has no scale of its own. Drop it, or pass "
                '`shrinkage` with `shrink_to`: an array of variances, or "sphere".',
            ),
            (
                "x",
                f"gives a singular covariance: it needs more than {k} samples, and no column that "
                'is a combination of others. Pass `shrinkage`, such as 0.01 or "auto".',
            ),
        ]
        if samples.dtype.itemsize == 8:
            _rounding.check_samples(
                samples, mass, None if automatic else share, target or variances
            )
        args = [check.cast(a, dtype) for a in (samples, mass, share, variances)]
        build = partial(_from_samples, automatic, target)
        return cls._unchecked(*check.checked(build, args, messages))

    @property
    def cov(self) -> Array:
        """The covariance, [..., k, k]."""
        chol = self.chol.astype(self.dtype)
        return jnp.matmul(chol, chol.mT, precision=lax.Precision.HIGHEST)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density at `x` [..., k], whose leading axes broadcast against the batch."""
        points = check.as_points(x, self.dtype, [self.dim], self.batch_shape)
        return _density.log_prob(points, *(a.astype(points.dtype) for a in (self.mean, self.chol)))

    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> Array:
        """Draws of shape [*shape, *batch_shape, k], differentiable in the parameters."""
        shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        noise = jax.random.normal(key, (*shape, *self.mean.shape), self.dtype)
        spread = jnp.einsum("...ij,...j->...i", self.chol, noise, precision=lax.Precision.HIGHEST)
        return jnp.broadcast_to(self.mean, spread.shape) + spread

    def marginal(self, axes: int | Sequence[int] | slice) -> "Gaussian":
        """The distribution of the variables `axes`, in that order."""
        index = list(axes) if isinstance(axes, Sequence) else axes
        chosen = np.atleast_1d(np.arange(self.dim)[index])
        if chosen.ndim != 1 or not 0 < len(chosen) == len(set(chosen)):
            raise ValueError(f"`axes` must name at least one variable and none twice, not {axes}.")
        mean, chol = check.in_one_dtype(self._leaves)
        return Gaussian._unchecked(mean[..., chosen], _gram_factor(chol[..., chosen, :]))
