"""Whole geodesics, for batches, and which search is compiled for them.

`multistart.single` compiles in half the time of `multistart.search`, and serves nearly every pair.
So the host tries it first, and compiles the other only when it meets a pair that needs it.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxgm._distances.pair import PAIR
from jaxgm._runtime import host
from jaxgm._runtime.batching import batched, batched_by_shape, batched_in_passes
from jaxgm._runtime.chunks import Kernel, batch_shape
from jaxgm._runtime.compiling import Bound, is_traced, jit
from jaxgm._types import TANGENT, Gaussian
from . import following, multistart, plans, solver
from .multistart import Search


@cache
def _finder(search: Search, rtol: float, least: int) -> Kernel:
    """It plans for at `least` so many pairs."""

    @cache
    def kernels(k: int, first: int, axes: int, many: bool) -> Kernel:
        light = Bound(solver.shortest_geodesic, multistart.single, rtol, first or axes)
        full = Bound(solver.shortest_geodesic, search, rtol, axes)
        if k > plans.TRIED_TWICE:
            return batched_in_passes(full, PAIR)
        return batched_in_passes(full, PAIR, light, traced_too=many)

    def run(p: Gaussian, q: Gaussian) -> solver.Found:
        pairs = max(least, math.prod(batch_shape(PAIR, (p, q))))
        first, axes = plans.for_velocities(p.dim, rtol, p.dtype, pairs)
        return kernels(p.dim, first, axes, first > 0 and pairs >= plans.MANY)(p, q)

    return batched_by_shape(run, PAIR)


def find(p: Gaussian, q: Gaussian, rtol: float, search: Search = multistart.search) -> solver.Found:
    """It has no derivative. Under one, the plan would not see the batch of an outer `vmap`."""
    ends = jax.lax.stop_gradient((p, q)) if is_traced(p, q) else (p, q)
    return _finder(search, rtol, 0)(*ends)


_light, _full = (Bound(following.follow, search) for search in multistart.IN_TURN)
_follow = batched_in_passes(_full, (*PAIR, 0, following.TRAIL), _light)
_stiffness = batched(following.stiffness, (*PAIR, 0, TANGENT))


def follower(q: Gaussian, rtol: float) -> Any:
    """As `Geometry` wants it. Where a small pair is used, that gains more than a warm start."""

    def afresh(p: Gaussian, q: Gaussian, *_: Any) -> Any:
        found = _finder(multistart.search, rtol, plans.MANY)(p, q)
        both = found.value, found.geodesic.at_p
        return *both, _stiffness(p, q, *both), None

    if any(plans.for_velocities(q.dim, rtol, q.dtype, plans.MANY)):
        return afresh, None
    return _follow, following.Trail.blank(q.chol)


def solving(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """From f(search, p, q, ...) and the places of its `static` arguments, a function of the rest.

    It is compiled whole, except that the host runs it as it is written on a batch.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jit(0, *static)(function)

        def call(p: Gaussian, q: Gaussian, *rest: Any) -> Any:
            if any(getattr(x, "batch_shape", None) for x in (p, q)):
                run = function if host.takes(p, q, *rest) else compiled
                return run(multistart.search, p, q, *rest)
            if host.suits(p, q, rest):
                if any(getattr(x, "ndim", 0) for x in rest):
                    return function(multistart.search, p, q, *rest)
                if getattr(p, "dim", 0) <= plans.TRIED_TWICE:
                    with jax.debug_nans(False):
                        found = compiled(multistart.single, p, q, *rest)
                    if not np.isnan(np.asarray(jax.tree.leaves(found)[0])).any():
                        return found
            return compiled(multistart.search, p, q, *rest)

        return call

    return decorate
