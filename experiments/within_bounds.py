"""Is the distance finite and between its bounds, across the whole stated range?

python -m experiments.within_bounds [--pairs 1000000]
"""

import argparse

import jax
import numpy as np

import jaxgm as gm
from experiments import families

MAX_DISTANCE = 30


def violations(arrays):
    """For the pairs in range: the distances, and how far each lies outside its bounds, relatively.

    A pair is out of range only if its upper bound, and its distance if it has one, are past 30.
    """
    p, q = gm.Gaussian(*arrays[:2]), gm.Gaussian(*arrays[2:])
    d, (lower, upper) = np.asarray(gm.fisher_rao(p, q)), map(np.asarray, gm.bounds(p, q))
    in_range = ~(np.fmin(d, upper) > MAX_DISTANCE)
    return d[in_range], (np.maximum(lower - d, d - upper) / np.maximum(d, 1))[in_range]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=10**6, help="in all, over k = 1 to 8")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(args.seed)
    sizes = dict.fromkeys(range(1, 9), args.pairs // 8) | {
        k: args.pairs // k**2 // 2 for k in (16, 32, 64)
    }
    print("| k | pairs | least d | greatest d | NaN | worst excess over a bound, / max(d, 1) |")
    print("|---|---|---|---|---|---|")
    failed = False
    for k, n in sizes.items():
        d = excess = np.empty(0)
        while len(d) < n:
            new = violations(families.across_the_range(rng, n // 4 + 1, k))
            d, excess = np.r_[d, new[0]][:n], np.r_[excess, new[1]][:n]
        missing = np.isnan(excess).sum()
        print(
            f"| {k} | {n:,} | {np.nanmin(d):.0e} | {np.nanmax(d):.1f} | {missing} "
            f"| {np.nanmax(excess):.0e} |",
            flush=True,
        )
        failed |= missing > 0 or np.nanmax(excess) > 1e-8
    raise SystemExit(int(failed))


if __name__ == "__main__":
    main()
