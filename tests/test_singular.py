"""Gaussians that are flat in some directions."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxgm as gm
from experiments import families
from tests.helpers import close, slope, standard, wishart

K = 6
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((4, K)), 2 * RNG.standard_normal((3, K)) + 1
X[:, 0] = Y[:, 0] = 5  # A constant column too.


def fitted(x):
    return gm.Gaussian.from_samples(x, allow_singular=True)


def from_moments(x):
    mean = x.mean(0)
    cov = (x - mean[None]).T @ (x - mean[None]) / len(x)
    return gm.Gaussian(mean, cov, allow_singular=True)


def squared_wasserstein(x, y):
    """By NumPy's nuclear norm of the samples' own cross products."""
    a, b = ((z - z.mean(0)) / len(z) ** 0.5 for z in (x, y))
    gap = x.mean(0) - y.mean(0)
    return gap @ gap + (a * a).sum() + (b * b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")


def test_errors_name_the_option():
    for build in (
        lambda: gm.Gaussian([0, 0], np.ones((2, 2))),
        lambda: gm.Gaussian.from_cholesky([0, 0], [[1, 0], [1, 0]]),
        lambda: gm.Gaussian.from_samples(X),
        lambda: gm.Gaussian.from_samples(X[:, 1:]),
    ):
        with pytest.raises(ValueError, match="allow_singular=True"):
            build()
    with pytest.raises(ValueError, match="negative eigenvalue"):
        gm.Gaussian([0, 0], [[1, 1.001], [1.001, 1]], allow_singular=True)
    with pytest.raises(ValueError, match="is singular"):
        gm.barycenter([fitted(X), fitted(Y)])


@pytest.mark.parametrize("build", [fitted, from_moments])
def test_wasserstein_and_its_derivatives(build):
    def f(x):
        return gm.wasserstein(build(x), build(Y), squared=True)

    u = np.random.default_rng(1).standard_normal(X.shape)
    run = jax.jit(lambda x: jax.jvp(jax.value_and_grad(f), (x,), (u,)))
    for x in X + 0.1 * u[::-1], X:
        (value, gradient), (_, hessian) = run(x)
        close((value, f(x)), (squared_wasserstein(x, Y),) * 2, 1e-10)
        close((gradient * u).sum(), slope(lambda x: squared_wasserstein(x, Y), x, u), 1e-7)
        close(hessian, slope(lambda x: run(x)[0][1], x, u), 1e-6, 1e-7)
    assert gm.wasserstein(build(X), build(X)) == 0
    close(gm.wasserstein(build(X), build(X + 1e-6)), 1e-6 * K**0.5, 1e-6)


def test_more_samples_than_variables_in_mixed_units():
    rng = np.random.default_rng(2)
    mixing = rng.standard_normal((3, K)) * np.geomspace(1e-6, 1e6, K)
    x, y = rng.standard_normal((2, 50, 3)) @ mixing
    p = fitted([x, y[:40]])
    close(p.cov[0], np.cov(x.T, bias=True), 1e-10)
    close(p.chol @ p.chol.mT, p.cov, 1e-10)
    close(gm.pairwise(gm.wasserstein, p)[0, 1] ** 2, squared_wasserstein(x, y[:40]), 1e-9)
    assert np.isfinite(gm.kl(p[0], p[1]))
    close(gm.kl(fitted(x[:4]), p[0]), gm.kl(from_moments(x[:4]), p[0]), 1e-9)


def test_samples_and_density_keep_to_the_support():
    p = fitted(X)
    draws = np.asarray(p.sample(jax.random.key(0), 20_000))
    close(np.cov(draws.T), np.cov(X.T, bias=True), 0, 0.05)
    assert np.linalg.matrix_rank(draws - X[0]) == 3
    scipy = stats.multivariate_normal(X.mean(0), np.cov(X.T, bias=True), allow_singular=True)
    points = np.r_[draws[:3], Y[:1]]
    close(p.log_prob(points), scipy.logpdf(points), 1e-9)
    assert p.log_prob(points)[-1] == -np.inf
    close(gm.interop.from_scipy(gm.interop.to_scipy(p)).log_prob(points), p.log_prob(points), 1e-9)
    close(p.marginal([3, 0]).cov, p.cov[np.ix_([3, 0], [3, 0])])


@pytest.mark.parametrize("f", [gm.fisher_rao, gm.kl, gm.hellinger, gm.covariance_distance])
def test_finite_only_on_a_shared_support(f):
    """Pairs in a plane, then with one moved off it, and then with one tilted."""
    small, frame = wishart(0, 2, 2), families.rotations(np.random.default_rng(3), 1, K)[0]

    def placed(p, axes, lift=0):
        cov = frame[:, axes] @ p.cov @ frame[:, axes].T
        return gm.Gaussian(frame[:, :2] @ p.mean + lift * frame[:, 2], cov, allow_singular=True)

    others = [placed(small[1], [0, 1]), placed(small[1], [0, 1], 1e-3), placed(small[1], [0, 2])]
    within, limit = f(small[:1], small[1:])[0], 1 if f is gm.hellinger else np.inf
    moved = within if f is gm.covariance_distance else limit
    close(f(placed(small[0], [0, 1]), gm.stack(others)), [within, moved, limit], 1e-9)
    assert f(gm.stack(others), standard(K)).tolist() == [limit] * 3


def test_distances_with_rules_of_their_own():
    across = gm.Gaussian([0, 0], [[4, 0], [0, 0]], allow_singular=True)
    others = gm.Gaussian([[2, 0], [2, 1]], [[[1, 0], [0, 1]]], allow_singular=True)
    close(gm.mean_distance(across, others), [1.5, np.inf])
    close(
        gm.log_overlap(across, others),
        stats.multivariate_normal([0, 0], [5, 1]).logpdf(others.mean),
    )
    flat = gm.Gaussian(others.mean, across.cov, allow_singular=True)
    assert gm.log_overlap(across, flat).tolist() == [np.inf, -np.inf]
    close(others.to_dense(), gm.Gaussian(others.mean, np.eye(2)), 1e-12, 1e-15)


def test_float32_from_float64_input():
    with jax.enable_x64(False):
        d = gm.wasserstein(from_moments(X), fitted(Y), squared=True)
    assert d.dtype == np.float32
    close(d, squared_wasserstein(X, Y), 1e-5)
