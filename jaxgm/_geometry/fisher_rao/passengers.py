"""The geodesic of a pair with many axes, from that of a pair with a few. All is on lanes.

`_distances/one_axis.py` has the idea, and the closed form for one axis.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgm._distances.one_axis import between, weights
from jaxgm._linalg import dense, long_row, triangular
from jaxgm._linalg.scalars import epsilon, log
from jaxgm._types import Tangent
from .frame import Pair, nearness_to_rivals
from .newton import Point

# The lift's excess over d² is usually 4e-4 of the squared imbalance. It is far more on the verge of
# having rivals, where the minimum is flat. experiments/tolerance.py tries these two margins.
_PER_IMBALANCE, _AT_THE_VERGE = 0.03, 1.0
_MOST_ROWS = 32**2  # Up to 31 axes, the products in `_couplings` stay on lanes.
_SERIES_RADIUS = 1e-6  # Outside it, the quotient in `between` keeps ten digits.


class _Modes(NamedTuple):
    """Eriksen's A for a geodesic with r axes: its 2r + 1 eigenvalues and eigenvectors."""

    growths: Array  # The exponentials of the eigenvalues.
    top: Array  # The eigenvectors' first r + 1 rows.
    bottom: Array  # Their last r rows, and then row r + 1.
    defect: Array  # How far rounding has left them from orthonormal, squared.


def _modes(pair: Pair, shortest: Point) -> _Modes:
    """From [-B, √2 v] = U diag(λ) Wᵀ, where λ = 2 arccosh κ.

    A has the eigenvalues ±λ, whose eigenvectors are made of W ± U, and 0, for the vector W leaves.
    """
    u, kappa, v = long_row.svd(shortest.lifted, shortest.basis)
    along = dense.matvec(dense.transpose(v), pair.mean / pair.scales) / 2**0.5
    w = jnp.concatenate([pair.inverse_times(v) - u * kappa[None], along[None]])
    sinh = jnp.sqrt(dense.sum_of_products(w, w))  # Of λ / 2.
    w /= sinh[None]

    rest = dense.identity(w) - dense.inner_products(w, w)
    sizes = dense.diagonal(rest)
    null = dense.matvec(rest, (sizes == sizes.max(0)[None]).astype(w.dtype))
    null /= jnp.sqrt(dense.squared_norm(null))[None]

    even = jnp.concatenate([w, 2**0.5 * null[:, None], w[:, ::-1]], 1) / 2
    odd = jnp.concatenate([u, 0 * u[:, :1], -u[:, ::-1]], 1) / 2
    middle, growth = 2**0.5 * even[-1:], (kappa + sinh) ** 2
    return _Modes(
        jnp.concatenate([growth, jnp.ones_like(growth[:1]), 1 / growth[::-1]]),
        jnp.concatenate([even[:-1] + odd, middle]),
        jnp.concatenate([even[:-1] - odd, middle]),
        dense.squared_norm(rest - dense.outer(null, null)),
    )


def _couplings(modes: _Modes, mean: Array, scales: Array) -> Array:
    """Column i is μᵢ times the last column of (top diag(weightsᵢ) topᵀ)⁻¹. Each i gets a lane."""
    order, lanes = len(modes.top), mean.shape[1]
    squares = (modes.top[:, None] * modes.top[None]).reshape(order**2, -1, lanes)
    grams = dense.inner_products(squares, weights(scales, modes.growths)[1], most=_MOST_ROWS)
    factor = triangular.cholesky(grams.reshape(order, order, -1))
    last = dense.identity(factor)[-1] * (mean.reshape(-1) / factor[-1, -1])[None]
    return triangular.solve_transposed(factor, last).reshape(order, *mean.shape)


class Ride(NamedTuple):
    """A pair's axes as passengers on a small pair's geodesic."""

    mean: Array
    scales: Array
    modes: _Modes
    couplings: Array  # [k, r + 1]
    excess: Array  # An estimate, from above, of how far the lift's squared length passes d².
    missed: Array  # To first order, what d² has beyond the Gauss rule's value.

    @classmethod
    def of(cls, mean: Array, scales: Array, small: Pair, shortest: Point) -> "Ride":
        """The passengers pull on the geodesic by Σ cᵢcᵢᵀ, over their couplings.

        All is right as far as the small pair's axes pull the same. The rest is the *imbalance*.
        """
        modes, k = _modes(small, shortest), len(mean)
        axes = jnp.concatenate([mean, small.mean]), jnp.concatenate([scales, small.scales])
        both = _couplings(modes, *axes)
        signed = jnp.concatenate([both[:, :k], -both[:, k:]], 1)
        imbalance = dense.squared_norm(dense.inner_products(both, signed))
        margin = _PER_IMBALANCE + _AT_THE_VERGE * nearness_to_rivals(mean, scales) ** 3
        excess = margin * imbalance + modes.defect * small.reach**2
        missed = dense.dot(axes[0], signed[-1])  # d² has the slope vᵢ / μᵢ in μᵢ².
        return cls(mean, scales, modes, dense.transpose(both[:, :k]), excess, missed)

    def twist(self) -> Array:
        growths, top, bottom, _ = self.modes
        ahead, behind = dense.matmul(self.couplings, top), dense.matmul(self.couplings, bottom)
        return between(self.scales, growths, ahead, behind, _SERIES_RADIUS)

    def velocities(self) -> tuple[Tangent, Tangent]:
        """At each end towards the other. vᵢ is the last coupling, and B = diag(2x) + b²D + μvᵀ.

        Dᵢⱼ is μᵢμⱼ times the divided difference of v/μ in b². Close scales take the mean slope.
        """
        mean, scales, modes, couplings, *_ = self
        v, ahead, x = couplings[:, -1], dense.matmul(couplings, modes.top), log(scales)
        _, phi, phi_2 = weights(scales, modes.growths, 2)
        level, slope = (dense.inner_products(ahead * w, ahead) for w in (phi, phi - phi_2))
        close = abs(x[:, None] - x[None]) < epsilon(x) ** (1 / 3)
        gaps = jnp.where(close, 1, (scales**2)[:, None] - (scales**2)[None])
        both = dense.outer(scales, scales)
        d = -jnp.where(close, dense.symmetric_part(slope) / both, 2 * dense.skew_part(level) / gaps)

        b = (scales**2)[:, None] * d + dense.outer(mean, v)
        b = jnp.where(scales[:, None] <= scales[None], b, dense.transpose(b))  # The surer half.
        plain = dense.from_diagonal(2 * x)
        return Tangent._unchecked(v, plain + b), Tangent._unchecked(-scales * v, -plain - both * d)
