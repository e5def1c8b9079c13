"""Elementwise helpers that keep derivatives right at zeros and failures."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MAX_LOSS = 256  # The most that a shortcut may magnify a rounding error by.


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
    if x.dtype != jnp.float64 or jax.default_backend() != "cpu":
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


def root_unless(squared: bool, x: Array) -> Array:
    return x if squared else root(x)


def nan_unless(ok: Array, x: Array) -> Array:
    """NaN where `ok` is false, in the derivative too, which a bare `where` would make 0."""
    return x * jnp.where(ok, 1, jnp.nan).astype(x.dtype)


@jax.custom_jvp
def pinned(x: Array, value: Array) -> Array:
    """`value`, a more accurate evaluation of `x`, with the derivatives of `x`, and its NaNs."""
    return jnp.where(jnp.isnan(x), x, value)


pinned.defjvp(lambda primals, tangents: (pinned(*primals), tangents[0]))


@jax.custom_jvp
def standing_for(x: Array, value: Array) -> Array:
    """`value`, with the derivatives of `x`. Under `jit`, `x` is computed only for those."""
    return value


standing_for.defjvp(lambda primals, tangents: (standing_for(*primals), tangents[0]))


def differentiated_as(full: Callable[..., Any], quick: Callable[..., Any]) -> Callable[..., Any]:
    """`quick`, unless a derivative is asked for. Only then is its equal, `full`, traced."""
    function = jax.custom_jvp(quick)
    function.defjvp(partial(jax.jvp, full))
    return function


def non_negative(x: Array) -> Array:
    """`x` without the rounding that took it below zero. Its derivatives are kept."""
    return pinned(x, jnp.maximum(x, 0))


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
