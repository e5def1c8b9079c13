"""Work for every core. XLA keeps a loop of small kernels on one."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import jax


def worker_count() -> int:
    """The cores that this process may use, or 1 where an accelerator does the work."""
    if jax.default_backend() != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, __name__)


def in_order(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, with a thread for each core. Only a few results wait to be taken."""
    workers = worker_count()
    # A worker that waited for others could leave none free.
    if workers == 1 or threading.current_thread().name.startswith(__name__):
        yield from map(function, items)
        return
    x64 = jax.config.read("jax_enable_x64")

    def compute(item: Any) -> Any:
        with jax.enable_x64(x64):  # A scoped setting holds only in the thread that made it.
            return jax.block_until_ready(function(item))

    waiting: deque[Future] = deque()
    try:
        for item in items:
            waiting.append(_pool(workers).submit(compute, item))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        wait([future for future in waiting if not future.cancel()])
