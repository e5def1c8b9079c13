import jax
import numpy as np
import ot
import pytest
from pyriemann.geometry.mean import mean_riemann
from sklearn.metrics import adjusted_rand_score

import jaxgm as gm
from experiments import families
from tests.helpers import close, slope, wishart

pytestmark = pytest.mark.xdist_group("barycenter")
METRICS = pytest.mark.parametrize(
    "metric", [gm.fisher_rao, gm.wasserstein, gm.kl], ids=lambda f: f.__name__
)
B, N, K = 8, 6, 2  # One shape, so one compilation.
RNG = np.random.default_rng(0)
WEIGHTS = RNG.dirichlet(np.ones(N), B)


def batch(means, covariances):
    return gm.Gaussian(means.reshape(B, N, K), covariances.reshape(B, N, K, K))


SPREAD = batch(*families.unrelated(RNG, B * N, K, 1e4, 30)[:2])


def same(p, q, within=1e-9):
    assert (gm.calvo_oller(p, q) < within).all()


def test_two_lie_on_their_geodesic():
    t = np.linspace(0, 1, B)
    weights = np.c_[1 - t, t, np.zeros((B, N - 2))]
    same(gm.barycenter(SPREAD, weights), gm.geodesic(SPREAD[:, 0], SPREAD[:, 1], t))


def test_equal_means_give_pyriemanns_mean():
    covariances = families.wishart(np.random.default_rng(1), B * N, K)[1].reshape(B, N, K, K)
    centre = gm.barycenter(batch(np.ones((B, N, K)), covariances), WEIGHTS)
    expected = [
        mean_riemann(c, sample_weight=w, tol=1e-13, maxiter=500)
        for c, w in zip(covariances, WEIGHTS, strict=True)
    ]
    close(centre.cov, expected, 1e-9)
    close(centre.mean, np.ones((B, K)))


def test_wasserstein_gives_pots():
    centre = gm.barycenter(SPREAD, WEIGHTS, metric=gm.wasserstein)
    for i in range(B):
        arrays = np.array(SPREAD.mean[i]), np.array(SPREAD.cov[i]), WEIGHTS[i]
        close(
            (centre.mean[i], centre.cov[i]),
            ot.gaussian.bures_wasserstein_barycenter(*arrays, eps=1e-11),
            1e-7,
        )


def test_kl_gives_the_moments_of_the_mixture():
    close(
        gm.barycenter(SPREAD, WEIGHTS, metric=gm.kl),
        gm.mixtures.reduce(gm.Mixture(WEIGHTS, SPREAD), 1).components[:, 0],
        1e-10,
    )


def test_widely_spread_items_balance():
    centre = gm.barycenter(SPREAD, WEIGHTS)
    pull = jax.tree.map(lambda x: x.sum(1), gm.log(centre[:, None], SPREAD) * WEIGHTS)
    assert (gm.norm(centre, pull) < 1e-9).all()


@pytest.mark.parametrize("apart", [30, 1e3, 1e6])
def test_tight_items_far_apart_balance(apart):
    """The mean is then held so loosely that only its own part of the pull shows where it is."""
    means, covariances = families.wishart(np.random.default_rng(2), B * N, K)
    items = batch(apart * means, covariances)
    centre = gm.barycenter(items, WEIGHTS)
    pulls = gm.log(centre[:, None], items) * WEIGHTS
    assert (gm.norm(centre, jax.tree.map(lambda x: x.sum(1), pulls)) < 1e-8).all()
    assert (abs(pulls.mean.sum(1)) < 1e-7 * abs(pulls.mean).sum(1)).all()


def test_the_mean_on_which_unit_steps_diverge():
    angles = np.radians(np.resize([0, 60, 120], B * N))
    turn = np.moveaxis([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]], -1, 0)
    stretch = np.repeat(np.geomspace(100, 1e4, B), N)[:, None, None] ** np.array([1, -1])
    centre = gm.barycenter(batch(np.zeros((B, N, K)), turn * stretch @ turn.mT), np.ones((B, N)))
    close(centre.cov, np.tile(np.eye(2), (B, 1, 1)), atol=1e-7)


@METRICS
def test_units_and_offset_in_float32(metric):
    means, covariances = families.wishart(np.random.default_rng(1), B * N, K)
    means = (means + 1e4).astype("f") - np.float32(1e4)
    expected = gm.barycenter(batch(means.astype("d"), covariances), WEIGHTS, metric=metric)
    for scale, shift in (1e-6, 0), (1e6, 0), (1, 1e4):
        items = batch(*(x.astype("f") for x in (scale * means + shift, scale**2 * covariances)))
        centre = gm.barycenter(items, WEIGHTS, metric=metric)
        assert centre.dtype == np.float32
        close((centre.mean - shift) / scale, expected.mean, atol=1e-3 if shift else 1e-5)
        close(centre.cov / scale**2, expected.cov, atol=1e-3 if shift else 1e-5)


@METRICS
def test_gradients_in_items_and_weights(metric):
    items = wishart(0, 3, 2)

    def size(x):
        p = gm.Gaussian.from_cholesky(items.mean * x[:3, None], items.chol * x[3:6, None, None])
        centre = gm.barycenter(p, x[6:], metric=metric, rtol=0)  # Differences need every digit.
        return centre.mean.sum() + centre.cov.sum()

    run, x = jax.jit(jax.value_and_grad(size)), np.r_[np.ones(6), 0.3, 0.7, 0]
    u = np.r_[RNG.standard_normal(8), 0]
    value, gradient = run(x)
    close(gradient @ u, slope(lambda x: run(x)[0], x, u), 1e-7)
    close(gradient[8], (run(x + 1e-7 * np.eye(9)[8])[0] - value) / 1e-7, 1e-4)


def test_bad_input():
    spoilt = jax.tree.map(np.array, SPREAD)
    spoilt.mean[3, 2] = np.nan
    assert (np.isnan(gm.barycenter(spoilt, WEIGHTS).mean[:, 0]) == (np.arange(B) == 3)).all()
    for arguments, settings, message in [
        ((SPREAD, -WEIGHTS), {}, "`weights` at batch index 0"),
        ((SPREAD, [1, 1]), {}, r"shape \[\.\.\., 6\]"),
        ((SPREAD[0, 0],), {}, "a batch of at least one"),
        ((SPREAD,), {"metric": gm.dodson}, "`metric` must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            gm.barycenter(*arguments, **settings)


@METRICS
def test_kmeans(metric):
    (means, covariances), labels = families.wishart(RNG, 90, K), np.arange(90) % 3
    centres = np.array([[0, 0], [30, 0], [0, 0]])
    items = gm.Gaussian(
        means / 9 + centres[labels],
        (covariances + 3 * np.eye(K)) * np.array([1, 1, 900])[labels, None, None],
    )
    found = gm.kmeans(jax.random.key(0), items, 3, metric=metric, restarts=3)
    assert found.converged
    assert adjusted_rand_score(found.labels, labels) == 1
    members = np.asarray(found.labels) == np.arange(3)[:, None]
    same(found.centers, gm.barycenter(items, members, metric=metric))
    costs = metric(items, found.centers[found.labels]) ** (1 if metric is gm.kl else 2)
    close(found.inertia, costs.sum(), 1e-10)


def test_kmeans_on_duplicates_and_with_restarts():
    key, twins = jax.random.key(0), gm.Gaussian([[5]] * 50 + [[6]] * 50, [[1]])
    found = gm.kmeans(key, twins, 3, metric=gm.kl)
    assert (len(found.centers), found.converged) == (2, True)
    close(np.sort(found.centers.mean[:, 0]), [5, 6])
    items = wishart(0, 90, K)
    one, best = (gm.kmeans(key, items, 3, metric=gm.kl, restarts=n, max_steps=1) for n in (1, 8))
    assert best.inertia < one.inertia
    assert not one.converged
    close(gm.pairwise(gm.kl, items, best.centers).min(1).sum(), best.inertia)
    with pytest.raises(ValueError, match="there are 90"):
        gm.kmeans(key, items, 91)


def test_kmeans_where_the_host_cannot_run_it():
    """So it is on an accelerator. Here a transformation is in force instead."""
    key, items = jax.random.key(0), wishart(0, 30, K)

    def inertia(scale):
        return scale * gm.kmeans(key, items, 3, metric=gm.wasserstein).inertia

    close(jax.grad(inertia)(1.0), inertia(1.0), 1e-9)
