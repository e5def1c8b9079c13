"""Pipelines, diagonal Gaussians and large singular ones, beside what a user would otherwise run.

python -m experiments.benchmarks.learning {pipeline,diagonal,singular}

It exits with 1 if a value is wrong or a target is missed.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from pyriemann.classification import MDM
from pyriemann.estimation import Covariances
from scipy.linalg import sqrtm
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import jaxgm as gm
from experiments.benchmarks.timing import duration, header, in_turns, row, run_part, timed


def kl(m, v, n, w):
    return (v / w + (m - n) ** 2 / w - 1 - jnp.log(v / w)).sum(-1) / 2


def wasserstein(m, v, n, w):
    return jnp.sqrt(((m - n) ** 2 + (jnp.sqrt(v) - jnp.sqrt(w)) ** 2).sum(-1))


def bhattacharyya(m, v, n, w):
    return ((m - n) ** 2 / (v + w) + jnp.log((v + w) ** 2 / (4 * v * w))).sum(-1) / 4


def covariance_distance(m, v, n, w):
    return jnp.sqrt((jnp.log(v / w) ** 2).sum(-1) / 2)


def diagonal_fisher_rao(m, v, n, w):
    angles = jnp.arccosh(((m - n) ** 2 / 2 + v + w) / (2 * jnp.sqrt(v * w)))
    return jnp.sqrt(2 * (angles**2).sum(-1))


BY_HAND = kl, wasserstein, bhattacharyya, covariance_distance, diagonal_fisher_rao


def pipeline(rng):
    """Five-fold cross-validation of 1,000 epochs of 8 channels, in four classes."""
    labels = np.arange(1000) % 4
    mixing, means = np.eye(8) + 0.03 * rng.normal(size=(4, 8, 8)), 0.1 * rng.normal(size=(4, 8, 1))
    gains = np.exp(0.2 * rng.normal(size=(1000, 8, 1)))
    x = gains * (mixing[labels] @ rng.normal(size=(1000, 8, 100)) + means[labels])
    models = (gm.interop.Gaussians(), gm.interop.MDM()), (Covariances(), MDM())
    calls = [partial(cross_val_score, make_pipeline(*steps), x, labels, cv=5) for steps in models]
    first = timed(calls[0], repeats=0)[1]
    scores, (ours, peer) = in_turns(*calls, rounds=3)
    assert scores[0].mean() >= scores[1].mean()
    header("first run", "later", "pyRiemann", "ratio")
    row(*map(duration, (first, ours, peer)), f"{ours / peer:.1f}")
    return first <= 10 and ours <= 4 * peer


def diagonal(rng):
    def draw(n, k, spread=0.5):
        means, logs = rng.normal(size=(2, 2, n, k))
        x = [jnp.asarray(a) for i in (0, 1) for a in (means[i], np.exp(spread * logs[i]))]
        return x, (gm.DiagonalGaussian(*x[:2]), gm.DiagonalGaussian(*x[2:]))

    met, shapes = [], ((64, 64), (10_000, 64), (256, 4096))
    header("time over a hand-written line's", *(f"{n:,} pairs, k = {k:,}" for n, k in shapes))
    for line in BY_HAND:
        ratios, ours, theirs = [], jax.jit(getattr(gm, line.__name__)), jax.jit(line)
        for x, pair in (draw(*shape) for shape in shapes):
            values, seconds = in_turns(partial(ours, *pair), partial(theirs, *x), rounds=15)
            np.testing.assert_allclose(*values, 1e-9)
            ratios.append(seconds[0] / seconds[1])
        row(f"`{line.__name__}`", *(f"{ratio:.2f}" for ratio in ratios))
        met.append(max(ratios) <= 1.5)

    both = jax.jit(jax.vmap(jax.value_and_grad(gm.fisher_rao, (0, 1))))
    header("k", "deviation of the log variances", "64 values", "with gradients", "first call")
    for k, spread in (64, 0.5), (64, 1), (4096, 0.5):
        _, pair = draw(64, k, spread)
        first = timed(both, *pair, repeats=0)[1]
        (d, (again, _)), seconds = in_turns(partial(gm.fisher_rao, *pair), partial(both, *pair))
        np.testing.assert_allclose(d, again, 1e-9)
        assert ((gm.calvo_oller(*pair) <= d) & (d <= gm.diagonal_fisher_rao(*pair))).all()
        row(k, spread, *map(duration, (*seconds, first)))
        met.append(k > 64 or seconds[1] < 0.01)
    return all(met)


def singular(rng, k=2048):
    """From samples, and from their covariances, with a spectrum that falls as features' does."""
    mixing, met = rng.normal(size=(k, k)) * np.arange(1, k + 1)[:, None] ** -0.7, []
    header("samples", "from", "`wasserstein`", "its error", "`sqrtm`", "its error", "ratio")
    for n in 5000, 500:
        x = np.maximum(rng.normal(size=(2, n, k)) @ mixing + [[[0]], [[0.3]]], 0)
        means = x.mean(1)
        roots = (x - means[:, None]) / n**0.5
        covs, gap = roots.mT @ roots, np.square(means[0] - means[1]).sum()
        a, b = (np.linalg.qr(root, "r") for root in roots)
        known = gap + np.square(roots).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
        cross, peer, _ = timed(lambda a, b: np.trace(sqrtm(a @ b)).real, *covs, repeats=0)
        missed = abs((gap + np.trace(covs.sum(0)) - 2 * cross) / known - 1)
        for source, build in (
            ("samples", partial(gm.Gaussian.from_samples, x, allow_singular=True)),
            ("covariances", partial(gm.Gaussian, means, covs, allow_singular=True)),
        ):
            d, _, ours = timed(lambda build=build: gm.wasserstein(*build(), True), repeats=1)
            error = abs(d / known - 1)
            cells = duration(ours), f"{error:.0e}", duration(peer), f"{missed:.0e}"
            row(n, source, *cells, f"{peer / ours:.1f}x")
            met.append(error <= 1e-6 and peer >= 2 * ours)
    return all(met)


if __name__ == "__main__":
    run_part(__doc__, (pipeline, diagonal, singular), 0)
