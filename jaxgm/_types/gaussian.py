"""The Gaussian value type."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.numpy.linalg import diagonal
from jax.typing import ArrayLike

from jaxgm._linalg import dense
from jaxgm._linalg.methods import precise_einsum, precise_matmul
from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime import host
from jaxgm._runtime.batching import batched, itemwise, per_device
from jaxgm._runtime.devices import to_host, whole
from . import check, density, rounding, samples
from .batch import VectorAndMatrix
from .check import Built, Fault

# A Cholesky pivot of fewer rounding errors than this means that a variable is a combination of the
# others. A covariance that was summed from samples carries more rounding than one that was given.
_MATRIX_PIVOT, _SAMPLE_PIVOT = 4, 32

# The symmetric part is taken as a difference, since the sum of two variances can overflow.
_cholesky = batched(lambda cov: dense.cholesky(cov - dense.skew_part(cov)), (2,))
_gram_factor = batched(dense.gram_factor, (2,))


def _factor(cov: Any, min_pivot: int) -> tuple[Any, Any]:
    """The Cholesky factor, and whether `cov` is not positive definite, in NumPy or JAX."""
    xp = cov.__array_namespace__()
    chol = xp.asarray(_cholesky(cov))
    pivots, variances = xp.linalg.diagonal(chol) ** 2, xp.linalg.diagonal(cov)
    return chol, ~(pivots > min_pivot * epsilon(cov) * variances).all(-1)


@check.in_pieces
def _from_cov(mean: Array, cov: Array) -> Built:
    chol, singular = _factor(cov, _MATRIX_PIVOT)
    spread = jnp.sqrt(jnp.abs(diagonal(cov)))[..., None]
    indefinite = (
        f"is not positive definite to {cov.dtype} precision. Drop a redundant variable, add a "
        "small multiple of the identity, or use Gaussian.from_samples with `shrinkage`."
    )
    faults = [check.not_finite("mean", mean, 1), check.not_finite("cov", cov, 2)]
    faults += [check.not_symmetric(cov, spread * spread.mT), Fault(singular, "cov", indefinite)]
    return check.built(mean, chol, faults)


@check.in_pieces
def _from_chol(mean: Array, chol: Array) -> Built:
    upper = "is not lower triangular. Transpose an upper factor, such as SciPy's."
    singular = "has a zero on its diagonal, so the covariance is not positive definite."
    faults = [
        check.not_finite("mean", mean, 1),
        check.not_finite("chol", chol, 2),
        Fault((jnp.triu(chol, 1) != 0).any((-2, -1)), "chol", upper),
        Fault((diagonal(chol) == 0).any(-1), "chol", singular),
    ]
    return check.built(mean, jnp.tril(chol) * jnp.sign(diagonal(chol))[..., None, :], faults)


def _estimate(
    automatic: bool, target: str | None, x: Any, weights: Any, share: Any, variances: Any
) -> Built:
    """In NumPy or JAX. Without the name of a `target`, it is `variances`."""
    xp, k = x.__array_namespace__(), x.shape[-1]
    positive = ((variances > 0) & (variances < np.inf)).all(-1)
    valid = xp.where(check.bad_weights(weights)[..., None], np.nan, 1).astype(x.dtype)
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        mean, plain, n = samples.moments(x, valid * weights)
        cov, used = samples.shrunk(plain, n, None if automatic else share, target or variances)
        too_few = ((weights > 0).sum(-1) <= k) & (used == 0)
        chol, singular = _factor(cov, _SAMPLE_PIVOT)
        singular |= too_few
    overflow = f"has a variance that overflows {x.dtype}. Measure it in larger units."
    constant = (
        "has a constant column, which has no scale of its own. Drop it, or pass `shrinkage` with "
        '`shrink_to`: an array of variances, or "sphere".'
    )
    dependent = (
        f"gives a singular covariance: it needs more than {k} samples, and no column that is a "
        'combination of others. Pass `shrinkage`, such as 0.01 or "auto".'
    )
    faults = [
        check.not_finite("x", x, 2),
        Fault(~((share >= 0) & (share <= 1)), "shrinkage", 'must be in [0, 1], or "auto".'),
        Fault(~positive, "shrink_to", "must hold variances that are finite and above 0."),
        Fault((cov == 0).all((-2, -1)), "x", "has no spread: its samples are all the same point."),
        Fault(~xp.isfinite(cov).all((-2, -1)), "x", overflow),
        Fault((xp.linalg.diagonal(cov) == 0).any(-1), "x", constant),
        Fault(singular, "x", dependent),
    ]
    return check.built(mean, chol, faults)


@jax.jit(static_argnums=(0, 1))
def _compiled_estimate(automatic: bool, target: str | None, *arrays: Array) -> Built:
    return _estimate(automatic, target, *map(whole, arrays, (2, 1, 0, 1)))


def _from_samples(automatic: bool, target: str | None, *arrays: Array) -> Built:
    """On the host it is NumPy's work, so that no number of samples is compiled for."""
    if not host.suits(arrays):
        return _compiled_estimate(automatic, target, *arrays)
    with np.errstate(all="ignore"):
        result, faults = _estimate(automatic, target, *to_host(arrays))
    return host.beside(arrays, result), faults


def _product(chol: Array) -> Array:
    return precise_matmul(chol, chol.mT)


_products = itemwise(_product, (2,))


@host.direct()
def _covariance(p: "Gaussian") -> Array:
    return _products(check.in_one_dtype(p.chol))


@jax.jit(static_argnums=2)
def _sample(p: "Gaussian", key: Array, shape: tuple[int, ...]) -> Array:
    def placed(mean: Array, chol: Array, noise: Array) -> Array:
        spread = precise_einsum("...ij,...j->...i", chol, noise)
        return jnp.broadcast_to(mean, spread.shape) + spread

    noise = jax.random.normal(key, (*shape, *p.mean.shape), p.dtype)
    return per_device(placed, (1, 2, 1))(p.mean, p.chol, noise)


class Gaussian(VectorAndMatrix, fields=("mean", "chol")):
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
        arrays, dtype = check.mean_and_matrix(mean, cov, "cov")
        rounding.check_covariance(*arrays)
        self._set(*check.checked(_from_cov, arrays, dtype))

    @classmethod
    def from_cholesky(cls, mean: ArrayLike, chol: ArrayLike) -> "Gaussian":
        """N(mean, chol cholᵀ), for a lower-triangular `chol` [..., k, k].

        A factor holds a covariance to twice as many orders of magnitude as the matrix does.
        """
        arrays, dtype = check.mean_and_matrix(mean, chol, "chol")
        rounding.check_factor(*arrays)
        return cls._unchecked(*check.checked(_from_chol, arrays, dtype))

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
        if target is not None:
            check.one_of("shrink_to", target, samples.TARGETS, "variances")
        (points,), dtype = check.as_arrays(x=x)
        if points.ndim < 2 or 0 in points.shape[-2:]:
            raise ValueError(f"`x` must have shape [..., n, k] with n, k ≥ 1, not {points.shape}.")
        n, k = points.shape[-2:]
        mass = check.as_weights(weights, n, dtype)
        share = check.as_array("shrinkage", 0.0 if automatic else shrinkage)
        variances = check.as_array("shrink_to", np.ones(k) if target else shrink_to)
        if variances.shape[-1:] != (k,):
            raise ValueError(f"`shrink_to` must have shape [..., {k}], not {variances.shape}.")
        check.broadcast_batches(
            x=points.shape[:-2],
            weights=mass.shape[:-1],
            shrinkage=share.shape,
            shrink_to=variances.shape[:-1],
        )
        if points.dtype.itemsize == 8:
            rounding.check_samples(points, mass, None if automatic else share, target or variances)
        build = partial(_from_samples, automatic, target)
        return cls._unchecked(*check.checked(build, (points, mass, share, variances), dtype))

    @property
    def cov(self) -> Array:
        """The covariance, [..., k, k]."""
        return _covariance(self)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density at `x` [..., k], whose leading axes broadcast against the batch."""
        points = check.as_points(x, self.dtype, [self.dim], self.batch_shape)
        return density.log_prob(points, *(a.astype(points.dtype) for a in (self.mean, self.chol)))

    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> Array:
        """Draws of shape [*shape, *batch_shape, k], differentiable in the parameters."""
        shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        return _sample(self, key, shape)

    def marginal(self, axes: int | Sequence[int] | slice) -> "Gaussian":
        """The distribution of the variables `axes`, in that order."""
        index = list(axes) if isinstance(axes, Sequence) else axes
        chosen = np.atleast_1d(np.arange(self.dim)[index])
        if chosen.ndim != 1 or not 0 < len(chosen) == len(set(chosen)):
            raise ValueError(f"`axes` must name at least one variable and none twice, not {axes}.")
        mean, rows = host.in_numpy(
            lambda p: (p.mean[..., chosen], p.chol[..., chosen, :]), check.in_one_dtype(self)
        )
        return Gaussian._unchecked(mean, _gram_factor(rows))


GAUSSIAN = Gaussian._unchecked(1, 2)  # The ranks of its leaves, for `batched`.
