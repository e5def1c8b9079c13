"""The Gaussian value type, and its kind that may be singular."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._linalg import triangular
from jaxgm._linalg.methods import precise_einsum, precise_matmul
from jaxgm._linalg.scalars import nan_unless
from jaxgm._runtime import host
from jaxgm._runtime.batching import batched, batched_scalar, itemwise, per_device
from . import build, check, density, singular
from .batch import VectorAndMatrix
from .conditional import chosen_axes, conditional

_gram_factor = batched(triangular.gram_factor, (2,))


def _product(chol: Array) -> Array:
    return precise_matmul(chol, chol.mT)


_products = itemwise(_product, (2,))


@host.direct()
def _covariance(p: "Gaussian") -> Array:
    return _products(check.in_one_dtype(p._factor))


@jax.jit(static_argnums=2)
def _sample(p: "Gaussian", key: Array, shape: tuple[int, ...]) -> Array:
    columns = jax.tree.leaves(p)[1].shape[-1]
    return p._placed(jax.random.normal(key, (*shape, *p.batch_shape, columns), p.dtype))


class Gaussian(VectorAndMatrix, fields=("mean", "chol")):
    """N(mean, cov), or a batch of them: `mean` is [..., k] and `cov` is [..., k, k].

    A Gaussian is an immutable pytree whose leaves are `mean` and `chol`, the Cholesky factor of
    `cov`. A gradient with respect to a Gaussian therefore has its values in `.mean` and `.chol`.
    For the gradient in the covariance, build the Gaussian inside the differentiated function.

    Bad concrete values raise ValueError. Traced, they make that item NaN.

    With `allow_singular`, `cov` need only be positive semi-definite, as in SciPy. The second leaf
    is then `factor` [..., k, r], which is any F with F Fᵀ = `cov`.

    >>> p = gm.Gaussian([[0, 0], [1, 2], [3, 1]], [[2, 1], [1, 2]])
    >>> len(p), p.dim, p[:, None].batch_shape
    (3, 2, (3, 1))
    """

    chol: Array

    def __new__(cls, *_: Any, allow_singular: bool = False, **__: Any) -> "Gaussian":
        return super().__new__(SingularGaussian if allow_singular and cls is Gaussian else cls)

    def __init__(self, mean: ArrayLike, cov: ArrayLike, *, allow_singular: bool = False) -> None:
        self._set(*build.from_matrix("cov", mean, cov, allow_singular))

    @staticmethod
    def from_cholesky(
        mean: ArrayLike, chol: ArrayLike, *, allow_singular: bool = False
    ) -> "Gaussian":
        """N(mean, chol cholᵀ), for a lower-triangular `chol` [..., k, k].

        A factor holds a covariance to twice as many orders of magnitude as the matrix does.
        """
        kind = SingularGaussian if allow_singular else Gaussian
        return kind._unchecked(*build.from_matrix("chol", mean, chol, allow_singular))

    @staticmethod
    def from_samples(
        x: ArrayLike | Sequence[ArrayLike],
        *,
        weights: ArrayLike | Sequence[ArrayLike] | None = None,
        shrinkage: ArrayLike | Literal["auto"] = 0.0,
        shrink_to: ArrayLike | Literal["diagonal", "sphere"] = "diagonal",
        allow_singular: bool = False,
    ) -> "Gaussian":
        """The maximum-likelihood Gaussian of the samples `x` [..., n, k]. It divides by n.

        Args:
            x: one sample a row. A list of arrays [n, k] gives a batch, and their n may differ.
            weights: [..., n] or a list of [n], non-negative, in any units.
            shrinkage: s in [0, 1]. The covariance S becomes (1 - s) S + s T, which is positive
                definite even for n ≤ k. "auto" chooses s by oracle approximating shrinkage.
            shrink_to: the target T. "diagonal" is that of S, so no column's unit matters. "sphere"
                is (tr S / k) I, for columns that share a unit. An array [..., k] gives T's
                variances. A constant column needs one of the last two.
            allow_singular: keep a singular covariance. For n ≤ k it is never formed.
        """
        kind = SingularGaussian if allow_singular else Gaussian
        return kind._unchecked(
            *build.from_samples(x, weights, shrinkage, shrink_to, allow_singular)
        )

    @property
    def cov(self) -> Array:
        """The covariance, [..., k, k]."""
        return _covariance(self)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density at `x` [..., k], whose leading axes broadcast against the batch."""
        points = check.as_points(x, self.dtype, [self.dim], self.batch_shape)
        return jax.tree.map(lambda a: a.astype(points.dtype), self)._log_prob(points)

    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> Array:
        """Draws of shape [*shape, *batch_shape, k], differentiable in the parameters."""
        shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        return _sample(self, key, shape)

    def marginal(self, axes: int | Sequence[int] | slice) -> "Gaussian":
        """The distribution of the variables `axes`, in that order."""
        return check.in_one_dtype(self)._marginal(chosen_axes(axes, self.dim))

    def condition(self, axes: int | Sequence[int] | slice, values: ArrayLike) -> "Gaussian":
        """The distribution of the other variables, given that `axes` have these `values`.

        `values` is [..., len(axes)], and its leading axes broadcast against the batch.

        >>> given = gm.Gaussian([0, 0], [[4, 2], [2, 2]]).condition([0], [2])
        >>> given.mean.tolist(), given.cov.tolist()
        ([1.0], [[1.0]])
        """
        return Gaussian._unchecked(*conditional(self, axes, values)[:2])

    @property
    def _factor(self) -> Array:
        """Any F with F Fᵀ = cov."""
        return self.chol

    def _log_prob(self, x: Array) -> Array:
        return density.log_prob(x, self.mean, self.chol)

    def _placed(self, noise: Array) -> Array:
        def placed(mean: Array, factor: Array, noise: Array) -> Array:
            spread = precise_einsum("...ij,...j->...i", factor, noise)
            return jnp.broadcast_to(mean, spread.shape) + spread

        return per_device(placed, (1, 2, 1))(self.mean, self._factor, noise)

    def _rows(self, chosen: np.ndarray) -> tuple[Array, Array]:
        return host.in_numpy(lambda p: (p.mean[..., chosen], p._factor[..., chosen, :]), self)

    def _marginal(self, chosen: np.ndarray) -> "Gaussian":
        mean, rows = self._rows(chosen)
        return Gaussian._unchecked(mean, _gram_factor(rows))


GAUSSIAN = Gaussian._unchecked(1, 2)  # The ranks of its leaves, for `batched`.


def _regular(mean: Array, factor: Array) -> tuple[Gaussian, Array]:
    span = singular.Span.of(factor, abs(mean))
    one = nan_unless(~span.is_flat, jnp.ones_like(mean[0]))
    return Gaussian._unchecked(
        one[None] * mean, one[None, None] * span.filled(factor)
    ), span.is_flat


_unless_flat = batched(_regular, (1, 2))
_triangular = batched(lambda f: triangular.qr_factor(singular.widened(f, len(f))), (2,))
_log_density = jax.jit(batched_scalar(singular.log_density, (1, 1, 2)))


class SingularGaussian(Gaussian, fields=("mean", "factor")):
    """What `allow_singular` gives. The type tells traced code to look for flat directions."""

    factor: Array

    @property
    def chol(self) -> Array:  # type: ignore[override]
        return _triangular(check.in_one_dtype(self.factor))

    def to_dense(self) -> Gaussian:
        p, flat = _unless_flat(*check.in_one_dtype((self.mean, self.factor)))
        if not check.is_traced(flat):
            problem = "is singular, so it has distances but no geodesics. Shrink it."
            check.refuse(flat, "cov", problem)
        return p

    @property
    def _factor(self) -> Array:
        return self.factor

    def _log_prob(self, x: Array) -> Array:
        return _log_density(x, self.mean, self.factor)

    def _marginal(self, chosen: np.ndarray) -> Gaussian:
        return SingularGaussian._unchecked(*self._rows(chosen))


SINGULAR = SingularGaussian._unchecked(1, 2)
