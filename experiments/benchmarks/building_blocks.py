"""How long do the operations that `survey` leaves out take, beside a peer or plain NumPy?

python -m experiments.benchmarks.building_blocks [--dims 3 32] [--operations log_prob kmeans]

Each case returns our call, the peer's name and call, and a check of the two results.
"""

import argparse

import jax
import numpy as np
import ot
from pyriemann.classification import MDM
from pyriemann.geometry.covariance import covariances as sample_covariances
from pyriemann.geometry.distance import distance_riemann
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import jaxgm as gm
from experiments import families
from experiments.benchmarks import baseline
from experiments.benchmarks.timing import duration, header, row, start, timed

KEY = jax.random.key(0)
COMPONENTS = 8


def equal(ours, theirs):
    np.testing.assert_allclose(ours, theirs, 1e-6, 1e-9)


def count(k, share=1.0):
    """A batch whose work is about the same at every k."""
    return max(4, int(share * 2e6 / k**2))


def squares(cov, x):
    return (x * np.linalg.solve(cov, x[..., None])[..., 0]).sum(-1)


def construction(rng, k):
    mean, cov = families.wishart(rng, count(k), k)
    return lambda: gm.Gaussian(mean, cov).chol, "NumPy", lambda: np.linalg.cholesky(cov), equal


def from_samples(rng, k):
    x = rng.standard_normal((count(k, 0.02), 20 * k, k))
    return (
        lambda: gm.Gaussian.from_samples(x).cov,
        "pyRiemann",
        lambda: sample_covariances(x.mT, "scm"),
        equal,
    )


def log_prob(rng, k):
    ((mean,), (cov,)), x = families.wishart(rng, 1, k), rng.standard_normal((2 * 10**6 // k, k))
    ours, theirs = gm.Gaussian(mean, cov), stats.multivariate_normal(mean, cov)
    return lambda: ours.log_prob(x), "SciPy", lambda: theirs.logpdf(x), equal


def sample(rng, k):
    ((mean,), (cov,)), n = families.wishart(rng, 1, k), 2 * 10**6 // k
    p = gm.Gaussian(mean, cov)
    return (
        lambda: p.sample(KEY, n),
        "NumPy",
        lambda: rng.multivariate_normal(mean, cov, n, method="cholesky"),
        lambda a, b: np.testing.assert_allclose(np.cov(a.T), np.cov(b.T), atol=0.1),
    )


def mean_distance(rng, k):
    (a, s), (b, t) = (families.wishart(rng, count(k), k) for _ in range(2))
    p, q = gm.Gaussian(a, s), gm.Gaussian(b, t)
    return (
        lambda: gm.mean_distance(p, q),
        "NumPy",
        lambda: (squares(s, a - b) ** 0.5 + squares(t, a - b) ** 0.5) / 2,
        equal,
    )


def norm(rng, k):
    (a, s), (b, t) = (families.wishart(rng, count(k), k) for _ in range(2))
    p, v = gm.Gaussian(a, s), gm.Tangent(b, t)

    def theirs():
        solved = np.linalg.solve(s, np.concatenate([t, b[..., None]], 2))
        relative = solved[..., :k]
        return np.sqrt((b * solved[..., k]).sum(1) + (relative * relative.mT).sum((1, 2)) / 2)

    return lambda: gm.norm(p, v), "NumPy", theirs, equal


def bounds(rng, k):
    (a, s), (b, t) = (families.wishart(rng, count(k, 0.1), k) for _ in range(2))
    p, q = gm.Gaussian(a, s), gm.Gaussian(b, t)
    return (
        lambda: gm.bounds(p, q),
        "pyRiemann",
        lambda: distance_riemann(s, t) / 2**0.5,
        lambda both, d: np.testing.assert_array_less(d, both[0]),
    )


def shoot(rng, k):
    arrays = [x for _ in range(2) for x in families.wishart(rng, count(k, 0.001), k)]
    p, q = gm.Gaussian(*arrays[:2]), gm.Gaussian(*arrays[2:])
    return (
        lambda: gm.shoot(p, q).distance,
        "baseline",
        lambda: [baseline.fisher_rao(*one) for one in zip(*arrays, strict=True)],
        equal,
    )


def wasserstein_barycenter(rng, k):
    mean, cov = families.wishart(rng, count(k, 0.02), k)
    p = gm.Gaussian(mean, cov)
    return (
        lambda: gm.barycenter(p, metric=gm.wasserstein).cov,
        "POT",
        lambda: ot.gaussian.bures_wasserstein_barycenter(mean, cov, eps=1e-10)[1],
        equal,
    )


def lloyd(cov, count):
    """On pyRiemann's MDM, from the first items. Its own Kmeans fails with scikit-learn 1.10."""
    old, labels = None, MDM().fit(cov[:count], np.arange(count)).predict(cov)
    while not np.array_equal(old, labels):
        old, labels = labels, MDM().fit(cov, labels).predict(cov)
    return labels


def kmeans(rng, k):
    labels = np.arange(max(32, count(k, 0.02))) % 4
    cov = families.wishart(rng, len(labels), k)[1] * 100.0 ** labels[:, None, None]
    p = gm.Gaussian(np.zeros(k), cov)
    return (
        lambda: gm.kmeans(KEY, p, 4).labels,
        "pyRiemann",
        lambda: lloyd(cov, 4),
        lambda a, b: equal(adjusted_rand_score(a, b), 1),
    )


def mixture_log_prob(rng, k):
    (w,), (mean,), (cov,) = families.mixtures(rng, 1, COMPONENTS, k)
    a, x = gm.Mixture(w, gm.Gaussian(mean, cov)), rng.standard_normal((4 * 10**5 // k, k))
    peer = GaussianMixture(COMPONENTS)
    peer.weights_, peer.means_ = w, mean
    peer.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(cov)).mT
    return lambda: a.log_prob(x), "scikit-learn", lambda: peer.score_samples(x), equal


def two_mixtures(rng, k):
    sides = [families.mixtures(rng, count(k, 0.005), COMPONENTS, k) for _ in range(2)]
    return sides, [gm.Mixture(w, gm.Gaussian(*p)) for w, *p in sides]


def mixture_l2(rng, k):
    (a, b), ours = two_mixtures(rng, k)

    def overlap(a, b):
        both, gap = a[2][:, :, None] + b[2][:, None], a[1][:, :, None] - b[1][:, None]
        logs = -(squares(both, gap) + np.linalg.slogdet(2 * np.pi * both)[1]) / 2
        return np.einsum("ni,nij,nj->n", a[0], np.exp(logs), b[0])

    return (
        lambda: gm.mixtures.l2(*ours),
        "NumPy",
        lambda: np.sqrt(overlap(a, a) + overlap(b, b) - 2 * overlap(a, b)),
        lambda x, y: equal(x / y, 1),
    )


def mixture_kl_variational(rng, k):
    (a, b), ours = two_mixtures(rng, k)

    def affinity(b):
        precision, gap = np.linalg.inv(b[2]), a[1][:, :, None] - b[1][:, None]
        table = np.einsum("niab,njab->nij", a[2], precision, optimize=True) - k
        table += np.einsum("nija,njab,nijb->nij", gap, precision, gap, optimize=True)
        table += np.linalg.slogdet(b[2])[1][:, None] - np.linalg.slogdet(a[2])[1][:, :, None]
        return special.logsumexp(-table / 2, 2, b[0][:, None])

    return (
        lambda: gm.mixtures.kl(*ours, method="variational"),
        "NumPy",
        lambda: (a[0] * (affinity(a) - affinity(b))).sum(1),
        equal,
    )


def mixture_dodson(rng, k):
    ((w, a, s), (v, b, t)), ours = two_mixtures(rng, k)

    def theirs():
        of_means = w * squares(s, a - b) ** 0.5 + v * squares(t, a - b) ** 0.5
        return (of_means + (w + v) * distance_riemann(s, t) / 2**0.5).sum(1) / 2

    return lambda: gm.mixtures.dodson(*ours), "pyRiemann", theirs, equal


def mixture_paired_distance(rng, k):
    sides = [families.mixtures(rng, count(k, 0.0002), 3, k) for _ in range(2)]
    ours = [gm.Mixture(w, gm.Gaussian(*p)) for w, *p in sides]
    (w, *a), (v, *b) = sides
    solve = np.vectorize(baseline.fisher_rao, signature="(k),(k,k),(k),(k,k)->()")
    return (
        lambda: gm.mixtures.paired_distance(*ours, pairing="position"),
        "baseline",
        lambda: 2 * np.arccos((np.sqrt(w * v) * np.cos(np.fmin(solve(*a, *b) / 2, np.pi))).sum(1)),
        equal,
    )


CASES = {
    f.__name__: f
    for f in (
        *(construction, from_samples, log_prob, sample, mean_distance, norm, bounds, shoot),
        *(wasserstein_barycenter, kmeans, mixture_log_prob, mixture_l2, mixture_kl_variational),
        *(mixture_dodson, mixture_paired_distance),
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dims", nargs="+", type=int, default=[3, 32])
    parser.add_argument("--operations", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    start()
    header("operation", "peer", *(f"k = {k}" for k in args.dims), "longest first call")
    for name in args.operations:
        cells, firsts = [], []
        for k in args.dims:
            ours, peer, theirs, check = CASES[name](np.random.default_rng(0), k)
            result, first, seconds = timed(ours, repeats=2)
            expected, _, slow = timed(theirs, repeats=2)
            check(result, expected)
            cells.append(f"{duration(seconds)}, {slow / seconds:.1f}x")
            firsts.append(first)
        row(name.replace("_", " "), peer, *cells, f"{max(firsts):.1f} s")


if __name__ == "__main__":
    main()
