"""What the benchmarks share."""

import os
import platform
import threading
import time

import jax
import psutil


def timed(function, *args, repeats=5):
    """The result, the seconds of the first call, and the least seconds of a later one."""
    seconds = []
    for _ in range(repeats + 1):
        begin = time.perf_counter()
        result = jax.block_until_ready(function(*args))
        seconds.append(time.perf_counter() - begin)
    return result, seconds[0], min(seconds[1:] or seconds)


def start():
    jax.config.update("jax_enable_x64", True)
    print(
        f"JAX {jax.__version__}, Python {platform.python_version()}, "
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores."
    )


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*columns):
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def peak_growth(function, *args, **kwargs):
    """The result, and the most bytes by which the process's resident memory grew, sampled often."""
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not finished.wait(0.01):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = function(*args, **kwargs)
    finally:
        finished.set()
        watcher.join()
    return result, max(*sizes, process.memory_info().rss) - sizes[0]
