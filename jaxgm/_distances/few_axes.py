"""A pair with a few axes that stands in for one with many. All is on lanes.

In the frame where p is N(0, I) and q is N(μ, diag(b²)), let x = log b. Axes with equal x merge by a
rotation, and one with μᵢ = 0 only adds 2xᵢ² to d². So the *excess* F = d² - 2 Σ xᵢ² depends only on
the measure Σ μᵢ² δ(xᵢ), and a Gauss rule can take its place. docs/mathematics.md derives all this.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import dense, loops, tridiagonal
from jaxgm._linalg.scalars import epsilon, log, phi_functions

# How far from the real line `_error` looks, and its margin. experiments/tolerance.py tries both.
_HEIGHT, _SAFETY = 2.3, 30


class SmallPair(NamedTuple):
    mean: Array
    scales: Array
    rest: Array  # What the whole pair's d² has beyond this one's.
    error: Array  # An estimate, from above, of the relative error in d.


def _phi(z: Array) -> Array:
    """φ(z) = (eᶻ - 1) / z."""
    return phi_functions(z, jnp.exp(z))[1]


def _lanczos(x: Array, start: Array, count: int) -> tuple[Array, Array, Array]:
    """An orthonormal basis of start, x start, x² start..., in which diag(x) is tridiagonal.

    Once those span nothing new, the axes that are left are idle copies of the outermost. One at
    x = 0 would give the geodesic a mode with no direction.
    """
    outermost = jnp.where(x.max(0) > -x.min(0), x.max(0), x.min(0))
    negligible = 8 * epsilon(x) * abs(outermost)

    def step(state: tuple[Array, ...], i: Array) -> tuple[Any, Any]:
        rows, row, behind = state
        rows, rest = lax.dynamic_update_index_in_dim(rows, row, i, 0), x * row
        diagonal = jnp.where(dense.every(row == 0), outermost, dense.dot(row, rest))
        rest -= diagonal[None] * row + behind
        rest -= dense.matvec(dense.transpose(rows), dense.matvec(rows, rest))  # What rounding left.
        length = jnp.sqrt(dense.squared_norm(rest))
        length = jnp.where(length > negligible, length, 0)
        ahead = rest / jnp.where(length > 0, length, jnp.inf)[None]
        return (rows, ahead, length[None] * row), (diagonal, length**2)

    state = jnp.zeros((count, *x.shape), x.dtype), start, jnp.zeros_like(x)
    (rows, *_), (diagonal, off) = loops.scan(step, state, jnp.arange(count, dtype=jnp.uint32))
    return rows, diagonal, off[:-1]


def _error(x: Array, masses: Array, nodes: Array, small_masses: Array) -> Array:
    """The rule's error in F, over d². F changes by Σ f(xᵢ) δmassᵢ, for an analytic f.

    With π(x) = Π (x - node), a Gauss rule errs on such an f by Σ mass π² times the integral of
    f / π² around the nodes. f is not yet known. But it is at most 1, f / φ(2x) falls no faster than
    e⁻²ˣ, and Σ mass f is about `slope`, as it is for equal covariances.
    """
    angle = jnp.arcsinh(jnp.sqrt(dense.add_up(masses) / 8))
    excess, slope = 8 * angle**2, 8 * angle * jnp.tanh(angle)
    gaps, weights = nodes[:, None] - x[None], _phi(2 * x)
    felt = (small_masses * _phi(2 * nodes))[:, None] * jnp.exp(-2 * jnp.maximum(gaps, 0))
    most = jnp.fmin(1, slope[None] * weights / dense.add_up(felt))
    on_line, off_line = ((gaps / _HEIGHT) ** 2).prod(0), (1 + (gaps / _HEIGHT) ** 2).prod(0)
    error = _SAFETY * dense.dot(masses, on_line) * (most / off_line).max(0)
    return jnp.where(error == 0, 0, error / (2 * dense.squared_norm(x) + excess))


def _gauss_rule(mean: Array, scales: Array, axes: int, spectrum: Any) -> tuple[SmallPair, Array]:
    """By Golub and Welsch's method, for the masses μᵢ² / φ(2xᵢ), whose sum is F for small μ."""
    x = log(scales)
    roots = mean * lax.rsqrt(_phi(2 * x))
    size = jnp.sqrt(dense.squared_norm(roots))[None]
    rows, *matrix = _lanczos(x, roots / jnp.where(size > 0, size, 1), axes)
    nodes, first, basis = spectrum(rows, *matrix)
    small_mean, small_scales = size * first * jnp.sqrt(_phi(2 * nodes)), jnp.exp(nodes)
    rest = 2 * (dense.squared_norm(x) - dense.squared_norm(log(small_scales)))
    error = _error(x, roots**2, nodes, (size * first) ** 2)
    return SmallPair(small_mean, small_scales, rest, error), basis


def compress(mean: Array, scales: Array, axes: int) -> SmallPair:
    return _gauss_rule(mean, scales, axes, lambda _, *t: (*tridiagonal.spectrum(*t), None))[0]


def projected(mean: Array, scales: Array, axes: int) -> tuple[SmallPair, Array]:
    """With its axes as orthonormal rows, which take the roots of the masses to its own."""

    def spectrum(rows: Array, *matrix: Array) -> tuple[Array, ...]:
        nodes, vectors = tridiagonal.with_vectors(*matrix)
        return nodes, vectors[0], dense.matmul(dense.transpose(vectors), rows)

    return _gauss_rule(mean, scales, axes, spectrum)


def pulled_back(
    scales: Array, small: SmallPair, basis: Array, of_mean: Array, of_stretch: Array
) -> tuple[Array, Array]:
    """The gradients of d² in μ and b, from the small pair's, as `diagonal.Invariant` has them.

    F's gradients are roots of masses times analytic functions of x, which `basis` interpolates.
    """
    x, nodes = log(scales), log(small.scales)
    of_roots = dense.matvec(dense.transpose(basis), of_mean * jnp.sqrt(_phi(2 * nodes)))
    of_excess = of_stretch - dense.from_diagonal(4 * nodes)
    of_x = dense.sum_of_products(basis, dense.inner_products(of_excess, dense.transpose(basis)))
    return of_roots * lax.rsqrt(_phi(2 * x)), (4 * x + of_x) / scales
