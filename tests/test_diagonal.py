"""Diagonal Gaussians give the numbers that the same Gaussians give with full matrices."""

import pickle
from functools import cache, partial

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import jaxgm as gm
from tests import textbook
from tests.helpers import close, slope, wishart

K, N = 40, 12
SUMS = "kl", "jeffreys", "bhattacharyya", "hellinger", "log_overlap", "wasserstein"
SUMS += "mean_distance", "covariance_distance", "dodson"


def arrays(seed, n=N, k=K):
    """Two sets of means and variances. The pairs need every size of small pair."""
    rng = np.random.default_rng(seed)
    means = rng.standard_normal((2, n, k))
    logs = rng.standard_normal((2, n, k)) * np.geomspace(0.05, 2.5, n)[:, None]
    logs[1, 0], means[1, 1] = logs[0, 0], means[0, 1]  # Equal variances, and equal means.
    logs[1, 2, 3:] = logs[0, 2, 3:] + 1e-7 * rng.standard_normal(k - 3)  # A cluster, and outliers.
    logs[1, 2, :3], means[1, 2, 0] = (-9, -4, 2), means[0, 2, 0] + 1e-12
    return means[0], np.exp(logs[0]), means[1], np.exp(logs[1])


def diagonal(*x):
    return gm.DiagonalGaussian(*x[:2]), gm.DiagonalGaussian(*x[2:])


def matrices(m, v, n, w):
    return m, v[..., None] * np.eye(m.shape[-1]), n, w[..., None] * np.eye(m.shape[-1])


X, SOLVED = arrays(0), arrays(0, k=17)


def test_values_and_views():
    p, _ = diagonal(*X)
    assert (p.batch_shape, p.dim, type(p[1:3])) == ((N,), K, gm.DiagonalGaussian)
    close((p.variances, p.cov, p.to_dense().cov), (X[1], matrices(*X)[1], matrices(*X)[1]))
    close(p.log_prob(X[2]), stats.norm(X[0], X[1] ** 0.5).logpdf(X[2]).sum(1))
    close(p.sample(jax.random.key(0), 2), p.to_dense().sample(jax.random.key(0), 2))
    close(p.marginal([5, 2]).variances, X[1][:, [5, 2]])
    close(pickle.loads(pickle.dumps(p)), p)
    fitted = gm.DiagonalGaussian.from_samples([X[0], X[2][:5]])
    close(fitted.variances, [X[0].var(0), X[2][:5].var(0)])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"`variances` at batch index 1 must be above 0"):
        gm.DiagonalGaussian([0, 0], [[1, 1], [1, 0]])
    with pytest.raises(ValueError, match=r"`variances` must have shape \[\.\.\., 2\]"):
        gm.DiagonalGaussian([0, 0], [1, 1, 1])
    with pytest.raises(ValueError, match="constant column"):
        gm.DiagonalGaussian.from_samples([[0, 1], [0, 2]])
    with pytest.raises(ValueError, match=r"`q` at batch index 0 .* is not diagonal"):
        gm.diagonal_fisher_rao(gm.DiagonalGaussian([0, 0], [1, 1]), wishart(0, 3, 2))
    with pytest.raises(ValueError, match="needs full covariances"):
        gm.barycenter(gm.DiagonalGaussian(np.zeros((100, 4096)), np.ones(4096)))
    with jax.enable_x64(False), pytest.raises(ValueError, match="`mean` needs float64"):
        gm.DiagonalGaussian(np.array([1e9 + 0.5]), np.ones(1))
    traced = jax.jit(gm.DiagonalGaussian)(np.zeros(2), np.array([[1, 1], [1, -1.0]]))
    assert np.isnan(traced.scale).tolist() == [[False, False], [True, True]]


@cache
def closed_forms():
    """The textbook's formulas lose digits on the last pairs, and `arc`'s needs distinct values."""
    with np.errstate(invalid="ignore"):
        return textbook.closed_forms(*matrices(*(a[3:10] for a in X)))


@pytest.mark.parametrize("name", [*SUMS, "calvo_oller", "chord", "arc"])
def test_closed_forms(name):
    close(getattr(gm, name)(*diagonal(*X))[3:10], closed_forms()[name], 1e-7)


@pytest.mark.xdist_group("fisher_rao")
def test_exact_distance_and_its_gradient():
    p, q = diagonal(*SOLVED)
    expected = gm.fisher_rao(p.to_dense(), q.to_dense())
    close(gm.fisher_rao(p, q), expected, 1e-10)
    assert (gm.fisher_rao(p, p) == 0).all()

    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(gm.fisher_rao, 1)))(p, q)
    close(value, expected, 1e-10)
    # The gradient is the unit velocity away from p. Both are compared in q's deviations.
    v = gm.log(q, p) / -expected
    whitened = np.c_[gradient.mean * q.scale, gradient.scale * q.scale]
    close(whitened, np.c_[v.mean / q.scale, np.linalg.diagonal(v.cov) / q.variances], 0, 1e-7)


@pytest.mark.parametrize("f", [gm.calvo_oller, gm.dodson, gm.diagonal_fisher_rao])
def test_two_orders_of_derivatives(f):
    x, u = (np.stack(arrays(seed, k=17))[:, 3:5] for seed in (1, 2))

    def value(x):
        return f(*diagonal(*x), squared=True).sum()

    run = jax.jit(lambda x: jax.jvp(jax.value_and_grad(value), (x,), (u,)))
    (_, gradient), (_, hessian) = run(x)
    close(gradient, jax.jit(jax.grad(value))(x), 1e-7, 1e-7)
    close((gradient * u).sum(), slope(value, x, u), 1e-7)
    close(hessian, slope(lambda x: run(x)[0][1], x, u), 1e-6, 1e-6)


def test_bounds_and_mixed_arguments():
    x = tuple(a[:, :2] for a in X)
    p, q = diagonal(*x)
    close(gm.bounds(p, q), gm.bounds(p.to_dense(), q.to_dense()), 1e-9)
    close(gm.kl(p, q.to_dense()), gm.kl(p, q))
    close(gm.mean_norm(p), np.linalg.norm(x[0] / x[1] ** 0.5, axis=1))


@pytest.mark.xdist_group("fisher_rao")
def test_the_distance_that_stays_diagonal():
    m, v, n, w = SOLVED
    cosh = 1 + ((m - n) ** 2 / 2 + (v**0.5 - w**0.5) ** 2) / (2 * (v * w) ** 0.5)
    p, q = diagonal(*SOLVED)
    d, exact = gm.diagonal_fisher_rao(p, q), gm.fisher_rao(p, q)
    close(d, np.sqrt(2 * (np.arccosh(cosh) ** 2).sum(1)))
    close(gm.diagonal_fisher_rao(p.to_dense(), q), d)
    assert (d >= exact * (1 - 1e-10)).all()
    close(d[1], exact[1], 1e-10)
    close(gm.diagonal_fisher_rao(*diagonal([0], [1], [1e-9], [1])), 1e-9)


def test_no_square_array_at_4096():
    p = gm.DiagonalGaussian(np.zeros((3, 4096)), np.ones(4096))
    for f in gm.fisher_rao, gm.calvo_oller, gm.wasserstein:
        text = str(jax.make_jaxpr(jax.grad(lambda p, q, f=f: f(p, q).sum()))(p, p))
        assert "4096,4096" not in text


@pytest.mark.xdist_group("fisher_rao")
def test_tables_and_search():
    p, q = diagonal(*SOLVED)
    table = np.asarray(gm.pairwise(gm.fisher_rao, p, list(q)))
    close(np.diag(table), gm.fisher_rao(p, q), 1e-10)
    distances, indices = gm.nearest(gm.fisher_rao, p, q, 3)
    assert (indices == np.argsort(table)[:, :3]).all()
    close(distances, np.sort(table)[:, :3], 1e-10)
    close(gm.pairwise(gm.kl, p, q.to_dense()), gm.pairwise(lambda p, q: gm.kl(p, q), p, q), 1e-10)


def test_barycentres_and_clusters():
    mean, variances = X[0][:, :2] + 30 * (np.arange(N) % 2)[:, None], X[1][:, :2]
    p, weights = gm.DiagonalGaussian(mean, variances), np.arange(N) % 2
    centre = gm.barycenter(p, weights, metric=gm.wasserstein)
    close((centre.mean, centre.scale), (mean[1::2].mean(0), (variances[1::2] ** 0.5).mean(0)), 1e-9)
    close(gm.barycenter(p, metric=gm.kl).cov, np.cov(mean.T, bias=True) + p.cov.mean(0), 1e-10)

    centre = gm.barycenter(p, weights, metric=gm.diagonal_fisher_rao)
    gradient = jax.grad(lambda c: weights @ gm.diagonal_fisher_rao(c, p, squared=True))(centre)
    assert abs(np.array(jax.tree.leaves(gradient))).max() < 1e-7
    found = gm.kmeans(jax.random.key(0), p, 2, metric=gm.diagonal_fisher_rao)
    assert (found.labels == found.labels[1]).tolist() == (weights == 1).tolist()
    close(found.centers[found.labels[1]], centre, 1e-7)


def test_riemannian_steps_stay_diagonal():
    p, q = diagonal(*(a[4, :2] for a in X))
    optimizer = gm.riemannian(optax.sgd(0.5))
    gradient = jax.grad(partial(gm.diagonal_fisher_rao, squared=True))(p, q)
    close(optax.apply_updates(p, optimizer.update(gradient, optimizer.init(p), p)[0]), q, 1e-9)


def test_as_components_and_conditioned():
    p, _ = diagonal(*(a[:, :2] for a in X))
    close(gm.Mixture(np.ones(N), p), gm.Mixture(np.ones(N), p.to_dense()))
    close(p.condition([0], [3]).cov, X[1][:, 1:2, None])
