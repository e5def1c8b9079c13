"""What does a first call cost, and does another size compile again?

python -m experiments.benchmarks.compiling

Each operation gets a new process, at k = 3, and then another that finds its compiled code in JAX's
persistent cache. It exits with 1 if the other sizes compile more than twice.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial

import jax
import numpy as np
import psutil

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import duration, header, row, start, timed

FIRST, LARGEST, K, MOST_COMPILES = 133, 10_000, 3, 2
OPERATIONS = {
    "fisher_rao": lambda p, q, _: gm.fisher_rao(p, q),
    "log": lambda p, q, _: gm.log(p, q),
    "kl": lambda p, q, _: gm.kl(p, q),
    "barycenter": lambda p, *_: gm.barycenter(p),
    "kmeans": lambda p, *_: gm.kmeans(jax.random.key(0), p, min(len(p), 2), max_steps=2).centers,
    "from_samples": lambda p, *_: gm.Gaussian.from_samples(p.mean, shrinkage=0.1),
    "mixtures.transport": lambda *items: gm.mixtures.transport(items[2], items[2][::-1]),
}


def measure(name, count):
    """The first call's seconds and the next one's, and what `count` other sizes add."""
    jax.config.update("jax_enable_x64", True)
    rng, events = np.random.default_rng(0), []
    weights, *components = families.mixtures(rng, LARGEST, 3, K)
    items = [gm.Gaussian(*families.wishart(rng, LARGEST, K)) for _ in range(2)]
    items.append(gm.Mixture(weights, gm.Gaussian(*components)))

    def call(n):
        return partial(OPERATIONS[name], *(x[:n] for x in items))

    def maps():
        return len(psutil.Process().memory_maps(grouped=False))

    _, first, later = timed(call(FIRST), repeats=20, patience=1)
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    before = maps()
    for n in np.geomspace(1, LARGEST - 100, count).astype(int) + np.arange(1, count + 1):
        assert all(np.isfinite(np.asarray(x)).all() for x in jax.tree.leaves(call(n)()))
    return first, later, sum("backend_compile" in name for name in events), maps() - before


def main():
    start()
    columns = "first call", "from the cache", f"later, on {FIRST}"
    header("operation", *columns, "compilations for 100 other sizes", "more memory maps")
    met = []
    for name in OPERATIONS:
        with tempfile.TemporaryDirectory() as folder:
            cache = {
                "JAX_COMPILATION_CACHE_DIR": folder,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            command = [sys.executable, "-m", __spec__.name, name]
            (first, later, compiled, maps), (cached, *_) = (
                json.loads(subprocess.check_output([*command, count], env=os.environ | cache))
                for count in ("100", "0")
            )
        row(f"`{name}`", f"{first:.1f} s", f"{cached:.1f} s", duration(later), compiled, maps)
        met.append(compiled <= MOST_COMPILES)
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2])))) if sys.argv[1:] else main()
