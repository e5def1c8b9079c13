"""How do `em`, `egm` and `agm` compare with scikit-learn, and how does `agm` scale?

python -m experiments.benchmarks.fitting {em,units,count,crowds,peers,scale}

It exits with 1 if a value is wrong or a target is missed.
"""

import itertools
import os
import resource
import time
import warnings
from functools import partial

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from threadpoolctl import threadpool_limits

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import header, row, run_part, timed

MOST = 60  # The most components that the peers may use. The truth is at most 50.


def at_best_threads(function, repeats):
    """scikit-learn's result and least seconds, over its thread settings."""
    runs = []
    for threads in {1, os.cpu_count()}:
        with threadpool_limits(threads):
            runs.append(timed(function, repeats=repeats))
    result, _, seconds = min(runs, key=lambda run: run[2])
    return result, seconds


def em(rng):
    """20 steps from one start, in float64."""
    header(
        "points",
        "components",
        "covariance",
        "scikit-learn",
        "`em`",
        "ratio",
        "target",
        "first call",
    )
    met = []
    for (n, dim, k), (ours, theirs) in itertools.product(
        [(50_000, 16, 64), (1000, 2, 3), (20_000, 64, 8)],
        [("full", "full"), ("diagonal", "diag"), ("spherical", "spherical")],
    ):
        x = families.clusters(rng, 1.5 * rng.standard_normal((k, dim)), n // k + 1)[0][:n]
        unit = {"full": np.eye(dim), "diag": np.ones(dim), "spherical": 1.0}[theirs]
        peer = GaussianMixture(
            k,
            covariance_type=theirs,
            max_iter=20,
            tol=0,
            weights_init=np.full(k, 1 / k),
            means_init=x[:k],
            precisions_init=np.array([unit] * k),
            init_params="random_from_data",
        )
        _, theirs = at_best_threads(lambda peer=peer, x=x: peer.fit(x), 1)
        init = gm.Mixture(np.ones(k), gm.Gaussian(x[:k], np.eye(dim)))
        settings = {"covariance": ours, "init": init, "max_steps": 20, "tol": 0}
        fit, first, seconds = timed(partial(gm.fit.em, jax.random.key(0), x, k, **settings))
        np.testing.assert_allclose(fit.log_likelihood, peer.score(x), 1e-6)
        target = 4 if (n, ours) == (50_000, "full") else 2
        times = f"{theirs:.3f} s", f"{seconds:.3f} s", f"{theirs / seconds:.1f}x"
        row(f"{n:,} x {dim}", k, ours, *times, f"{target}x", f"{first:.1f} s")
        met.append(theirs / seconds >= target)
    return all(met)


def units(rng):
    """The adjusted Rand index of diagonal `em`, beside a start by k-means in the shared unit."""
    header("clusters", "their columns", "columns of noise", "`em`", "scikit-learn")
    met = []
    for count, dim, noise in (
        (3, 2, 1),
        (3, 2, 30),
        (10, 2, 60),
        (30, 3, 20),
        (20, 16, 48),
        (8, 8, 120),
    ):
        scores = []
        for seed in range(10):
            centres = families.separated_centres(rng, count, dim, "packed")
            x, labels = families.clusters(rng, centres, 1500 // count)
            x = np.c_[x, rng.standard_normal((len(x), noise))]
            theirs = GaussianMixture(count, covariance_type="diag", random_state=seed).fit_predict(
                x
            )
            x *= 10 ** rng.uniform(-6, 6, dim + noise)
            ours = gm.fit.em(jax.random.key(seed), x, count, covariance="diagonal").predict(x)
            scores.append([adjusted_rand_score(labels, found) for found in (ours, theirs)])
        ours, theirs = np.mean(scores, 0)
        row(count, dim, noise, f"{ours:.2f}", f"{theirs:.2f}")
        met.append(ours >= theirs - 0.02)  # About the standard error of the difference.
    return all(met)


def draw(rng, dim, count):
    """Clusters 8σ apart, of 20 to 400 points. In half the draws their sizes differ."""
    layout, size = rng.choice(["lattice", "packed", "loose"]), rng.choice([20, 50, 100, 400])
    sizes = np.maximum(15, size * np.exp(rng.choice([0, 0.7]) * rng.standard_normal(count)))
    centres = (
        families.separated_centres(rng, count, dim, layout) if count > 1 else np.zeros((1, dim))
    )
    return families.clusters(rng, centres, sizes.astype(int))[0]


def egm_count(x):
    return gm.fit.egm(jax.random.key(0), x).n_components


def count(rng):
    header("D", "2 to 50 clusters", "one Gaussian")
    right = []
    for dim in 2, 3, 4, 8, 16, 32, 64:
        several = [egm_count(draw(rng, dim, k)) == k for k in rng.integers(2, 51, 100)]
        one = [egm_count(draw(rng, dim, 1)) == 1 for _ in range(50)]
        row(dim, f"{sum(several)} of 100", f"{sum(one)} of 50")
        right += [np.mean(several), np.mean(one)]
    return min(right) >= 0.95


def crowds(rng):
    """Clusters at least 8σ apart. Times include compiling."""
    header("clusters", "D", "points in each", "layout", "`egm`", "`agm`")
    met = []
    for number, dim, size, layout in [
        (300, 2, 15, "lattice"),
        (400, 3, 40, "packed"),
        (1000, 2, 15, "packed"),
        (1000, 3, 20, "lattice"),
        (3000, 2, 15, "lattice"),
        (3000, 3, 15, "loose"),
    ]:
        x = families.clusters(rng, families.separated_centres(rng, number, dim, layout), size)[0]
        runs = [timed(f, jax.random.key(0), x, repeats=0) for f in (gm.fit.egm, gm.fit.agm)]
        row(number, dim, size, layout, *(f"{fit.n_components} in {t:.0f} s" for fit, t, _ in runs))
        met += [abs(fit.n_components / number - 1) <= 0.05 for fit, *_ in runs]
    return all(met)


def bic_count(x):
    sizes = range(1, min(MOST, len(x) // 2) + 1)
    fits = (GaussianMixture(k, covariance_type="spherical", random_state=0).fit(x) for k in sizes)
    return min(fits, key=lambda fit: fit.bic(x)).n_components


def bayesian_count(x):
    size = min(MOST, len(x) // 2)
    model = BayesianGaussianMixture(n_components=size, covariance_type="spherical", random_state=0)
    return len(set(model.fit_predict(x)))


def peers(rng):
    draws = [(k, draw(rng, dim, k)) for dim in (2, 4, 16, 64) for k in rng.integers(2, 51, 6)]
    truth = [k for k, _ in draws]
    found, first, ours = timed(lambda: [egm_count(x) for _, x in draws])
    right, met = np.equal(found, truth).sum(), []
    header("method", f"right, of {len(draws)}", "seconds for all", "ratio")
    row("`egm`", right, f"{ours:.1f} ({first:.1f} with compiling)", "")
    for name, peer, repeats in [
        ("BIC sweep", bic_count, 0),
        ("BayesianGaussianMixture", bayesian_count, 2),
    ]:
        found, seconds = at_best_threads(lambda peer=peer: [peer(x) for _, x in draws], repeats)
        row(name, np.equal(found, truth).sum(), f"{seconds:.1f}", f"{seconds / ours:.1f}x")
        met.append(right >= np.equal(found, truth).sum() and seconds >= 5 * ours)
    return all(met)


def scale(rng):
    """12,000 clusters in 64 dimensions, in float32. Peak memory is the whole process's so far."""
    header("points", "call", "components", "steps", "seconds", "a step", "peak memory")
    centres = 2 * rng.standard_normal((12_000, 64), np.float32)
    x = rng.standard_normal((10**6, 64), np.float32)
    x += centres[rng.integers(len(centres), size=len(x))]
    calls = [(n, {"size": 12_000}) for n in (250_000, 500_000, 10**6)]
    calls += [(10**6, {"size": 12_000, "search": "faiss"}), (10**6, {"search": "faiss"})]
    for n, settings in calls:
        begin = time.perf_counter()
        fit = gm.fit.agm(jax.random.key(0), x[:n], **settings)
        seconds = time.perf_counter() - begin
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        call = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        times = f"{seconds:.0f}", f"{seconds / (fit.steps + 1):.1f} s"
        row(f"{n:,}", f"`{call}`", f"{fit.n_components:,}", fit.steps, *times, f"{peak:.1f} GB")
    return peak < 4 and fit.n_components >= 10_000


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    run_part(__doc__, (em, units, count, crowds, peers, scale), seed=1)
