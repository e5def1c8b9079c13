"""How right is `mixtures.fisher_rao`, and how long does it take?

python -m experiments.mixture_distance references   # known values, and the paths on a grid
python -m experiments.mixture_distance metric       # 1,113 random pairs
python -m experiments.mixture_distance time
"""

import argparse
import time
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

import jaxgm as gm
from experiments import families

mx = gm.mixtures


class Reference(NamedTuple):
    """Mixtures as weights, means and deviations. The distances come from another method: the least
    energy of a polygon of 64 steps on a grid, over eight starts, and extrapolated."""

    a: tuple
    b: tuple
    lower: float
    distance: float
    upper: float


REFERENCES = [
    Reference(
        ([1, 1], [-1, 1], [1, 1]), ([3, 7], [-0.5, 1.5], [0.8, 1.2]), 0.67844, 0.67957, 0.69960
    ),
    Reference(([1, 1], [-2, 2], [1, 0.5]), ([7, 3], [-1, 3], [0.6, 1]), 1.45660, 1.55002, 1.55531),
    Reference(
        ([1, 1], [-2, -1], [0.6, 1]), ([1, 1], [1.5, 2.5], [1, 0.6]), 2.61490, 2.68572, 3.45564
    ),
]
# Triangles for each count of components and dimension. Each shape is compiled.
TRIANGLES = {(2, 1): 34, (5, 1): 34, (3, 2): 34, (2, 4): 80, (2, 8): 80, (4, 3): 40}
TRIANGLES |= {(3, 6): 28, (5, 8): 4, (3, 5): 12, (2, 7): 16, (4, 7): 3, (5, 3): 6}


def univariate(weights, means, deviations):
    means, deviations = np.array([means, deviations], float)[..., None]
    return gm.Mixture(weights, gm.Gaussian.from_cholesky(means, deviations[..., None]))


def embedded(row, k, rng, dtype=float, unit=1.0):
    """With k - 1 independent normal variables, under a random affine map. No distance changes."""
    matrix, shift = unit * rng.standard_normal((k, k)), unit * rng.standard_normal(k)

    def mapped(weights, means, deviations):
        factors = matrix * np.c_[deviations, np.ones((len(means), k - 1))][:, None]
        arrays = np.outer(means, matrix[:, 0]) + shift, np.linalg.cholesky(factors @ factors.mT)
        return gm.Mixture(weights, gm.Gaussian.from_cholesky(*(x.astype(dtype) for x in arrays)))

    return mapped(*row.a), mapped(*row.b)


def length_on_a_grid(mixtures):
    """The Hellinger angle of each step of a path in one dimension, by SciPy's densities."""
    weights, means, deviations = (
        np.asarray(x, float).reshape(len(mixtures), -1, 1) for x in jax.tree.leaves(mixtures)
    )
    x, cell = np.linspace(means.min() - 20, means.max() + 20, 8001, retstep=True)
    roots = np.sqrt((weights * stats.norm.pdf(x, means, deviations)).sum(1) * cell)
    return 4 * np.arcsin(np.linalg.norm(np.diff(roots, axis=0), axis=1) / 2)


def random(rng, n, m, k):
    weights, means, covariances = families.mixtures(rng, n, m, k)
    return gm.Mixture(weights, gm.Gaussian(means, covariances))


def references():
    print("| known | found | error | its path on a grid | k = 2 | k = 4 | k = 8 |")
    print("|---" * 7 + "|")
    for row in REFERENCES:
        a, b = univariate(*row.a), univariate(*row.b)
        found, along = mx.solve(a, b), mx.geodesic(a, b, np.linspace(0, 1, 1001))
        cells = [row.distance, found.distance, found.error, length_on_a_grid(along).sum()]
        cells = [f"{x:.5f}" for x in cells]
        for k in 2, 4, 8:
            pairs = (embedded(row, k, np.random.default_rng(seed)) for seed in range(5))
            cells.append(f"{max(abs(mx.fisher_rao(*x) / row.distance - 1) for x in pairs):.2%}")
        print("| " + " | ".join(cells) + " |", flush=True)


def metric():
    """The pairs are the sides of triangles. One side of each is solved again, swapped and in
    another order."""
    print("| m, k | pairs | converged | in bounds | same again | triangles | error | d / lower |")
    print("|---" * 8 + "|")
    for (m, k), n in TRIANGLES.items():
        rng = np.random.default_rng([m, k])
        a = random(rng, 3 * n, m, k)[np.arange(3 * n).reshape(3, n)]
        b, order = a[[1, 2, 0]], np.roll(np.arange(m), 1)
        d, error = map(np.asarray, mx.solve(a, b)[:2])
        again = mx.fisher_rao(jax.tree.map(lambda x, i=order: np.asarray(x)[:, i], b[0]), a[0])
        lower, upper = map(np.asarray, mx.bounds(a, b))
        shares = [
            np.isfinite(d),
            (lower - error <= d) & (d <= upper + error),
            abs(again - d[0]) <= error[0],
            2 * d <= d.sum(0) + error,
        ]
        cells = [f"{m}, {k}", d.size, *(x.sum() for x in shares)]
        cells += [f"{np.nanmedian(error / d):.2%}", f"{np.nanmedian(d / lower):.2f}"]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        jax.clear_caches()


def times(n=20, m=3, k=2):
    seconds, rng = [], np.random.default_rng(0)
    for a, b in zip(random(rng, n + 1, m, k), random(rng, n + 1, m, k), strict=True):
        start = time.perf_counter()
        mx.fisher_rao(a, b).block_until_ready()
        seconds.append(time.perf_counter() - start)
    first, *rest = seconds
    print(f"First {first:.0f} s. Then median {np.median(rest):.2f} s, worst {max(rest):.2f} s.")


if __name__ == "__main__":
    parts = {"references": references, "metric": metric, "time": times}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--float64", action="store_true")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", args.float64)
    parts[args.part]()
