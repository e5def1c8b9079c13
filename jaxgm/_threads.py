"""Work for every core. XLA keeps a loop of small kernels on one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax


def worker_count() -> int:
    """The cores that this process may use, or 1 where an accelerator does the work."""
    if jax.default_backend() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, with a thread for each core. Only a few results wait to be taken."""
    workers = worker_count()
    if workers == 1:
        yield from map(function, items)
        return
    x64 = jax.config.read("jax_enable_x64")

    def compute(item: Any) -> Any:
        with jax.enable_x64(x64):  # A scoped setting holds only in the thread that made it.
            return jax.block_until_ready(function(item))

    pool = ThreadPoolExecutor(workers)
    waiting: deque[Future] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(compute, item))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
