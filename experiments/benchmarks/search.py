"""How much does `nearest` gain on brute force, and how much memory do large searches take?

python -m experiments.benchmarks.search

It is in float64, on the Gaussians of `families.wishart`. It exits with 1 if a target is missed.
"""

import jax
import numpy as np

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import header, peak_growth, row, start, timed

# Dimension, queries, and the target in multiples of brute force.
CASES = (3, 100, 10), (3, 1, None), (5, 20, None), (12, 4, None)


def gaussians(seed, n, k):
    return gm.Gaussian(*families.wishart(np.random.default_rng(seed), n, k))


def brute_force(queries, database):
    table = np.asarray(gm.pairwise(gm.fisher_rao, queries, database))
    best = np.argpartition(table, 10, 1)[:, :10]
    return np.take_along_axis(best, np.take_along_axis(table, best, 1).argsort(1), 1)


def gain(k, count, target):
    queries, database = gaussians(0, count, k), gaussians(1, 100_000, k)
    (_, found), first, seconds = timed(gm.nearest, gm.fisher_rao, queries, database, 10)
    expected, _, slow = timed(brute_force, queries, database, repeats=1)
    np.testing.assert_array_equal(found, expected)
    times = f"{slow:.3f} s", f"{seconds:.3f} s", f"{slow / seconds:.1f}x"
    row(k, count, *times, f"{target}x" if target else "", f"{first:.1f} s")
    return slow / seconds >= (target or 0)


def memory():
    header("call, at k = 3", "seconds", "memory beyond the inputs and the output")
    queries, database, items = gaussians(0, 1000, 3), gaussians(1, 10**6, 3), gaussians(2, 10**4, 3)
    extras = []
    for name, call in {
        "`nearest`, 10 of 10⁶ for 1,000 queries": lambda: gm.nearest(
            gm.fisher_rao, queries, database, 10
        ),
        "`pairwise`, 10⁴ x 10⁴": lambda: gm.pairwise(gm.fisher_rao, items, database[: 10**4]),
        "`pairwise`, 10⁴ with themselves": lambda: gm.pairwise(gm.fisher_rao, items),
    }.items():
        (result, seconds, _), grown = peak_growth(timed, call, repeats=0)
        assert np.isfinite(jax.tree.leaves(result)[0]).all()
        extras.append(grown - sum(leaf.nbytes for leaf in jax.tree.leaves(result)))
        row(name, f"{seconds:.0f}", f"{max(0, extras[-1]) / 1e6:.0f} MB")
        del result
    return max(extras) <= 1e9


def main():
    start()
    header("k", "queries", "brute force", "`nearest`", "ratio", "target", "first call")
    met = [gain(*case) for case in CASES] + [memory()]
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    main()
