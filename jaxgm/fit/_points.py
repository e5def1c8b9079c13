"""The points of a fit: checked once, then served in blocks of one shape, from memory or disk."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxgm._runtime.chunks import padded
from jaxgm._runtime.devices import to_host
from jaxgm._runtime.pieces import aligned
from jaxgm._runtime.sizes import block_rows, even_split, worker_count
from jaxgm._runtime.threads import in_order
from jaxgm._types import check, rounding
from . import _columns
from ._state import State, standardised

REGULARIZATION = 1e-6
MAX_DIMENSION = 2**14
_MIN_SHARE = 1024  # Fewer rows do not repay a thread.
_MAX_KEPT_BYTES = 2**30  # Past this, blocks are made again for each pass.


class Block(NamedTuple):
    """The first `count` rows are the points `rows`, in standard coordinates."""

    rows: slice
    points: Array
    weights: Array

    @property
    def count(self) -> np.int32:  # type: ignore[override]
        return np.int32(self.rows.stop - self.rows.start)


def check_shape(points: Any) -> None:
    if points.ndim != 2 or 0 in points.shape:
        hint = " For one variable, pass points[:, None]." * (points.ndim == 1 and points.size > 0)
        raise ValueError(
            f"`points` must have shape [n, D] and not be empty, but has {points.shape}.{hint}"
        )
    if points.shape[1] > MAX_DIMENSION:
        raise ValueError(
            f"`points` has {points.shape[1]:,} columns, past the limit of {MAX_DIMENSION:,}. "
            "Each row must be a point."
        )


def as_weights(weights: Any, n: int, dtype: Any, *, raises: bool) -> Any:
    """One for each point, or None."""
    if weights is None:
        return None
    if (mass := check.as_array("weights", weights)).shape != (n,):
        raise ValueError(f"`weights` must have shape ({n},), one a point, not {mass.shape}.")
    return check.as_weights(mass, n, dtype, raises=raises)


class Points:
    """`blank` is a state with their standard coordinates and variance floor, and no components.

    If they are taken `as_given`, no column is found to be rounded or constant.
    """

    def __init__(
        self,
        points: Any,
        weights: Any = None,
        regularization: float = REGULARIZATION,
        resolution: Any = None,
        *,
        as_given: bool = False,
    ) -> None:
        if check.is_traced(points, weights):
            raise TypeError("This fit loops on the host. Under `jit`, use fit.init and fit.step.")
        if not 0 < regularization < np.inf:
            raise ValueError(f"`regularization` must be above 0, not {regularization}.")
        (array,), self.dtype = check.as_arrays(points=points)
        self.array = np.asarray(array)
        check_shape(self.array)
        self.n, self.dim = self.array.shape
        weights = np.asarray(weights) if isinstance(weights, Array) else weights
        self.weights = as_weights(weights, self.n, np.float64, raises=True)
        if weights is not None:  # A mean of 1, without overflow.
            self.weights = self.weights / self.weights.max()
            self.weights /= self.weights.mean()
        self.counted = self.n if weights is None else int(np.count_nonzero(self.weights))
        self.size = block_rows(self.dim, self.n)
        workers = min(worker_count(), -(-self.n // _MIN_SHARE))
        rows = -(-even_split(self.n, self.size * workers)[0] // workers)
        self.slices = [slice(i, min(i + rows, self.n)) for i in range(0, self.n, rows)]
        if resolution is not None:
            resolution = np.asarray(_columns.as_steps(resolution, self.dim, self.dtype)).tolist()
        self.resolution = resolution
        extent, steps = self._extent(), self._steps(as_given)
        self.is_rounded = bool(steps.any())
        self.blank = self._blank_state(regularization, steps, extent)
        if as_given:
            self.blank = self.blank._replace(floor=self.blank.added)
        self._keeps = not isinstance(points, np.memmap) and self.array.nbytes <= _MAX_KEPT_BYTES
        self._kept: dict[int, Block] = {}

    def adopt(self, state: State) -> None:
        """Serve the points in this state's coordinates. An earlier version may have saved it."""
        if not all(map(np.array_equal, state[3:], self.blank[3:])):
            self.blank, self._kept = state.with_components(None, None, None), {}

    def _extent(self) -> np.ndarray:
        low, high = np.full(self.dim, np.inf), np.full(self.dim, -np.inf)
        for rows in self.slices:
            x = check.finite_rows("`points` at row", self.array[rows], range(self.n)[rows])
            if self.weights is not None:
                x = x[self.weights[rows] > 0]
            if len(x):
                low, high = np.minimum(low, x.min(0)), np.maximum(high, x.max(0))
        if (low == high).all():
            raise ValueError("`points` has no spread: its rows are all the same point.")
        return high - low

    def _steps(self, as_given: bool) -> np.ndarray:
        if self.resolution is not None or as_given:
            return np.array(self.resolution or [0.0] * self.dim)
        rows = _columns.inspected_rows(self.n, self.dim)
        weights = None if self.weights is None else self.weights[rows]
        return _columns.recorded_steps(self.array[rows].astype(np.float64), weights)

    def _blank_state(self, regularization: float, steps: np.ndarray, extent: np.ndarray) -> State:
        sample = self.array[self.draw(np.random.default_rng(0), _columns.SAMPLE_ROWS)]
        rounding.check_points(sample, extent)
        given = sample, extent, steps, np.float64(regularization)
        return to_host(_columns.blank_state(*(check.cast(x, self.dtype) for x in given)))

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rows in proportion to their weights, with replacement, in order."""
        chances = None if self.weights is None else self.weights / self.weights.sum()
        return np.sort(rng.choice(self.n, count, p=chances))

    def rows(self, index: Any) -> np.ndarray:
        return standardised(self.array[index], self.blank)

    def mass(self, rows: slice) -> np.ndarray:
        mass = np.ones(rows.stop - rows.start) if self.weights is None else self.weights[rows]
        return mass.astype(self.dtype)

    def block(self, rows: slice) -> Block:
        """For one of the `slices`."""
        if (block := self._kept.get(rows.start)) is None:
            points, count = aligned((self.size, self.dim), self.dtype), rows.stop - rows.start
            points[:count], points[count:] = self.rows(rows), 0
            arrays = points, padded(self.mass(rows), self.size, 0)
            block = Block(rows, *jax.device_put(arrays, may_alias=True))
            if self._keeps:
                self._kept[rows.start] = block
        return block

    def fold(self, add: Callable[[Any, Block], Any], start: Callable[[], Any]) -> list[Any]:
        """Each core's `total = add(total, block)` over its share of the blocks."""
        workers = min(worker_count(), len(self.slices))

        def work(worker: int) -> Any:
            total = start()
            for rows in self.slices[worker::workers]:
                total = jax.block_until_ready(add(total, self.block(rows)))
            return total

        return list(in_order(work, range(workers))) if workers > 1 else [work(0)]

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.array.shape, self.array.dtype, self.dtype)).encode())
        for rows in self.slices:
            digest.update(np.ascontiguousarray(self.array[rows]).data)
        digest.update(b"" if self.weights is None else self.weights.data)
        return digest.hexdigest()
