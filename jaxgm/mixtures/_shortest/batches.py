"""Batches of searches. One search fills a core and takes its own time, so they go one by one."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgm._runtime import host
from jaxgm._runtime.batching import batched_by_shape, in_one_pass
from jaxgm._runtime.chunks import Kernel, Ranks, batch_shape, rows_of, run_in_chunks
from jaxgm._runtime.progress import progress_bar
from jaxgm._runtime.threads import in_order


def ranks_of(values: Any, depth: int) -> Ranks:
    """For arrays that all have `depth` batch axes."""
    return jax.tree.map(lambda x: x.ndim - depth, values)


def _from_host(function: Kernel, ranks: Ranks, args: Any) -> Any:
    batch = batch_shape(ranks, args)
    items = jax.tree.map(
        lambda x, r: np.broadcast_to(x, batch + x.shape[x.ndim - r :]), args, ranks
    )

    def one(index: tuple[int, ...]) -> Any:
        return jax.tree.map(np.asarray, function(*rows_of(items, index)))

    indices, results = list(np.ndindex(batch)), []
    with progress_bar(len(indices) > 1, len(indices), "pairs") as count:
        for part in indices[:1], indices[1:]:  # The first compiles, and the others wait for it.
            for result in in_order(one, part):
                results.append(result)
                count(1)
    stacked = jax.tree.map(lambda *x: np.reshape(x, batch + x[0].shape), *results)
    return host.beside(args, stacked)


def one_by_one(function: Callable[..., Any], ranks: Ranks, *args: Any) -> Any:
    """`function` of each item of the broadcast batch, on every core if it is concrete.

    The result has no derivative.
    """

    def on_a_lane(*lane: Any) -> Any:
        return rows_of(function(*rows_of(lane, np.s_[..., 0])), np.s_[..., None])

    def run(*args: Any) -> Any:
        if host.can_run(args):
            return _from_host(function, ranks, args)
        return run_in_chunks(in_one_pass(on_a_lane), ranks, *args, lanes=1)

    fixed = args if host.can_run(args) else jax.lax.stop_gradient(args)
    return batched_by_shape(run, ranks)(*fixed)
