"""What the benchmarks share."""

import argparse
import os
import platform
import threading
import time

import jax
import numpy as np
import psutil


def timed(function, *args, repeats=5, patience=float("inf")):
    """The result, the seconds of the first call, and the least seconds of a later one.

    It stops repeating once the later calls have taken `patience` seconds.
    """
    seconds = []
    while len(seconds) <= repeats and sum(seconds[1:]) < patience:
        begin = time.perf_counter()
        result = jax.block_until_ready(function(*args))
        seconds.append(time.perf_counter() - begin)
    return result, seconds[0], min(seconds[1:] or seconds)


def in_turns(*calls, rounds=5):
    """Each call's result and least seconds. They take turns, so that a slow spell hits them all."""
    results = [jax.block_until_ready(call()) for call in calls]
    seconds = [[timed(call, repeats=0)[1] for call in calls] for _ in range(rounds)]
    return results, np.min(seconds, 0)


def duration(seconds):
    unit, size = next(
        x for x in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= x[1]
    )
    return f"{seconds / (size or 1e-9):.3g} {unit}"


def start():
    jax.config.update("jax_enable_x64", True)
    print(
        f"JAX {jax.__version__}, Python {platform.python_version()}, "
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores."
    )


def run_part(description, parts, seed):
    """Run the part that the command line names, and exit with 1 if it misses a target."""
    parts = {f.__name__: f for f in parts}
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seed", type=int, default=seed)
    args = parser.parse_args()
    start()
    raise SystemExit(int(not parts[args.part](np.random.default_rng(args.seed))))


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
