"""The squared distance alone, for many pairs. Each is solved with as few axes as `rtol` allows."""

import math
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._distances import few_axes
from jaxgm._distances.pair import PAIR, whiten
from jaxgm._linalg import dense, loops
from jaxgm._linalg.methods import SOLVER_IN_REGISTERS
from jaxgm._linalg.registers.marking import in_registers
from jaxgm._linalg.spectral import is_accurate
from jaxgm._runtime.batching import batched_by_shape, batched_in_passes
from jaxgm._runtime.chunks import (
    HURRIED,
    Kernel,
    batch_shape,
    run_in_chunks,
    run_where,
)
from jaxgm._runtime.compiling import Bound, jit
from jaxgm._runtime.pieces import Piece
from jaxgm._runtime.sizes import lane_count, later_lanes, leftover_lanes, wide_lanes
from jaxgm._types import Gaussian
from . import frame, multistart, plans, shortcuts, solver
from .frame import Diagonal
from .multistart import Search
from .plans import Plan


def _diagonal(rtol: float, effort: Array, p: Gaussian, q: Gaussian) -> tuple[Diagonal, Any]:
    """The frame. A hurried pass defers the pairs that need an SVD."""
    whitened, hurried = whiten(p, q), effort == HURRIED
    if not frame.allows_squaring(rtol, p.mean):
        return frame.by_svd(*whitened), None
    quick, enough = frame.by_squaring(*whitened, rtol)

    def mended() -> Diagonal:
        return dense.select(enough, quick, frame.by_svd(*whitened))

    return loops.cond(hurried | enough.all(), lambda: quick, mended), hurried & ~enough


def _whole(search: Search, rtol: float, effort: Array, p: Gaussian, q: Gaussian) -> Any:
    def solve() -> Any:
        return solver.squared_distance(search, rtol, effort, *frame.by_svd(*whiten(p, q)))

    if search is not multistart.single:  # Of the wider one, only the descents fit in registers.
        return solve()
    return in_registers(solve, p.mean, SOLVER_IN_REGISTERS)


def _nearest_first(kernel: Kernel, lanes: int, wanted: Array, pairs: Diagonal) -> Array:
    """d², or -1 where the kernel cannot say. A NaN would set off `jax.debug_nans`.

    Pairs of like reach take like numbers of steps.
    """
    found = run_where(kernel, lanes, wanted, *pairs, cost=frame.reach(pairs.mean.T, pairs.scales.T))
    return jnp.where(wanted & ~jnp.isnan(found), jnp.maximum(found, 0), -1)


@jit(0, 1, 2)
def _solved(search: Search, rtol: float, lanes: int, wanted: Array, pairs: Diagonal) -> Array:
    return _nearest_first(partial(solver.squared_distance, search, rtol), lanes, wanted, pairs)


@jit(0, 1)
def by_shortcut(rtol: float, axes: int, wanted: Array, pairs: Diagonal) -> Array:
    def kernel(_: Array, mean: Array, scales: Array, __: Array) -> Any:
        return shortcuts.squared_distance(rtol, axes, mean, scales), None

    wanted &= shortcuts.suits(pairs.mean.T, pairs.scales.T)
    return _nearest_first(kernel, wide_lanes(pairs.mean.shape[1]), wanted, pairs)


@jit(0)
def compressed(axes: int, wanted: Array, pairs: Diagonal) -> few_axes.SmallPair:
    def kernel(_: Array, mean: Array, scales: Array) -> Any:
        return few_axes.compress(mean, scales, axes), None

    return run_where(kernel, wide_lanes(axes), wanted, pairs.mean, pairs.scales)


def in_stages(rtol: float, plan: Plan, left: Any, pairs: Diagonal) -> Any:
    """d² for the rows that are `left`: with each number of axes in turn, and then with all.

    The first stage tries the shortcut before the solver. With NumPy's `left` this runs on the host,
    and compiles only what some pair needs.
    """
    xp, k = left.__array_namespace__(), pairs.mean.shape[1]
    noise = xp.asarray(pairs.noise)
    value = xp.zeros_like(noise)
    widths = (later_lanes, leftover_lanes) if plan.shortcut else (lane_count, lane_count)
    searches = list(zip(multistart.IN_TURN, widths, strict=True))[0 if xp is np else -1 :]

    def needed(rows: Any) -> bool:
        return xp is jnp or rows.any()

    for stage, axes in enumerate((*plan.sizes, k)):
        if not needed(left):
            break
        small, rest, fits = pairs, 0 * noise, left
        if axes < k:
            mean, scales, rest, error = compressed(axes, left, pairs)
            small, fits = Diagonal(mean, scales, 0 * noise), left & (xp.asarray(error) <= rtol)
        found = xp.full_like(noise, -1)
        if stage == 0 and plan.shortcut:
            found = xp.asarray(by_shortcut(rtol, plan.shortcut, fits, small))
        for search, lanes in searches:
            if needed(unsolved := fits & (found < 0)):
                solved = _solved(search, rtol, lanes(axes * axes), unsolved, small)
                found = xp.where(unsolved, xp.asarray(solved), found)
        value = xp.where(fits, found + xp.asarray(rest), value)
        left = xp.where(fits, found < 0, left)
    return xp.where(~left & xp.asarray(is_accurate(value, noise)), value, np.nan)


@cache
def of_batches(search: Search, rtol: float) -> Kernel:
    """A function of two batches, which is compiled whole."""
    full, light = (Bound(_whole, s, rtol) for s in (search, multistart.single))
    whole = batched_in_passes(full, PAIR, light)

    def run(p: Gaussian, q: Gaussian) -> Array:
        batch = batch_shape(PAIR, (p, q))
        plan = plans.compiled_whole(p.dim, rtol, p.dtype, math.prod(batch))
        if 0 in batch or not any(plan):
            return whole(p, q)
        pairs = run_in_chunks(partial(_diagonal, rtol), PAIR, p, q, lanes=wide_lanes(p.dim))
        pairs = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(batch) :]), pairs)
        every = ~(pairs.noise < 0)  # XLA would take seconds to count a constant mask.
        return in_stages(rtol, plan, every, pairs).reshape(batch)

    return batched_by_shape(run, PAIR)


def of_piece(piece: Piece, pairs: int, rtol: float) -> np.ndarray:
    """For a piece of a job with so many `pairs`, from the host."""
    p, _ = piece.pools
    if not any(plan := plans.on_the_host(p.dim, rtol, p.dtype, pairs)):
        return piece.in_turn(*(Bound(_whole, search, rtol) for search in multistart.IN_TURN))
    diagonals = piece.run(Bound(_diagonal, rtol), wide_lanes(p.dim))
    wanted = np.arange(len(diagonals.noise)) < piece.size
    return in_stages(rtol, plan, wanted, diagonals)[: piece.size]
