"""How far from the true divergence is each of `mixtures.kl`'s estimates, and `hellinger`?

python -m experiments.mixture_kl

The truth is the trapezoid rule on SciPy's densities, which converges exponentially for these.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special, stats

import jaxgm as gm
from experiments import families


class Integrals(NamedTuple):
    aa: float
    bb: float
    ab: float
    kl: float
    deviation: float  # Of log (a / b) under a.
    hellinger: float


def quadrature(a, b):
    """For two mixtures in one or two dimensions, on a grid of a quarter of the least deviation."""
    parts = [
        jax.tree.map(np.asarray, (x.weights, x.components.mean, x.components.cov)) for x in (a, b)
    ]
    _, means, covariances = map(np.concatenate, zip(*parts, strict=True))
    deviations, k = np.sqrt(np.linalg.eigvalsh(covariances)), means.shape[1]
    step, reach = deviations.min() / 4, abs(means).max() + 8 * deviations.max()
    grid = np.stack(np.meshgrid(*[np.arange(-reach, reach, step)] * k), -1).reshape(-1, k)

    def log_density(weights, means, covariances):
        logs = [
            stats.multivariate_normal(*p).logpdf(grid) for p in zip(means, covariances, strict=True)
        ]
        return special.logsumexp(logs, 0, weights[:, None])

    log_a, log_b = (log_density(*part) for part in parts)
    p, q, ratio, cell = np.exp(log_a), np.exp(log_b), log_a - log_b, step**k
    kl = cell * p @ ratio
    deviation = (cell * p @ (ratio - kl) ** 2) ** 0.5
    hellinger = np.linalg.norm(np.sqrt(p) - np.sqrt(q)) * (cell / 2) ** 0.5
    return Integrals(cell * p @ p, cell * q @ q, cell * p @ q, kl, deviation, hellinger)


def main():
    jax.config.update("jax_enable_x64", True)
    methods = "quadrature", "variational", "unscented", "monte_carlo"
    print("Absolute error, median and 95th percentile, on 200 pairs of 3 components.\n")
    print("| k | median KL | " + " | ".join(methods) + " | hellinger |\n" + "|---" * 7 + "|")
    notes = []
    for k in 1, 2:
        rng = np.random.default_rng(k)
        drawn = (families.mixtures(rng, 200, 3, k) for _ in range(2))
        a, b = (gm.Mixture(w, gm.Gaussian(*p)) for w, *p in drawn)
        truth = Integrals(*np.transpose(list(map(quadrature, a, b))))
        key = jax.random.key(0)
        errors = [gm.mixtures.kl(a, b, method=m, key=key) - truth.kl for m in methods[1:]]
        for place, name in (0, "kl"), (len(methods), "hellinger"):
            value, stated = getattr(gm.mixtures, name)(a, b, return_error=True)
            errors.insert(place, error := abs(value - getattr(truth, name)))
            near = error <= np.maximum(0.02 * getattr(truth, name), 0.005)
            notes.append(
                f"{name}, k = {k}: {near.mean():.1%} within 2% or 0.005, and "
                f"{(error <= stated).mean():.1%} within the stated error."
            )
        cells = ["{:.2g}, {:.2g}".format(*np.quantile(np.abs(e), [0.5, 0.95])) for e in errors]
        print(f"| {k} | {np.median(truth.kl):.2f} | " + " | ".join(cells) + " |")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
