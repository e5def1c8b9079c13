"""Functions of a matrix through its spectrum, differentiable at repeated values.

The derivatives are the Daleckii-Krein formulas (Higham, 2008): in the eigenbasis, the first
derivative of f(A) multiplies by the divided differences f[λᵢ, λⱼ], and the second by f[λᵢ, λₗ, λⱼ].
Neither involves the derivative of an eigenvector, which only `simple_spectrum` gives.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import dense, loops
from .decompose import SVD, eigh, library_error, singular_value_error, singular_values, svd
from .dense import congruence, library_matmul, matmul, transpose
from .derivatives import differentiated_as
from .fusion import stored
from .methods import UNROLLED
from .scalars import epsilon, error_limit, nan_unless

Elementwise = Callable[[Array], Array]

_SERIES_RADIUS = 0.75  # Within it, the terms of exp past the 16th power are below rounding.
_MAX_SQUARINGS = 16  # Long past overflow.


def derivative(f: Elementwise) -> Elementwise:
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def _gaps(x: Array, scale: Array) -> tuple[Array, Array]:
    """xᵢ - xⱼ, and where that is too small to divide by, for a function that bends over `scale`."""
    gap = x[:, None] - x[None]
    return gap, jnp.abs(gap) <= epsilon(x) ** 0.25 * jnp.minimum(scale[:, None], scale[None])


def _divided_differences(x: Array, scale: Array, values: Array, slopes: Array) -> Array:
    """f[xᵢ, xⱼ], from f and f' at `x`. Close points use the trapezoid rule, good to √eps / 12."""
    gap, close = _gaps(x, scale)
    quotient = (values[:, None] - values[None]) / jnp.where(close, 1, gap)
    return jnp.where(close, (slopes[:, None] + slopes[None]) / 2, quotient)


def _difference_tables(f: Elementwise, x: Array, scale: Array) -> tuple[Array, Callable[[], Array]]:
    """f[xᵢ, xⱼ] to nearly full precision, and a function that builds f[xᵢ, xₗ, xⱼ] at [l, i, j]."""
    gap, close = _gaps(x, scale)
    bend = derivative(derivative(f))(x)
    first = _divided_differences(x, scale, f(x), derivative(f)(x))
    first -= jnp.where(close, gap * (bend[:, None] - bend[None]) / 12, 0)

    def second() -> Array:
        safe = jnp.where(close, 1, gap)
        across_ij = (first[:, :, None] - first[:, None]) / safe[None]
        across_li = (first[:, None] - first[None]) / safe[:, :, None]
        mean = (bend[:, None, None] + bend[None, :, None] + bend[None, None]) / 6
        return jnp.where(close[None], jnp.where(close[:, :, None], mean, across_li), across_ij)

    return first, second


@jax.custom_jvp
def _last_order(a: Array) -> Array:
    return jnp.ones_like(a)


@_last_order.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError("jaxgm differentiates a matrix function twice at most.")


@jax.custom_jvp
def _displacement(a: Array) -> Array:
    """Zero, with the derivative of `a`: the variable of a first-order Taylor expansion."""
    return 0 * a  # Under `vmap` a constant would have no batch axis, where its derivative has one.


_displacement.defjvp(lambda a, da: (_displacement(*a), da[0] * _last_order(*a)))


def _differential(
    f: Elementwise, a: Array, values: Array, scale: Array, vectors: Array, da: Array
) -> Array:
    """The derivative of f at the symmetric `a` along `da`, itself differentiable in `a`."""
    first, second = _difference_tables(f, values, scale)

    def expansion(e: Array) -> Array:
        shift = congruence(transpose(vectors), _displacement(a), library_matmul)
        terms = shift[:, :, None] * e[:, None] + transpose(e)[:, :, None] * shift[:, None]
        return first * e + (second() * terms).sum(0)

    # The answer is first * e. A custom_jvp around it would lose its rule when reverse mode
    # transposes it, and `expansion` costs k³ memory a lane. Posed as the symmetric system
    # [[0, 1], [1, -D]] (x, y) = (e, 0), it survives transposition, and `expansion` runs only
    # when a second derivative is taken.
    e = congruence(transpose(vectors), da, library_matmul)
    product, _ = lax.custom_linear_solve(
        lambda z: (z[1], z[0] - expansion(z[1])),
        (e, 0 * e),  # Transposition needs both parts to depend on `da`.
        lambda _, b: (first * b[0] + b[1], b[0]),
        symmetric=True,
    )
    return congruence(vectors, product, library_matmul)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _eigen_map(f: Elementwise, a: Array, values: Array, vectors: Array) -> Array:
    return matmul(vectors * f(values)[None], transpose(vectors))


@_eigen_map.defjvp
def _(f: Elementwise, primals: Any, tangents: Any) -> tuple[Array, Array]:
    a, (values, vectors) = primals[0], lax.stop_gradient(primals[1:])
    change = _differential(f, a, values, jnp.ones_like(values), vectors, tangents[0])
    return _eigen_map(f, *primals), change


@jax.custom_jvp
def simple_spectrum(a: Array, values: Array, vectors: Array) -> tuple[Array, Array]:
    """The given spectrum of a symmetric `a`, with its derivatives. No two values may be equal."""
    return values, vectors


@simple_spectrum.defjvp
def _(primals: Any, tangents: Any) -> Any:
    (values, vectors), unit = simple_spectrum(*primals), dense.identity(primals[0])
    change = congruence(transpose(vectors), tangents[0], library_matmul)
    turn = change * ((1 - unit) / (values[None] - values[:, None] + unit))
    return (values, vectors), (dense.diagonal(change), library_matmul(vectors, turn))


def _by_squaring(a: Array) -> Array:
    """exp(a) as a power of exp(a / 2ⁿ), with the series in Paterson and Stockmeyer's form."""
    square = matmul(a, a)
    radius = dense.squared_norm(square) ** 0.25
    count = jnp.clip(jnp.frexp(radius / _SERIES_RADIUS)[1], 0, _MAX_SQUARINGS)
    scale = nan_unless(count < _MAX_SQUARINGS, jnp.ldexp(jnp.ones_like(radius), -count))[None, None]
    a, square = a * scale, square * scale * scale
    cube, fourth = matmul(square, a), matmul(square, square)

    def four_terms(c: Any) -> Array:
        return c[0] * dense.identity(a) + c[1] * a + c[2] * square + c[3] * cube

    def squared(i: Array, x: Array) -> Array:
        return dense.select(i < count, matmul(x, x), x)

    terms = np.array([1 / math.factorial(n) for n in range(17)], a.dtype)
    series, _ = loops.scan(
        lambda rest, c: (four_terms(c) + matmul(rest, fourth), None),
        four_terms(terms[12:]) + terms[16] * fourth,
        terms[:12].reshape(3, 4)[::-1],
    )
    return loops.fori_loop(0, count.max(), squared, series)


# The exponential of a symmetric matrix.
expm: Elementwise = differentiated_as(lambda a: _eigen_map(jnp.exp, a, *eigh(a)), _by_squaring)


def _dilation(a: Array) -> Array:
    """[[0, a], [aᵀ, 0]], whose eigenvalues are plus and minus the singular values of `a`."""
    zero = jnp.zeros_like(a)
    return jnp.concatenate(
        [jnp.concatenate([zero, a], 1), jnp.concatenate([transpose(a), zero], 1)]
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def singular_map(g: Elementwise, a: Array, factors: SVD) -> Array:
    """u g(s) vᵀ, where `factors` decomposes `a`."""
    return matmul(factors.u * g(factors.s)[None], transpose(factors.v))


@singular_map.defjvp
def _(g: Elementwise, primals: Any, tangents: Any) -> tuple[Array, Array]:
    a, (u, s, v) = primals[0], lax.stop_gradient(primals[1])
    values = jnp.concatenate([s, -s])
    vectors = jnp.concatenate([jnp.concatenate([u, u], 1), jnp.concatenate([v, -v], 1)]) * 0.5**0.5

    def odd(x: Array) -> Array:
        return jnp.sign(x) * g(jnp.abs(x))

    change = _differential(odd, _dilation(a), values, abs(values), vectors, _dilation(tangents[0]))
    return singular_map(g, *primals), change[: len(a), len(a) :]


def is_accurate(total: Array, error: Array) -> Array:
    """Whether a sum of squared logarithms, with this absolute error, is fit to return."""
    return error <= error_limit(total) * jnp.maximum(total, 1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _singular_sum(f: Elementwise, a: Array, factors: SVD) -> Array:
    return dense.add_up(f(factors.s))


@_singular_sum.defjvp
def _(f: Elementwise, primals: Any, tangents: Any) -> tuple[Array, Array]:
    gradient = singular_map(derivative(f), *primals)
    return _singular_sum(f, *primals), (gradient * tangents[0]).sum((0, 1))


def singular_sum(f: Elementwise, a: Array, factors: SVD | None = None) -> Array:
    """Σ f(s) over the singular values of `a`, or NaN where rounding has spoiled it."""
    if len(a) == 1 and factors is None:
        return f(abs(a[0, 0]))

    def checked(total: Array, s: Array, errors: Array) -> Array:
        return nan_unless(is_accurate(total, dense.dot(jnp.abs(derivative(f)(s)), errors)), total)

    def with_vectors(a: Array) -> Array:
        parts = factors or svd(a)
        return checked(_singular_sum(f, a, parts), parts.s, singular_value_error(a, parts))

    def without(a: Array) -> Array:
        """LAPACK then takes a third of the time, and the error is known without them."""
        s = singular_values(a)
        return checked(dense.add_up(f(s)), s, library_error(s))

    if factors or len(a) <= UNROLLED:
        return with_vectors(a)
    return differentiated_as(with_vectors, without)(a)


class SingularHessian(NamedTuple):
    """The Hessian of Σ f(s) along a change u E vᵀ: Σ directᵢⱼ Eᵢⱼ² + crossedᵢⱼ Eᵢⱼ Eⱼᵢ."""

    direct: Array
    crossed: Array

    def times(self, e: Array) -> Array:
        return stored(self.direct * e + self.crossed * transpose(e))


def singular_hessian(s: Array, slope: Array, curvature: Array) -> SingularHessian:
    """From f'(s) and f''(s). The symmetric part of E stretches, and its skew part turns."""
    stretch = _divided_differences(s, s, slope, stored(curvature))
    turn = (slope[:, None] + slope[None]) / (s[:, None] + s[None])
    return SingularHessian(stored((stretch + turn) / 2), stored((stretch - turn) / 2))
