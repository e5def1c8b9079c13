"""Sums over the singular values of a matrix, for well-conditioned ones. No derivatives.

With λ the squared singular values, P(s) = Π (λ + s) is a characteristic polynomial, and
s P'(s) / P(s) = Σ s / (λ + s). A weighted sum of these over a few dozen s equals Σ f(λ) to
rounding, for any f that is smooth over a known range of λ. Forming the λ squares the condition
number, so this is for float64. Otherwise the singular values are computed.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import dense, loops, tridiagonal
from .decompose import singular_values
from .fusion import stored
from .methods import JACOBI_SUMS, POLYNOMIAL, on_cpu, precise_matmul
from .scalars import nan_unless

LEAST = 1e-4  # The least λ, as a share of their mean.
# The shifts, in log s: their spacing over the range of λ, and how far the outer ones lie beyond it.
# The error of the fit falls as exp(-2π² / spacing).
_SPACING, _BEYOND = 0.5, (0.5, 1, 1.6, 2.3, 3.2, 4.6)


@cache
def _rule(f: Callable[[Any], Any], order: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Shifts s, weights w and c such that f(λ) = c + Σ w s / (λ + s) from `LEAST` to `order`."""
    low, high = np.log(LEAST), np.log(order)
    inside = np.linspace(low, high, int((high - low) / _SPACING) + 2)
    shifts = np.exp(np.r_[low - np.flip(_BEYOND), inside, high + np.array(_BEYOND)])
    points = np.exp((high + low) / 2 + (high - low) / 2 * np.cos(np.linspace(0, np.pi, 1000)))
    basis = np.c_[shifts / (points[:, None] + shifts), np.ones(len(points))]
    q, r = np.linalg.qr(basis)
    weights = np.zeros(len(r))
    for _ in range(2):  # The second round fits what rounding left of the first.
        weights += np.linalg.solve(r, q.T @ (f(points) - basis @ weights))
    return shifts, weights[:-1], weights[-1]


def _coefficients(diagonal: Array, off: Array) -> Array:
    """Those of P(s), from the highest power down."""

    def lowered(p: Array, by: int) -> Array:
        return jnp.pad(p[:-by], ((by, 0), (0, 0)))

    def step(last: tuple[Array, Array], row: tuple[Array, Array]) -> tuple:
        p = last[0] + row[0][None] * lowered(last[0], 1) - row[1][None] * lowered(last[1], 2)
        return (p, last[0]), None

    one = jnp.zeros((len(diagonal) + 1, diagonal.shape[1]), diagonal.dtype).at[0].set(1)
    return loops.scan(step, (one, one), (diagonal, jnp.pad(off, ((1, 0), (0, 0)))))[0][0]


def _by_polynomial(f: Callable[[Any], Any], a: Array) -> tuple[Array, Array]:
    order = len(a)
    coefficients = _coefficients(*tridiagonal.reduce(dense.matmul(dense.transpose(a), a)))
    shifts, weights, constant = _rule(f, order)
    degrees = np.arange(order, -1, -1)
    powers = shifts[:, None] ** degrees / (1 + shifts[:, None]) ** order
    both = precise_matmul(np.r_[degrees * powers, powers], coefficients)
    terms = both[: len(shifts)] / both[len(shifts) :]
    total = precise_matmul(weights, terms) + order * constant
    # Σ 1/λ is the ratio of the last two coefficients.
    return total, (coefficients[-2] > 0) & (coefficients[-1] > LEAST * coefficients[-2])


def has_polynomial(a: Array) -> bool:
    """Whether `spectral_sum` takes that way. A CPU widens float32 for it, if JAX allows."""
    widest = jax.dtypes.canonicalize_dtype(float) if on_cpu() else a.dtype
    return widest == jnp.float64 and JACOBI_SUMS < len(a) <= POLYNOMIAL


def spectral_sum(f: Callable[[Any], Any], a: Array) -> tuple[Array, Array]:
    """Σ f(λ) over the squared singular values λ of `a`, and whether none can be under `LEAST`.

    The λ must lie between `LEAST` and the order of `a`. `f` must take NumPy and JAX arrays alike.
    """
    if has_polynomial(a):
        total, in_range = _by_polynomial(f, a.astype(jnp.float64))
        return total.astype(a.dtype), in_range
    values = singular_values(a) ** 2
    return dense.add_up(f(values)), dense.every(values > LEAST)


def relative_sum(f: Callable[[Any], Any], a: Array) -> tuple[Array, Array]:
    """`spectral_sum` of f(λ / m), or NaN if it is out of range, and the mean m of the λ."""
    mean = dense.squared_norm(a) / len(a)
    total, in_range = spectral_sum(f, stored(a * lax.rsqrt(mean)[None, None]))
    return nan_unless(in_range, total), mean
