"""How often does shooting find the exact distance?

python -m experiments.shooting [--pairs 1000]
"""

import argparse

import jax
import numpy as np
import optax

import jaxgm as gm
from experiments import families

BANDS = (0, 5), (5, 10), (10, 15), (15, 20)


def pairs(rng, n, k, farthest):
    """n random pairs from 0.5 to `farthest` apart, and their distances. Closer ones are easy."""
    arrays = families.across_the_range(rng, 4 * n, k, farthest)
    p, q = gm.Gaussian(*arrays[:2]), gm.Gaussian(*arrays[2:])
    d = np.asarray(gm.fisher_rao(p, q))
    chosen = rng.permutation(np.flatnonzero((d > 0.5) & (d <= farthest)))[:n]
    return p[chosen], q[chosen], d[chosen]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=1000)
    n, rng = parser.parse_args().pairs, np.random.default_rng(0)
    jax.config.update("jax_enable_x64", True)
    print(
        "| optimizer | k | "
        + " | ".join(f"d in {a} to {b}" for a, b in BANDS)
        + " | median steps |"
    )
    print("|---" * (len(BANDS) + 3) + "|")
    runs = [("L-BFGS", None, k) for k in (2, 3, 4, 5)] + [("Adam, 0.01", optax.adam(0.01), 3)]
    for name, optimizer, k in runs:
        p, q, d = pairs(rng, n, k, BANDS[-1][1])
        solution = gm.shoot(p, q, optimizer=optimizer)
        agrees = np.asarray(abs(solution.distance - d) <= 1e-6)
        cells = [
            f"{agrees[band].sum()} of {band.sum()}"
            for band in ((d > a) & (d <= b) for a, b in BANDS)
        ]
        print(
            f"| {name} | {k} | {' | '.join(cells)} | {np.median(solution.steps):.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
