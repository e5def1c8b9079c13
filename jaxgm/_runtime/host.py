"""Batches that are run from the host, a piece at a time.

That way compiled code does not depend on their sizes, every core is used, and Ctrl-C is answered.
"""

import math
from collections.abc import Callable
from functools import wraps
from itertools import zip_longest
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxgm._linalg import loops
from jaxgm._linalg.methods import on_cpu
from .chunks import checked_size
from .compiling import is_eager
from .pieces import Box, Job, Piece, aligned, boxes, shape_of
from .progress import progress_bar
from .sizes import host_takes
from .threads import on_cores

_GUARD: Any = jax.transfer_guard_host_to_device  # It would take a piece for a transfer.


def _in_reach(leaf: Any) -> bool:
    if isinstance(leaf, jax.core.Tracer):
        return False
    return not isinstance(leaf, Array) or leaf.sharding.num_devices == 1


def can_run(*values: Any) -> bool:
    """Whether these are concrete, not empty and each on one device, under no transformation."""
    leaves = jax.tree.leaves(values)
    filled = all(getattr(leaf, "size", 1) for leaf in leaves)
    guarded = _GUARD.value not in (None, "allow")
    return is_eager() and filled and not guarded and all(map(_in_reach, leaves))


def suits(*values: Any, results: int = 0) -> bool:
    """Whether the host should take a user's call, which gives so many `results`.

    An accelerator keeps large arrays, and those that were placed on one card of several.
    """
    if not can_run(values):
        return False
    if on_cpu():
        return True
    leaves = jax.tree.leaves(values)
    placed = jax.local_device_count() > 1 and any(getattr(x, "committed", False) for x in leaves)
    return not placed and host_takes(results + sum(getattr(x, "size", 0) for x in leaves))


def beside(given: Any, results: Any) -> Any:
    """As JAX arrays, on the device that an array among the `given` is committed to, if any."""
    arrays = (x for x in jax.tree.leaves(given) if isinstance(x, Array) and _in_reach(x))
    devices = (device for x in arrays if x.committed for device in x.devices())
    return jax.device_put(results, next(devices, None), may_alias=True)


def in_numpy(function: Callable[..., Any], *args: Any) -> Any:
    """For a function that takes NumPy's arrays or JAX's. JAX would compile it for each size."""
    if not suits(args):
        return function(*args)
    with np.errstate(all="ignore"):
        results = function(*jax.tree.map(np.asarray, args))
    return beside(args, copied(results))


def while_loop(goes_on: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    """`lax.while_loop`, or Python's own where the host `can_run`."""
    if not can_run(state):
        return loops.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def copied(arrays: Any, dtype: Any = None) -> Any:
    """For XLA to take over. A view would hold on to all of its base, and change with it."""

    def copy(array: Any) -> np.ndarray:
        new = aligned(array.shape, jax.dtypes.canonicalize_dtype(dtype or array.dtype))
        with np.errstate(over="ignore"):
            new[...] = array
        return new

    return jax.tree.map(copy, arrays)


def run(
    job: Job, function: Callable[[Piece], Any], *, slow: bool = False, threads: bool = True
) -> Any:
    """The results of `function` for every item of the job, in NumPy arrays."""

    def compute(box: Box) -> tuple[Box, Any]:
        return box, function(job.piece(box))

    total = checked_size(job.batch)
    parts, out = list(boxes(job.batch, job.box_shape(slow=slow))), None
    with (
        progress_bar(len(parts) > 2, total, "items") as count,
        on_cores(job.entries, len(parts), slow=slow) as each,
    ):
        for box, results in (each if threads else map)(compute, parts):
            if out is None:
                out = jax.tree.map(lambda x: aligned(job.batch + x.shape[1:], x.dtype), results)
            for whole, part in zip(jax.tree.leaves(out), jax.tree.leaves(results), strict=True):
                whole[box] = part.reshape(shape_of(box) + part.shape[1:])
            count(math.prod(shape_of(box)))
    return out


def takes(*values: Any) -> bool:
    """Whether a call is on a batch of Gaussians or the like, which the host `suits`."""
    batches = [getattr(x, "batch_shape", ())[::-1] for x in values]
    sides = [max(lengths) for lengths in zip_longest(*batches, fillvalue=1)]
    return bool(sides) and suits(values, results=math.prod(sides))


def direct(*static: str) -> Callable[[Callable[..., Any]], Any]:
    """`jax.jit`, except for a call that the host `takes`. Then the function runs as it is written.

    So all its work on arrays must be done by the functions of `batching`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function, static_argnames=static)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return (function if takes(*args, *kwargs.values()) else compiled)(*args, **kwargs)

        return call

    return decorate
