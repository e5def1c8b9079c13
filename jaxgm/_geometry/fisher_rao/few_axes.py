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


def _lanczos(x: Array, start: Array, count: int) -> tuple[Array, Array]:
    """diag(x) in an orthonormal basis of start, x start, x² start and so on, which is tridiagonal.

    Once those span nothing new, the axes that are left are idle copies of the outermost. One at
    x = 0 would give the geodesic a mode with no direction.
    """
    outermost = jnp.where(x.max(0) > -x.min(0), x.max(0), x.min(0))
    negligible = 8 * epsilon(x) * abs(outermost)

    def step(state: tuple[Array, Array], i: Array) -> tuple[Any, Any]:
        rows, rest = state[0].at[i].set(state[1]), x * state[1]
        diagonal = jnp.where(dense.every(state[1] == 0), outermost, dense.dot(state[1], rest))
        for _ in range(2):  # Once leaves too much of the earlier rows.
            rest -= dense.matvec(dense.transpose(rows), dense.matvec(rows, rest))
        length = jnp.sqrt(dense.squared_norm(rest))
        length = jnp.where(length > negligible, length, 0)
        return (rows, rest / jnp.where(length > 0, length, jnp.inf)[None]), (diagonal, length**2)

    rows = jnp.zeros((count, *x.shape), x.dtype)
    _, (diagonal, off) = loops.scan(step, (rows, start), jnp.arange(count))
    return diagonal, off[:-1]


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


def compress(mean: Array, scales: Array, axes: int) -> SmallPair:
    """By Golub and Welsch's Gauss rule for the masses μᵢ² / φ(2xᵢ), whose sum is F for small μ."""
    x = log(scales)
    roots = mean * lax.rsqrt(_phi(2 * x))
    size = jnp.sqrt(dense.squared_norm(roots))[None]
    nodes, first = tridiagonal.spectrum(*_lanczos(x, roots / jnp.where(size > 0, size, 1), axes))
    small_mean, small_scales = size * first * jnp.sqrt(_phi(2 * nodes)), jnp.exp(nodes)
    rest = 2 * (dense.squared_norm(x) - dense.squared_norm(log(small_scales)))
    error = _error(x, roots**2, nodes, (size * first) ** 2)
    return SmallPair(small_mean, small_scales, rest, error)
