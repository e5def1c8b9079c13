"""How long does every operation on Gaussians take, beside its fastest peer?

python -m experiments.benchmarks.survey [--operations kl log] [--dims 3 16] [--pairs 1 100] ...

By default it runs a small part of the grid, and with --full all of it, which takes hours. Times are
for the whole call. pyRiemann works on the covariances alone, so values are checked at equal means.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from pyriemann.geometry import distance, geodesic, mean, tangentspace

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import header, peak_growth, row, start, timed


def riemann(a, b):
    return distance.distance_riemann(a, b) / 2**0.5


def log_overlap(a, b):
    return -np.linalg.slogdet(2 * np.pi * (a + b))[1] / 2


# Each has our function of two Gaussians, and the peer's of two covariances.
DISTANCES = {
    **{f.__name__: (f, riemann) for f in (gm.fisher_rao, gm.covariance_distance, gm.dodson)},
    **{f.__name__: (f, riemann) for f in (gm.chord, gm.calvo_oller)},
    "wasserstein": (gm.wasserstein, distance.distance_wasserstein),
    "kl": (gm.kl, distance.distance_kullback),
    "jeffreys": (gm.jeffreys, distance.distance_kullback_sym),
    "bhattacharyya": (gm.bhattacharyya, lambda a, b: distance.distance_logdet(a, b) ** 2 / 2),
    "hellinger": (
        gm.hellinger,
        lambda a, b: (-np.expm1(-(distance.distance_logdet(a, b) ** 2) / 2)) ** 0.5,
    ),
    "log_overlap": (gm.log_overlap, log_overlap),
}
MAPS = {
    "log": (
        lambda p, q: gm.log(p, q).cov,
        lambda a, b: tangentspace.log_map_riemann(b, a, C12=True),
    ),
    "exp": (
        lambda p, q: gm.exp(p, gm.Tangent(q.mean, q.cov / 9)).cov,
        lambda a, b: tangentspace.exp_map_riemann(b / 9, a, Cm12=True),
    ),
    "geodesic": (
        lambda p, q: gm.geodesic(p, q, 0.3).cov,
        partial(geodesic.geodesic_riemann, alpha=0.3),
    ),
    "barycenter": (lambda p, _: gm.barycenter(p).cov, lambda a, _: mean.mean_riemann(a)),
}
GRID = {
    "operations": (list(DISTANCES | MAPS),) * 2,
    "dims": ([3], [2, 3, 5, 8, 16, 32, 64]),
    "pairs": ([100_000], [1, 100, 10**6]),
    "dtypes": (["float64"], ["float32", "float64"]),
    "inputs": (["near"], ["near", "far"]),
}
MAX_ENTRIES = 2**25  # Larger batches are cut to this many matrix entries.


def duration(seconds):
    unit, size = next(x for x in [("s", 1), ("ms", 1e-3), ("µs", 0)] if seconds >= x[1])
    return f"{seconds / (size or 1e-6):.3g} {unit}"


def measure(name, k, n, dtype, inputs):
    (ours, theirs), rng = (DISTANCES | MAPS)[name], np.random.default_rng(0)
    n = min(n, MAX_ENTRIES // k**2)
    near = *families.wishart(rng, n, k), *families.wishart(rng, n, k)
    arrays = [
        x.astype(dtype) for x in (near if inputs == "near" else families.nearby(rng, n, k, 8, 100))
    ]
    p, q = gm.Gaussian(*arrays[:2]), gm.Gaussian(*arrays[2:])
    ((_, first, eager), grown) = peak_growth(timed, ours, p, q, repeats=3)
    expected, _, peer = timed(theirs, arrays[1], arrays[3], repeats=1)
    centred = ours(*(gm.Gaussian(0 * arrays[0], c) for c in arrays[1::2]))
    error = np.max(abs(centred - expected)) / np.max(abs(expected))
    assert error < (1e-6 if dtype == "float64" else 2e-2), (name, error)
    others = ["", "", ""]
    if name in DISTANCES:
        side = int(n**0.5)
        others = [
            duration(timed(f, *args, repeats=3)[2])
            for f, args in [
                (jax.jit(jax.vmap(ours)), (p, q)),
                (jax.jit(jax.vmap(jax.value_and_grad(ours, (0, 1)))), (p, q)),
                (partial(gm.pairwise, ours), (p[:side], q[:side])),
            ]
        ]
    case = f"`{name}`", k, f"{n:,} {inputs}", dtype
    times = duration(peer), duration(eager), f"{peer / eager:.1f}x"
    row(*case, *times, *others, f"{first:.1f} s", f"{grown / 1e6:.0f} MB")


def command_line():
    """With an empty cache of compiled code, and then again."""
    with tempfile.TemporaryDirectory() as folder:
        path, (means, covariances) = (
            Path(folder),
            families.wishart(np.random.default_rng(0), 1000, 3),
        )
        np.savez(path / "set.npz", means=means, covariances=covariances)
        command = [
            sys.executable,
            "-m",
            "jaxgm",
            "distance",
            path / "set.npz",
            "--out",
            path / "table.npy",
        ]
        options = {
            "env": os.environ | {"JAX_COMPILATION_CACHE_DIR": folder},
            "capture_output": True,
        }
        _, first, again = timed(lambda: subprocess.run(command, check=True, **options), repeats=1)
    print(f"\n`jaxgm distance` on 1,000 x 1,000 at k = 3: {first:.1f} s, then {again:.1f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--full", action="store_true")
    for name, (_, every) in GRID.items():
        choices = None if isinstance(every[0], int) else every
        parser.add_argument(f"--{name}", nargs="+", type=type(every[0]), choices=choices)
    args = parser.parse_args()
    start()
    columns = "operation", "k", "pairs", "dtype", "peer", "eager", "ratio", "`jit(vmap)`"
    header(*columns, "value and gradient", "`pairwise`", "first call", "its memory")
    for case in itertools.product(
        *(getattr(args, name) or x[args.full] for name, x in GRID.items())
    ):
        measure(*case)
    command_line()


if __name__ == "__main__":
    main()
