"""How does `fit.auto` compare with a sweep of scikit-learn's mixtures by BIC?

python -m experiments.benchmarks.choosing {draws,tables}

It exits with 1 if a target is missed.
"""

import itertools
import warnings
from functools import partial

import jax
import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import header, row, run_part, timed

MOST = 20
auto = partial(gm.fit.auto, jax.random.key(0))


def sweep(x, kinds=("full", "diag")):
    """The fit of least BIC, on one thread, as `auto`'s search has."""
    settings = itertools.product(range(1, MOST + 1), kinds)
    with threadpool_limits(1):
        fits = (GaussianMixture(n, covariance_type=k, random_state=0).fit(x) for n, k in settings)
        return min(fits, key=lambda fit: fit.bic(x))


def draws(rng, number=40, shared=6):
    """So many of `families.table` in each dimension. The sweep gets a few, standardised."""
    header(
        "D", f"`auto` right, of {number}", f"of {shared}", "sweep right", "`auto`", "sweep", "ratio"
    )
    totals = np.zeros(5)
    for dim in (dims := (1, 2, 4, 8, 16, 32)):
        counts = rng.integers(1, MOST + 1, number)
        tables = [families.table(rng, count, dim, i % 2)[0] for i, count in enumerate(counts)]
        right = [auto(x).n_components == count for x, count in zip(tables, counts, strict=True)]
        ours = sum(timed(auto, x, repeats=0)[2] for x in tables[:shared])
        swept = [timed(sweep, x / x.std(0), repeats=0) for x in tables[:shared]]
        found, theirs = [fit.n_components for fit, *_ in swept], sum(run[2] for run in swept)
        scores = sum(right), sum(right[:shared]), (found == counts[:shared]).sum()
        row(dim, *scores, f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}x")
        totals += *scores, ours, theirs
    right, right_of_shared, by_sweep, ours, theirs = totals
    row("all", *map(int, totals[:3]), f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}x")
    return right >= 0.95 * number * len(dims) and right_of_shared >= by_sweep and theirs >= 5 * ours


def tables(rng):
    """Means over five folds. The sweep has all its kinds, and raw or standardised columns."""
    names = "`auto`", "sweep, raw", "sweep, standardised"
    header("table", *(f"{name}: count, log density, Rand index" for name in names))
    met = []
    for name in "iris", "wine", "breast_cancer", "digits":
        x, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        results = []
        for train, test in KFold(5, shuffle=True, random_state=rng.integers(2**31)).split(x):
            fit = auto(x[train])
            found = [(fit.n_components, np.mean(fit.log_prob(x[test])), fit.predict(x[test]))]
            for unit in np.ones(x.shape[1]), np.where(np.ptp(x[train], 0), x[train].std(0), 1):
                fit, z = (
                    sweep(x[train] / unit, ("full", "tied", "diag", "spherical")),
                    x[test] / unit,
                )
                found.append((fit.n_components, fit.score(z) - np.log(unit).sum(), fit.predict(z)))
            results.append(
                [(n, score, adjusted_rand_score(labels[test], y)) for n, score, y in found]
            )
        means = np.mean(results, 0)
        row(name, *(f"{n:.1f}, {score:,.2f}, {index:.2f}" for n, score, index in means))
        met.append(means[:, 1].argmax() == 0)
    return all(met)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    run_part(__doc__, (draws, tables), seed=1001)
