"""From a formula for two Gaussians to the same for two diagonal ones, in O(k). All is on lanes.

Most distances are sums over the axes. The others come from a pair with a few axes.
"""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense
from jaxgm._linalg.derivatives import differentiated_as
from jaxgm._linalg.scalars import nan_unless, root_unless
from jaxgm._runtime.chunks import Kernel, redo_lanes
from jaxgm._types import DiagonalGaussian, Gaussian, are_diagonal, check
from . import few_axes
from .pair import whiten

Way = Callable[[Kernel], Kernel]

ALL = slice(None)
_AXES_PER_DIGIT = 0.9  # In the first small pair, which serves variances of one magnitude.
WIDER, _WIDEST = 24, 96  # The later ones.
_WORTHWHILE = 0.65  # As a share of k.


def also_diagonal(way: Way) -> Way:
    """Let the decorated formula take diagonal Gaussians too, in this `way`."""

    def decorate(body: Kernel) -> Kernel:
        of_diagonals = way(body)

        @wraps(body)
        def either(*gaussians: Any, **flags: bool) -> Any:
            return (of_diagonals if are_diagonal(*gaussians) else body)(*gaussians, **flags)

        return either

    return decorate


def with_full_factors(body: Kernel) -> Kernel:
    """For any formula, at the cost of k x k matrices."""

    def kernel(*gaussians: DiagonalGaussian, **flags: bool) -> Any:
        full = (Gaussian._unchecked(p.mean, dense.from_diagonal(p.scale)) for p in gaussians)
        return body(*full, **flags)

    return kernel


def as_written(body: Kernel) -> Kernel:
    """For a formula that only combines others."""
    return body


def summed(body: Kernel) -> Kernel:
    """For one that is the sum of its one-dimensional case, or whose square is."""

    def kernel(*gaussians: DiagonalGaussian, **flags: bool) -> Array:
        # Each axis of each pair gets a lane, in the order that they have in memory.
        flat = jax.tree.map(lambda x: x.T.ravel(), gaussians)
        axes = (Gaussian._unchecked(p.mean[None], p.scale[None, None]) for p in flat)
        terms = body(*axes, **dict.fromkeys(flags, True)).reshape(gaussians[0].mean.shape[::-1])
        return root_unless(flags.get("squared", True), dense.row_sums(terms))

    return kernel


class Invariant(NamedTuple):
    """A squared distance from N(0, I) to N(μ, diag(b²)), as functions of μ and b.

    Attributes:
        value: d².
        slopes: d², and its gradients in μ and in the symmetric E of a factor diag(b) (I + E).
        smooth: d², with all its derivatives.
    """

    value: Kernel
    slopes: Kernel
    smooth: Kernel


def with_factors(body: Kernel, mean: Array, chol: Array) -> Array:
    unit = jnp.broadcast_to(dense.identity(mean), chol.shape)
    return body(Gaussian._unchecked(0 * mean, unit), Gaussian._unchecked(mean, chol))


def _invariant(body: Kernel) -> Invariant:
    def value(mean: Array, scales: Array) -> Array:
        return with_factors(body, mean, dense.from_diagonal(scales))

    def slopes(mean: Array, scales: Array) -> tuple[Array, ...]:
        d2, pull_back = jax.vjp(partial(with_factors, body), mean, dense.from_diagonal(scales))
        of_mean, of_chol = pull_back(jnp.ones_like(d2))
        half = scales[:, None] * dense.lower(of_chol)
        return d2, of_mean, half + dense.transpose(half) * (1 - dense.identity(half))

    return Invariant(value, slopes, value)


def _value(f: Invariant, rtol: float, axes: int, mean: Array, scales: Array) -> tuple[Array]:
    if axes == len(mean):
        return (f.value(mean, scales),)
    small = few_axes.compress(mean, scales, axes)
    return (_where_it_fits(small, rtol, lambda *pair: (f.value(*pair),))[0] + small.rest,)


def _gradient(
    f: Invariant, rtol: float, axes: int, mean: Array, scales: Array
) -> tuple[Array, ...]:
    """d², and its gradients in μ and b."""
    if axes == len(mean):
        d2, of_mean, of_stretch = f.slopes(mean, scales)
        return d2, of_mean, dense.diagonal(of_stretch) / scales
    small, basis = few_axes.projected(mean, scales, axes)
    d2, *slopes = _where_it_fits(small, rtol, f.slopes)
    return d2 + small.rest, *few_axes.pulled_back(scales, small, basis, *slopes)


def _where_it_fits(small: few_axes.SmallPair, rtol: float, kernel: Kernel) -> tuple[Array, ...]:
    """The other lanes get NaN, and cost little."""
    fits = small.error <= rtol
    d2, *rest = kernel(*dense.select(fits, (small.mean, small.scales), (0.0, 1.0)))
    return nan_unless(fits, d2), *rest


def _in_stages(stage: Kernel, rtol: float, part: slice, mean: Array, scales: Array) -> Any:
    """With more axes for the lanes that are left, in this `part` of the stages."""
    first, k = max(3, round(-_AXES_PER_DIGIT * math.log10(rtol))), len(mean)
    sizes = [*(n for n in (first, WIDER) if n < _WORTHWHILE * k), min(k, _WIDEST)]
    start, *later = sizes[part] or sizes[-1:]
    found, valid = stage(rtol, start, mean, scales), dense.every(jnp.isfinite(mean * scales))
    for axes in later:
        left = jnp.isnan(found[0]) & valid
        found = redo_lanes(partial(stage, rtol, axes), axes**2, left, found, mean, scales)
    return found


def by_few_axes(f: Invariant, rtol: float, p: Any, q: Any, part: slice = ALL) -> Array:
    """d² for two diagonal Gaussians. Only its second derivatives take k x k matrices."""

    def smoothly(*pair: Array) -> tuple[Array, ...]:
        d2, pull_back = jax.vjp(f.smooth, *pair)
        return d2, *pull_back(jnp.ones_like(d2))

    with_gradient = partial(_in_stages, partial(_gradient, f), rtol, part)
    run = jax.custom_jvp(lambda *pair: _in_stages(partial(_value, f), rtol, part, *pair)[0])

    @run.defjvp
    def _(pair: Any, changes: Any) -> tuple[Array, Array]:
        d2, *gradients = differentiated_as(smoothly, with_gradient)(*pair)
        of_mean, of_scales = (g * dx for g, dx in zip(gradients, changes, strict=True))
        return d2, nan_unless(d2 == d2, (of_mean + of_scales).sum(0))

    return run(*whiten(p, q))


def coupled(body: Kernel) -> Kernel:
    """For an affine invariant distance that is `covariance_distance` at equal means."""
    f = _invariant(partial(body, squared=True))

    def kernel(p: DiagonalGaussian, q: DiagonalGaussian, squared: bool = False) -> Array:
        return root_unless(squared, by_few_axes(f, check.tolerance(None, p.mean.dtype), p, q))

    return kernel
