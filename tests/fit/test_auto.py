import jax
import numpy as np
import pytest
from scipy import stats
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import jaxgm as gm
from experiments import families
from jaxgm.fit._auto import api
from jaxgm.fit._auto.evidence import Clusters, Prior, Whole
from tests.helpers import close

pytestmark = pytest.mark.xdist_group("em")
KEY = jax.random.key(0)
X, LABELS = families.clusters(np.random.default_rng(0), np.array([[0, 0], [9, 0], [0, 12]]), 200)


def labels_of(fit, x):
    """By SciPy, which compiles nothing."""
    scale = x.std(0)
    covariances = np.asarray(fit.covariances)
    if covariances.ndim == 2:
        covariances = covariances[..., None] * np.eye(len(scale))
    parts = zip(
        np.asarray(fit.weights),
        np.asarray(fit.means) / scale,
        covariances / np.outer(scale, scale),
        strict=True,
    )
    return np.argmax(
        [np.log(w) + stats.multivariate_normal(m, c).logpdf(x / scale) for w, m, c in parts], 0
    )


@pytest.mark.parametrize("dim", [1, 2, 5, 16, 32])
def test_the_true_count(dim):
    rng = np.random.default_rng(dim)
    for rounded, count in enumerate([1, 1, 2, 3, 7, 20 if dim < 16 else 5]):
        x, labels = families.table(rng, count, dim, rounded % 2)
        fit = gm.fit.auto(KEY, x)
        assert (fit.n_components, fit.converged) == (count, True)
        assert adjusted_rand_score(labels_of(fit, x), labels) > 0.95


def test_the_kind_and_the_margin():
    fit = gm.fit.auto(KEY, np.c_[X, np.random.default_rng(1).standard_normal((600, 3))])
    assert fit.choices[0][:2] == (3, "diagonal") == (fit.n_components, fit.state.covariance)
    assert np.all(np.diff([choice.log_evidence for choice in fit.choices]) < 0)
    assert gm.fit.auto(KEY, X @ [[3, 2], [0, 1]]).choices[0][:2] == (3, "full")
    assert gm.fit.auto(KEY, X, covariance="full").choices[0][:2] == (3, "full")
    assert gm.fit.auto(KEY, X, max_components=2).n_components == 2


def test_the_evidence_of_a_scatter_is_an_average_over_the_prior():
    rng = np.random.default_rng(0)
    x, shape = rng.standard_normal((1, 2, 5)), np.array([[1.0, 0.3], [0.3, 2]])
    prior, centred = Prior(Whole.of(x, np.zeros((1, 2))), 9, shape[None]), x - x.mean(-1)[..., None]
    scatters = np.array([1, 2])[:, None, None, None] * (centred @ centred.mT)
    scores = prior.scores(Clusters(np.array([5.0, 5]), np.zeros((2, 1, 2)), scatters))
    precisions = stats.wishart(9, np.linalg.inv(9 * shape)).rvs(10**5, rng)
    traces = np.einsum("nij,kij->kn", precisions, scatters[:, 0])
    likelihoods = (np.linalg.det(precisions) ** 2 * np.exp(-traces / 2)).mean(1)
    close(np.diff(scores), np.diff(np.log(likelihoods)), atol=0.02)


@pytest.mark.parametrize(("name", "counts"), [("iris", (2, 3)), ("wine", (2, 3, 4))])
def test_real_tables_in_any_units(name, counts):
    x, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    base = gm.fit.auto(KEY, x)
    assert base.n_components in counts
    assert adjusted_rand_score(labels_of(base, x), labels) > 0.7
    rng = np.random.default_rng(0)
    units, origin = 10 ** rng.uniform(-6, 6, x.shape[1]), rng.normal(0, 100, x.shape[1])
    fit = gm.fit.auto(KEY, (x + origin) * units)
    close(np.asarray(fit.means) / units - origin, base.means, 1e-6)
    close(np.asarray(fit.covariances) / np.outer(units, units), base.covariances, 1e-5, 1e-9)
    with jax.enable_x64(False):
        single = gm.fit.auto(KEY, x * units)
        assert (single.n_components, single.means.dtype) == (base.n_components, np.float32)


def test_awkward_tables():
    rng = np.random.default_rng(0)
    grid = families.clusters(rng, 20 * np.indices((10, 12)).reshape(2, -1).T, 20)[0]
    for x, count in [
        (np.r_[X, [[1e9, 1e9]]], 4),
        (np.c_[X, X @ [1, 2]], 3),
        (np.c_[X, rng.standard_normal((600, 40))], 3),
        (X[:, :1] * 0 + rng.standard_normal((600, 3)) * np.repeat([1, 5], 300)[:, None], 2),
        (families.clusters(rng, rng.standard_normal((4, 300)), 30)[0], 4),
        (grid, 120),
        ([[5, 0]] * 50 + [[6, 0]] * 50, 2),
        ([[0.0], [1]], 1),
    ]:
        assert gm.fit.auto(KEY, x).n_components == count


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_sample_is_searched_and_all_the_points_are_fitted(covariance, monkeypatch):
    whole = gm.fit.auto(KEY, X, covariance=covariance)
    close(whole.log_likelihood, np.mean(whole.log_prob(X)))
    monkeypatch.setattr(api, "_sample_rows", lambda dim: 150)
    fit = gm.fit.auto(KEY, X, covariance=covariance)
    assert (fit.n_components, fit.converged, fit.steps > 0) == (3, True, True)
    close(np.sort(fit.means, 0), np.sort(whole.means, 0), atol=1e-4)
    close(fit.log_likelihood, np.mean(fit.log_prob(X)))
    close(fit.log_likelihood, whole.log_likelihood, atol=0.02)


def test_bad_settings():
    for x, settings, message in [
        (X, {"covariance": "spherical"}, "`covariance` must be"),
        (X, {"max_components": 0}, "whole number"),
        (X[:3], {"covariance": "full"}, "two rows for each column"),
    ]:
        with pytest.raises(ValueError, match=message):
            gm.fit.auto(KEY, x, **settings)
