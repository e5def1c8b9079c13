"""A pair with a few axes that stands in for one with many. All is on lanes.

In the frame where p is N(0, I) and q is N(μ, diag(b²)), let x = log b. Axes with equal x merge by a
rotation, and one with μᵢ = 0 only adds 2xᵢ² to d². So the *excess* F = d² - 2 Σ xᵢ² depends only on
the measure Σ μᵢ² δ(xᵢ), and a Gauss rule can take its place. docs/mathematics.md derives all this.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import dense
from jaxgm._linalg.decompose import eigh
from jaxgm._linalg.scalars import epsilon, log, phi_functions

# How far from the real line `_error` looks, and its margin. experiments/tolerance.py tries both.
_HEIGHT, _SAFETY = 2.3, 30
# The axes to try for ten digits. The first serves most near pairs, and the second most far ones.
_SIZES = 9, 16, 32, 64
# The greatest k for each number of axes. These serve about 95% of the pairs in real sets.
_FOR_THE_SHORTCUT = (10, 4), (20, 5), (32, 6), (64, 8)
ALWAYS_REPAYS = 32  # Past this k, a small pair is worth the compiling of a second solver.


class SmallPair(NamedTuple):
    mean: Array
    scales: Array
    rest: Array  # What the whole pair's d² has beyond this one's.
    error: Array  # An estimate, from above, of the relative error in d.


def _phi(z: Array) -> Array:
    """φ(z) = (eᶻ - 1) / z."""
    return phi_functions(z, jnp.exp(z))[1]


def _lanczos(x: Array, start: Array, count: int) -> Array:
    """Orthonormal rows [count, k] that span start, x start, x² start and so on.

    Once those span nothing new, the rows that are left are zero.
    """
    negligible = 8 * epsilon(x) * abs(x).max(0)

    def step(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, rest = state[0].at[i].set(state[1]), x * state[1]
        for _ in range(2):  # Once leaves too much of the earlier rows.
            rest -= dense.matvec(dense.transpose(rows), dense.matvec(rows, rest))
        length = jnp.sqrt(dense.squared_norm(rest))
        return rows, rest / jnp.where(length > negligible, length, jnp.inf)[None]

    return lax.fori_loop(0, count, step, (jnp.zeros((count, *x.shape), x.dtype), start))[0]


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
    rows = _lanczos(x, roots / jnp.where(size > 0, size, 1), axes)
    nodes, vectors = eigh(dense.matmul(rows * x[None], dense.transpose(rows)))
    small_mean, small_scales = size * vectors[0] * jnp.sqrt(_phi(2 * nodes)), jnp.exp(nodes)
    rest = 2 * (dense.squared_norm(x) - dense.squared_norm(log(small_scales)))
    error = _error(x, roots**2, nodes, (size * vectors[0]) ** 2)
    return SmallPair(small_mean, small_scales, rest, error)


def _scaled(axes: int, rtol: float) -> int:
    return max(2, round(axes * math.log10(rtol) / -10))


def for_the_shortcut(k: int, rtol: float, dtype: Any) -> int:
    """The axes for `shortcuts`, or 0 where those would not save time or keep enough digits."""
    axes = _scaled(next((axes for most, axes in _FOR_THE_SHORTCUT if k <= most), k * 10), rtol)
    return axes if dtype == jnp.float64 and rtol >= 1e-12 and axes + 2 <= k > 5 else 0


def sizes(k: int, rtol: float) -> list[int]:
    """The numbers of axes to try in turn. Each is few enough to be much cheaper than k."""
    scaled = (max(3, _scaled(axes, rtol)) for axes in _SIZES)
    return sorted({axes for axes in scaled if axes < 0.65 * k})


def one_size(k: int, rtol: float) -> int:
    """For code that is compiled whole, where each size costs a solver. It is k if none will do.

    It is the second of `sizes`, or the third where that costs little beside the frame.
    """
    _, second, third, *_ = *sizes(k, rtol), k, k, k
    return third if 4 * third <= k else second
