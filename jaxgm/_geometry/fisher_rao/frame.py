"""The frame that the solver works in: p is N(0, I), and q is N(μ, diag(b²)). All is on lanes.

Where the means are far apart, ½μμᵀ would round the rest of K away. So p's axes are then turned by
a reflection H, which takes μ to the first axis and that term into the first row of K alone.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgm._distances.lift import lift
from jaxgm._linalg import dense, loops, tridiagonal
from jaxgm._linalg.decompose import SVD, eigh, singular_value_error, svd
from jaxgm._linalg.methods import UNROLLED
from jaxgm._linalg.scalars import epsilon, log

# Pairs with several geodesics have been seen only past both of these, by
# experiments/search_for_shorter.py. experiments/conjugate_points.py finds them from 9,402.68.
_RIVALS_SCALE_RATIO, _RIVALS_REACH = 50.0, 7200.0
_FAR = 32  # Past this `reach`, the axes are turned.


class Diagonal(NamedTuple):
    """μ, b, and the error that rounding in b may bring to d²."""

    mean: Array
    scales: Array
    noise: Array


def _noise(scales: Array, errors: Array) -> Array:
    return 4 * dense.dot(1 + abs(log(scales)), errors / scales)


def diagonal(chol: Array, mean: Array, factors: SVD) -> Diagonal:
    """From the whitened L, its decomposition, and the whitened mean in that basis."""
    return Diagonal(mean, factors.s, _noise(factors.s, singular_value_error(chol, factors)))


def by_svd(mean: Array, chol: Array) -> Diagonal:
    """From a whitened pair, for a distance alone."""
    factors = svd(chol, mean[None])
    return diagonal(chol, factors.u[0], factors)


def _from_variances(mean: Array, variances: Array, rtol: float) -> tuple[Diagonal, Array]:
    """From the eigenvalues of L Lᵀ, and whether their rounding is within `rtol`.

    By the triangle inequality, d errs by no more than that has moved q.
    """
    scales, eps = jnp.sqrt(variances), epsilon(mean)
    moved = eps * variances.max(0) * jnp.sqrt(dense.squared_norm(1 / variances))
    at_least = jnp.sqrt(2 * dense.squared_norm(log(scales)))
    enough = moved < rtol * at_least / 4 + 4 * eps * len(mean)  # Whitening has moved it that far.
    in_range = (variances > eps**4) & (variances < eps**-4)
    return Diagonal(mean, scales, 0 * moved), enough & dense.every(in_range)


def allows_squaring(rtol: float, like: Array) -> bool:
    return rtol >= 2**10 * epsilon(like)


def by_squaring(mean: Array, chol: Array, rtol: float) -> tuple[Diagonal, Array]:
    """`by_svd`, far sooner, and the lanes in which it is accurate enough."""
    variances, mean = tridiagonal.measure(dense.inner_products(chol, chol), mean)
    return _from_variances(mean, variances, rtol)


def with_axes(
    mean: Array, chol: Array, rtol: float, guess: Array | None = None
) -> tuple[Diagonal, Array, Array]:
    """With the u and v of L = u diag(b) vᵀ. LAPACK decomposes L Lᵀ in half the time of L.

    A `guess` at u saves Jacobi's method some sweeps.
    """

    def surely() -> tuple[Diagonal, Array, Array]:
        if guess is None or len(mean) > UNROLLED:
            u, _, v = factors = svd(chol)
        else:
            u, _, v = factors = svd(dense.matmul(dense.transpose(guess), chol), guess)
        return diagonal(chol, dense.matvec(dense.transpose(u), mean), factors), u, v

    if len(mean) <= UNROLLED or not allows_squaring(rtol, mean):
        return surely()
    variances, u = eigh(dense.inner_products(chol, chol))
    pair, enough = _from_variances(dense.matvec(dense.transpose(u), mean), variances, rtol)
    quick = pair, u, dense.matmul(dense.transpose(chol), u) / pair.scales[None]
    return loops.cond(enough.all(), lambda: quick, lambda: dense.select(enough, quick, surely()))


def reach(mean: Array, scales: Array) -> Array:
    """‖μ‖ ‖μ/b‖, which is about 4 times the largest κ if it is large."""
    return jnp.sqrt(dense.squared_norm(mean)) * jnp.sqrt(dense.squared_norm(mean / scales))


def nearness_to_rivals(mean: Array, scales: Array) -> Array:
    """Past 1, the pair may have several geodesics.

    In float32 a descent can stall in a narrow valley well before that, and needs the same search.
    So there the reach, a product, gives way to the mean square of its factors, which is greater.
    """
    mean_square = (dense.squared_norm(mean) + dense.squared_norm(mean / scales)) / 2
    size = reach(mean, scales) if mean.dtype == jnp.float64 else mean_square
    apart = jnp.sqrt(size / _RIVALS_REACH)
    return jnp.minimum(scales.max(0) / scales.min(0) / _RIVALS_SCALE_RATIO, apart)


class Pair(NamedTuple):
    mean: Array
    scales: Array
    rivals: Array  # Whether it may have several geodesics.
    verging: Array  # Whether it is halfway to that or more, so that its minimum may be very flat.
    reach: Array
    mirror: Array  # H, or I unless it is `far`. The solver's K is H times that of `lift`.

    @classmethod
    def of(cls, mean: Array, scales: Array) -> "Pair":
        unit, size = mean / jnp.sqrt(dense.squared_norm(mean))[None], reach(mean, scales)
        mirror = dense.select(size > _FAR, dense.reflection(unit), dense.identity(mean))
        nearness = nearness_to_rivals(mean, scales)
        return cls(mean, scales, nearness > 1, nearness > 1 / 2, size, mirror)

    @property
    def far(self) -> Array:
        return self.reach > _FAR

    @property
    def remote(self) -> Array:
        """Whether a twist gains less than rounding, if the mean moves in one stage."""
        return self.reach > 1 / epsilon(self.reach)

    @property
    def chol(self) -> Array:
        """L = H diag(b)."""
        return self.mirror * self.scales[None]

    @property
    def inverse(self) -> Array:
        """L⁻ᵀ."""
        return self.mirror * (1 / self.scales)[None]

    def inverse_times(self, v: Array) -> Array:
        """L⁻ᵀV, for K's right singular vectors.

        For far means, all but one of those are nearly orthogonal to the first row. Rounding there
        is cleared, since Newton's method would magnify it by the `reach`.
        """
        product = dense.matmul(self.inverse, v)
        grain = 4 * len(v) * epsilon(v) * jnp.sqrt(dense.squared_norm(self.inverse[0]))
        floor = dense.identity(v)[0] * jnp.where(self.far, grain, 0)[None]
        return jnp.where(abs(product) < floor[:, None], 0, product)

    def lift(self, twist: Array | float = 0.0, lag: Array | float = 0.0) -> Array:
        """H times `lift`. A column keeps ½μμᵀ apart, unless the twist cancels most of it."""
        mean, scales = self.mean, self.scales
        whole = lift(mean, scales, twist, lag)
        rest = lift(mean, scales, twist + dense.outer(mean, mean) * lag / 2, lag=1.0)
        apart = self.far[None] & (dense.add_up(abs(rest)) < dense.add_up(abs(whole)))
        row = jnp.where(apart, jnp.sqrt(dense.squared_norm(mean))[None] * mean / (4 * scales), 0)
        turned = dense.matmul(self.mirror, jnp.where(apart[None], rest, whole))
        return turned + dense.outer(dense.identity(mean)[0], row)
