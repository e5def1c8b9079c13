"""Covariances that may be singular, held as any F with F Fᵀ = Σ. All is on lanes.

Rank is judged with each variable in units of its own deviation, so that no unit matters.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import dense, loops, triangular
from jaxgm._linalg.decompose import eigh, library_svd
from jaxgm._linalg.dense import library_matmul, transpose
from jaxgm._linalg.scalars import epsilon, nan_unless
from .density import log_normal

_NOISE = 4  # A variance of fewer rounding errors of the largest is none.
_NEGATIVE = 1e-6  # As a share of the largest. It admits matrices that were computed in float32.
_ASIDE = 8  # In √eps, which is how well a covariance can fix the directions that it lacks.


def _deviations(variances: Array, otherwise: Array | float = 1.0) -> Array:
    return lax.stop_gradient(jnp.where(variances > 0, jnp.sqrt(variances), otherwise))


def _variances(factor: Array) -> Array:
    return dense.add_up(transpose(factor * factor))


@jax.custom_jvp
def factor(cov: Array) -> Array:
    """A square F, whose spare columns are 0. It is NaN unless `cov` is positive semi-definite."""
    variances, chol, eps = dense.diagonal(cov), triangular.cholesky(cov), epsilon(cov)
    regular = dense.every(dense.diagonal(chol) ** 2 > eps**0.5 * variances)

    def by_spectrum() -> Array:
        units = _deviations(variances)
        values, vectors = eigh(cov / units[:, None] / units[None])
        largest, negative = values.max(0), jnp.maximum(-values.min(0), 0)
        kept = values > jnp.maximum(_NOISE * eps * largest, 2 * negative)[None]
        roots = jnp.sqrt(jnp.where(kept, values, 0))
        valid = negative <= max(_NEGATIVE, _NOISE**2 * eps) * largest
        valid &= dense.every((variances[:, None] > 0) | (cov == 0))
        found = jnp.where(variances > 0, units, 0)[:, None] * vectors * roots[None]
        return dense.select(regular, chol, nan_unless(valid[None, None], found))

    return loops.cond(regular.all(), lambda: chol, by_spectrum)


@factor.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """dF = (I - ½ F F⁺) dΣ F⁺ᵀ, for a left inverse F⁺. It holds for any dΣ that keeps the rank."""
    f, units = factor(*primals), _deviations(dense.diagonal(*primals))
    rows = transpose(f / units[:, None])
    spare = dense.from_diagonal((_variances(rows) == 0).astype(f.dtype))
    gram = triangular.gram_factor(jnp.concatenate([rows, spare], 1))
    inverse = triangular.solve_transposed(gram, triangular.solve_lower(gram, rows)) / units[None]
    change = library_matmul(*tangents, transpose(inverse))
    return f, change - library_matmul(f, library_matmul(inverse, change)) / 2


def widened(factor: Any, columns: int, axis: int = 1) -> Any:
    """With at least so many columns, along `axis`, in NumPy or JAX. The new ones are 0."""
    padding = [(0, 0)] * factor.ndim
    padding[axis] = 0, max(0, columns - factor.shape[axis])
    return factor.__array_namespace__().pad(factor, padding)


class Span(NamedTuple):
    """The directions in which a Gaussian varies."""

    units: Array
    lacking: Array  # In those units: an orthonormal column for each other direction, or else 0.
    used: Array  # The same for the directions that the factor does not take to 0.

    @classmethod
    def of(cls, factor: Array, size: Array) -> "Span":
        """A constant variable has no unit of its own, and takes its `size`."""
        units = _deviations(_variances(factor), jnp.where(size > 0, size, 1))
        u, s, v = library_svd(widened(factor, len(factor)) / units[:, None])
        live = (s > (_NOISE * epsilon(s)) ** 0.5 * s[:1])[None]
        return cls(units, jnp.where(live, 0, u), jnp.where(live, v, 0)[: factor.shape[1]])

    @property
    def is_flat(self) -> Array:
        return dense.squared_norm(self.lacking) > 0.5

    def filled(self, factor: Array) -> Array:
        """A Cholesky factor that is the same along the span, and has unit width across it."""
        return triangular.gram_factor(
            jnp.concatenate([factor, self.units[:, None] * self.lacking], 1)
        )

    def misses(self, columns: Array, grain: Array | float = 0.0) -> Array:
        """Whether some of `columns` leave the span, by more than a rounding of `grain` too."""
        scaled, eps = columns / self.units[:, None], epsilon(columns)
        aside = dense.squared_norm(library_matmul(transpose(self.lacking), scaled))
        noise = dense.squared_norm(_NOISE * eps * grain / self.units)
        return aside > _ASIDE**2 * eps * dense.squared_norm(scaled) + noise

    def parts(self, a: Array, b: Array) -> Array:
        """Whether the way from one point to another leaves the span."""
        return self.misses((b - a)[:, None], abs(a) + abs(b) + self.units)


def log_density(x: Array, mean: Array, factor: Array) -> Array:
    """Within the support, as in SciPy, and -∞ off it."""
    span = Span.of(factor, abs(mean))
    squared_distance = dense.squared_norm(triangular.solve_lower(span.filled(factor), x - mean))
    live = _variances(transpose(span.used)) > 0.5
    edges = transpose(library_matmul(factor, span.used))
    spare = dense.from_diagonal((~live).astype(x.dtype))
    log_volume = triangular.log_determinant(
        triangular.gram_factor(jnp.concatenate([edges, spare], 1))
    )
    value = log_normal(squared_distance, log_volume, live.sum(0, dtype=x.dtype))
    return jnp.where(span.parts(mean, x), -jnp.inf, value)
