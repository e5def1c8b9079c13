"""What a fit learns about each column before it starts, in NumPy or JAX."""

from functools import lru_cache
from typing import Any

import numpy as np

from jaxgm._types import check
from ._state import State

SAMPLE_ROWS, _SAMPLE_STRIDE, _SAMPLE_NEIGHBOURS = 256, 16, 4
_TIED = 0.8  # A column has ties if it has fewer distinct values than this share of what it could.
_EVEN = 1.25  # Two gaps are even within this ratio, so that the logs of counts are.
_ON_A_GRID = 1 / 3  # The share of gaps that are even with the next. By chance it is 1 / 9.


@lru_cache(8)
def inspected_rows(n: int, dim: int) -> np.ndarray:
    """Those that `recorded_steps` looks at. None is taken twice, which would look like a tie."""
    most = min(max(2**17 // dim, 2**9), 2**14)
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, False))


def recorded_steps(x: Any, weights: Any) -> Any:
    """The step to which each column of `x` was rounded, or 0.

    A column is taken to be rounded if its values repeat and are evenly spaced, or if it has fewer
    of them than another column. Rows that are merely repeated give neither sign.
    """
    xp, rows = x.__array_namespace__(), len(x)
    if weights is not None:  # Unequal weights may be counts of repeats.
        x = xp.where(weights[:, None] > 0, x, x[weights.argmax()][None])
        rows = xp.where(weights.min() < weights.max(), np.inf, rows)
    values = xp.sort(x, axis=0)
    fresh = values[1:] > values[:-1]
    distinct = 1 + fresh.sum(0, dtype=x.dtype)
    if len(x) < 3 or (xp is np and (distinct >= _TIED * rows).all()):
        return 0 * distinct
    # The gaps between distinct values, in order, and then infinities.
    gaps = xp.where(fresh, values[1:] - values[:-1], np.inf)
    gaps = xp.take_along_axis(gaps, xp.argsort(~fresh, axis=0, stable=True), 0)
    least = xp.minimum(gaps[1:], gaps[:-1])
    even = xp.maximum(gaps[1:], gaps[:-1]) < _EVEN * least
    count = even.sum(0, dtype=np.int32)
    # The lower quartile, since tails skip steps and a filled-in value falls between them.
    usual = xp.take_along_axis(xp.sort(xp.where(even, least, np.inf), axis=0), count[None] // 4, 0)
    step = xp.where(count > 0, usual[0], gaps.min(0))
    on_a_grid = (distinct < _TIED * rows) & (count.astype(x.dtype) > _ON_A_GRID * (distinct - 1))
    return xp.where((on_a_grid | (distinct < _TIED * distinct.max())) & (distinct > 1), step, 0)


def as_steps(resolution: Any, dim: int, dtype: Any) -> Any:
    """The argument `resolution`, with one for each column."""
    steps = check.as_array("resolution", resolution)
    if steps.shape not in ((), (dim,)):
        raise ValueError(
            f"`resolution` must be a number or have shape ({dim},), not {steps.shape}."
        )
    if not check.is_traced(steps) and not (np.isfinite(steps) & (np.asarray(steps) >= 0)).all():
        raise ValueError("`resolution` must be finite and not negative.")
    return check.cast(steps, dtype) * np.ones(dim, dtype)


def blank_state(sample: Any, extent: Any, steps: Any, regularization: Any) -> State:
    """A state with no components, from a sample of the points and each column's range and step.

    A value is spread evenly over its step, which adds step² / 12 to a variance. The rest of the
    floor follows the gaps between neighbouring points. The overall variance would make it swamp
    clusters that are far apart, or any cluster if there is an outlier.
    """
    xp, middle = sample.__array_namespace__(), len(sample) // 2
    origin = xp.sort(sample, axis=0)[middle]
    spread = abs(sample - origin[None]).mean(0)
    # Scaled last, since a fused multiply-add would leave equal points a rounding apart.
    offsets = sample[::_SAMPLE_STRIDE, None] - sample[None]
    offsets /= xp.where(spread > 0, spread, 1)[None, None]
    squares = (offsets * offsets).sum(-1)
    near = xp.argsort(xp.where(squares > 0, squares, xp.inf), axis=1)[:, :_SAMPLE_NEIGHBOURS]
    gaps = xp.median(abs(sample[::_SAMPLE_STRIDE, None] - sample[near]).mean(1), axis=0)
    for fallback in spread, extent:
        gaps = xp.where(gaps > 0, gaps, fallback)
    # Midway between the columns, so that the squares of all of them stay in range.
    unit = xp.sqrt(gaps.max()) * xp.sqrt(xp.where(gaps > 0, gaps, xp.inf).min())
    floor = regularization * (gaps / unit) ** 2 + (steps / unit) ** 2 / 12
    floor = xp.where(extent > 0, xp.maximum(floor, xp.finfo(floor.dtype).tiny), 0)
    return State(None, None, None, origin, unit, floor)
