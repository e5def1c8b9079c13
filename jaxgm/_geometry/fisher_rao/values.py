"""The squared distance alone, for many pairs. Each is solved with as few axes as `rtol` allows."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._distances.pair import PAIR, whiten
from jaxgm._linalg import dense
from jaxgm._linalg.scalars import epsilon
from jaxgm._linalg.spectral import is_accurate
from jaxgm._runtime.batching import batched_by_shape, batched_in_passes
from jaxgm._runtime.chunks import HURRIED, Kernel, batch_shape, run_in_chunks, run_on_rows, run_where
from jaxgm._runtime.compiling import jit
from jaxgm._runtime.sizes import lane_count, leftover_lanes, wide_lanes
from jaxgm._types import Gaussian
from . import few_axes, frame, shortcuts, solver
from .frame import Diagonal

_REPAYING_BATCH = 256  # Fewer pairs of a moderate k do not repay compiling a second solver.


def _diagonal(rtol: float, effort: Array, p: Gaussian, q: Gaussian) -> tuple[Diagonal, Any]:
    """The frame. A hurried pass defers the pairs that need an SVD."""
    whitened, hurried = whiten(p, q), effort == HURRIED
    if rtol < 2**10 * epsilon(p.mean):
        return frame.by_svd(*whitened), None
    quick, enough = frame.by_squaring(*whitened, rtol)

    def mended() -> Diagonal:
        return dense.select(enough, quick, frame.by_svd(*whitened))

    return lax.cond(hurried | enough.all(), lambda: quick, mended), hurried & ~enough


def _whole(rtol: float, effort: Array, p: Gaussian, q: Gaussian) -> tuple[Array, Array]:
    return solver.squared_distance(rtol, effort, *frame.by_svd(*whiten(p, q)))


@jit(0, 1)
def _solved(rtol: float, lanes: int, wanted: Array, *pairs: Array) -> Array:
    return run_where(partial(solver.squared_distance, rtol), lanes, wanted, *pairs)


@jit(0, 1)
def by_shortcut(rtol: float, axes: int, wanted: Array, pairs: Diagonal) -> Array:
    def kernel(_: Array, mean: Array, scales: Array) -> Any:
        return shortcuts.squared_distance(rtol, axes, mean, scales), None

    wanted &= shortcuts.suits(pairs.mean.T, pairs.scales.T)
    found = run_where(kernel, wide_lanes(pairs.mean.shape[1]), wanted, pairs.mean, pairs.scales)
    return jnp.where(wanted, found, jnp.nan)


@jit(0)
def compressed(axes: int, wanted: Array, pairs: Diagonal) -> few_axes.SmallPair:
    def kernel(_: Array, mean: Array, scales: Array) -> Any:
        return few_axes.compress(mean, scales, axes), None

    return run_where(kernel, lane_count(axes * axes), wanted, pairs.mean, pairs.scales)


def in_stages(rtol: float, first: int, sizes: Sequence[int], left: Any, pairs: Diagonal) -> Any:
    """d² for the rows that are `left`, by the first stage that can vouch for it.

    The stages are the shortcut on `first` axes, unless that is 0, a small pair of each of the
    `sizes`, and the whole pair. With NumPy's `left` this runs on the host, and compiles only the
    stages that some pair needs.
    """
    xp = left.__array_namespace__()
    noise, lanes = xp.asarray(pairs.noise), leftover_lanes if first else lane_count
    value = xp.zeros_like(noise)

    def needed(rows: Any) -> bool:
        return xp is jnp or rows.any()

    if first:
        value = xp.asarray(by_shortcut(rtol, first, left, pairs))
        left = left & xp.isnan(value)
    for axes in sizes:
        if not needed(left):
            break
        mean, scales, rest, error = compressed(axes, left, pairs)
        if needed(fits := left & (xp.asarray(error) <= rtol)):
            found = _solved(rtol, lanes(axes**2), fits, mean, scales, 0 * noise)
            found = xp.asarray(found) + xp.asarray(rest)
            value, left = xp.where(fits, found, value), xp.where(fits, xp.isnan(found), left)
    if needed(left):
        found = _solved(rtol, lanes(pairs.mean.shape[1] ** 2), left, *pairs)
        value = xp.where(left, xp.asarray(found), value)
    return xp.where(xp.asarray(is_accurate(value, noise)), value, np.nan)


@cache
def of_batches(rtol: float) -> Kernel:
    """A function of two batches. It is compiled whole, so it has one of the `sizes` at most."""
    whole = batched_in_passes(partial(_whole, rtol), PAIR)

    def run(p: Gaussian, q: Gaussian) -> Array:
        batch, k = batch_shape(PAIR, (p, q)), p.dim
        many = math.prod(batch) >= _REPAYING_BATCH
        first = few_axes.for_the_shortcut(k, rtol, p.dtype) if many else 0
        axes = few_axes.one_size(k, rtol)
        sizes = [axes] if axes < k and (many or k > few_axes.ALWAYS_REPAYS) else []
        if 0 in batch or not (first or sizes):
            return whole(p, q)
        pairs = run_in_chunks(partial(_diagonal, rtol), PAIR, p, q, lanes=wide_lanes(k))
        pairs = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(batch) :]), pairs)
        every = jnp.ones_like(pairs.noise, bool)
        return in_stages(rtol, first, sizes, every, pairs).reshape(batch)

    return batched_by_shape(run, PAIR)


@jit(0, 1, 2)
def _on_rows(kernel: Kernel, rtol: float, lanes: int, p: Gaussian, q: Gaussian, *rows: Any) -> Any:
    return run_on_rows(partial(kernel, rtol), lanes, (p, q), *rows)


def of_rows(p: Gaussian, q: Gaussian, rtol: float, rows: Array, count: Array) -> Any:
    """For listed pairs, as `run_on_rows` takes them. This is called from the host."""
    k = p.dim
    first = few_axes.for_the_shortcut(k, rtol, p.dtype)
    sizes = [axes for axes in few_axes.sizes(k, rtol) if axes >= 2 * first]
    if not (first or sizes):
        return _on_rows(_whole, rtol, lane_count(k * k), p, q, rows, count)
    pairs = _on_rows(_diagonal, rtol, wide_lanes(k), p, q, rows, count)
    return in_stages(rtol, first, sizes, np.arange(rows.shape[1]) < count, pairs)
