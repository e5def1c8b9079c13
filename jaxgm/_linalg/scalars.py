"""Elementwise functions whose values and derivatives stay right at zeros and failures."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .derivatives import corrected
from .fusion import stored
from .methods import on_cpu

_SERIES_RADIUS = 1 / 64  # In x² - 1. Ten terms of a series then reach float64's rounding.
_PHI_RADIUS, _PHI_TERMS = 1 / 8, 11  # These do too.


def epsilon(x: Array | np.ndarray) -> float:
    """The spacing of floats at 1 in the dtype of `x`."""
    return float(jnp.finfo(x.dtype).eps)


def error_limit(x: Array | np.ndarray) -> float:
    """The estimated relative error past which a result is NaN: 6e-6 in float64, 5e-3 in float32."""
    return epsilon(x) ** (1 / 3)


def root(x: Array) -> Array:
    """The square root, with derivative 0 at 0. NaN stays NaN."""
    zero = x <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


@jax.custom_jvp
def log(x: Array) -> Array:
    """The logarithm, to two units in the last place.

    In float64 XLA's CPU code calls the C library for each number, which keeps the loop around it
    from being vectorised.
    """
    if x.dtype != jnp.float64 or not on_cpu():
        return jnp.log(x)
    # x = 2^exponent m, with m from √½ to √2. Then log m = 2 artanh s.
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - np.array(0.5**0.5).view(np.int64)) >> 52
    m = lax.bitcast_convert_type(bits - (exponent << 52), x.dtype)
    s = (m - 1) / (m + 1)
    series = jnp.zeros_like(x)
    for power in range(21, 1, -2):
        series = (series + 2 / power) * (s * s)
    value = exponent.astype(jnp.int32).astype(x.dtype) * math.log(2) + (2 * s + s * series)
    unusual = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return jnp.where((x > 0) & (x < jnp.inf), value, unusual)


log.defjvp(lambda x, dx: (log(*x), dx[0] / x[0]))


def arccosh_ratio(x: Array) -> Array:
    """arccosh x / √(x² - 1). Near x = 1 it is a series, which keeps its derivatives right."""
    t = (x - 1) * (x + 1)
    near = t < _SERIES_RADIUS
    small, series = jnp.where(near, t, 0), jnp.zeros_like(t)
    for n in reversed(range(math.ceil(math.log(epsilon(t), _SERIES_RADIUS)) + 1)):
        series = series * small + math.comb(2 * n, n) / (-4) ** n / (2 * n + 1)
    sinh = jnp.sqrt(jnp.where(near, 1, t))
    return stored(jnp.where(near, series, log(x + sinh) / sinh))


def exp_remainder(x: Array, expm1: Array | None = None) -> Array:
    """eˣ - 1 - x, which near 0 is a series. `expm1` is eˣ - 1, if that is at hand."""
    series = x * x * (12 + x * (4 + x)) / 24
    return jnp.where(
        abs(x) < epsilon(x) ** (1 / 3), series, (jnp.expm1(x) if expm1 is None else expm1) - x
    )


def phi_functions(z: Array, power: Array, last: int = 1) -> list[Array]:
    """φₙ(z) = Σ zᵐ / (m + n)! for n up to `last`, from φ₀ = `power` = eᶻ. φ₁ is (eᶻ - 1) / z."""
    near, series = abs(z) < _PHI_RADIUS, [jnp.zeros_like(z)]
    small, large = jnp.where(near, z, 0), jnp.where(near, 1, z)
    for n in range(_PHI_TERMS, 0, -1):
        series.append(series[-1] * small + 1 / math.factorial(n))
    found = [power]
    for n in range(last):
        quotient = (found[-1] - 1 / math.factorial(n)) / large
        found.append(stored(jnp.where(near, series[-1 - n], quotient)))
    return found


def root_unless(squared: bool, x: Array) -> Array:
    return x if squared else root(x)


def nan_unless(ok: Array, x: Array) -> Array:
    """NaN where `ok` is false, in the derivative too, which a bare `where` would make 0."""
    return x * jnp.where(ok, 1, jnp.nan).astype(x.dtype)


def non_negative(x: Array) -> Array:
    """`x` without the rounding that took it below zero. Its derivatives are kept."""
    return corrected(x, jnp.maximum(x, 0))


def weighted_terms(weights: Array, logs: Array) -> tuple[Array, Array]:
    """weights exp(logs - top), and a `top` [..., 1] that makes the largest on the last axis 1.

    The derivative in a zero weight is right.
    """
    weights, logs = jnp.broadcast_arrays(weights, logs)
    live = weights > 0
    terms = jnp.where(live, jnp.log(jnp.where(live, weights, 1)) + logs, -jnp.inf)
    top = lax.stop_gradient(terms.max(-1, keepdims=True))
    top = jnp.where(jnp.isfinite(top), top, 0)
    # The derivative in a zero weight can overflow. It stops where its square still fits.
    ceiling = math.log(jnp.finfo(logs.dtype).max) / 2 - 4
    exponent = jnp.where(live, terms - top, jnp.minimum(logs - top, ceiling))
    return jnp.where(live, 1, weights) * jnp.exp(exponent), top


def log_weighted_sum(weights: Array, logs: Array) -> Array:
    """log Σ weights exp(logs) over the last axis."""
    terms, top = weighted_terms(weights, logs)
    return top[..., 0] + jnp.log(terms.sum(-1))
