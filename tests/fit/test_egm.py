import jax
import numpy as np
import pytest
from scipy import spatial, special
from sklearn.metrics import adjusted_rand_score

import jaxgm as gm
from experiments import families
from jaxgm.fit import _neighbors
from tests.helpers import close, mixture, repeated

pytestmark = pytest.mark.xdist_group("egm")
KEY = jax.random.key(0)


def blobs(seed, count, dim, size, layout="packed"):
    rng = np.random.default_rng(seed)
    return families.clusters(rng, families.separated_centres(rng, count, dim, layout), size)


X, LABELS = blobs(0, 9, 2, 80)


def log_normal(points, means, variances):
    squares = spatial.distance.cdist(points, means, "sqeuclidean")
    return -squares / (2 * variances) - means.shape[1] / 2 * np.log(2 * np.pi * variances)


def fixed_variances(x, fit):
    """What one more step of plain EM would give."""
    w, means, variances = map(np.asarray, (fit.weights, fit.means, fit.covariances))
    gamma = special.softmax(np.log(w) + log_normal(x, means, variances), 1)
    squares = spatial.distance.cdist(x, means, "sqeuclidean")
    return (gamma * squares).sum(0) / gamma.sum(0) / x.shape[1]


def published_step(x, w, means, variances, tau, expansion):
    """One iteration of the paper, with nothing done for speed."""
    dim = x.shape[1]
    gamma = special.softmax(np.log(w) + log_normal(x, means, variances), 1)
    counts, inner = gamma.sum(0), gamma.argmax(1)[:, None] == np.arange(len(w))
    w, means = counts / len(x), gamma.T @ x / counts[:, None]
    squares = spatial.distance.cdist(x, means, "sqeuclidean")
    s_in, s_out = (
        (g * squares).sum(0) / np.maximum(g.sum(0), 1e-300) for g in (gamma * inner, gamma * ~inner)
    )
    share = (1 - expansion) * (gamma * inner).sum(0) / counts
    variances = (share * s_in + (1 - share) * s_out) / dim
    overlap = np.outer(w, w) * np.exp(log_normal(means, means, variances + variances[:, None]))
    kept = []
    for i in np.argsort(-w):
        if overlap[i, i] / (overlap[i, i] + overlap[i, kept].sum()) >= tau:
            kept.append(i)
    kept.sort()
    return w[kept] / w[kept].sum(), means[kept], variances[kept]


@pytest.mark.parametrize("dim", [2, 16])
def test_the_published_iteration(dim):
    x, seen = blobs(1, 5, dim, 60)[0], []
    expected = np.ones(40) / 40, x[:40], np.ones(40)
    init = mixture(*expected[:2], np.eye(dim))
    gm.fit.egm(KEY, x, init=init, tau=0.6, expansion=0.25, published=True, progress=seen.append)
    for fit in seen[1:4]:
        expected = published_step(x, *expected, 0.6, 0.25)
        close((fit.weights, fit.means, fit.covariances), expected, 1e-5, 1e-5)
    assert len(expected[0]) < 40, "Nothing was purged."


@pytest.mark.parametrize("dim", [2, 16, 64])
def test_the_true_count(dim):
    for seed, (count, size, layout) in enumerate(
        [
            (1, 30, "loose"),
            (1, 3000, "loose"),
            (2, 40, "lattice"),
            (17, 100, "packed"),
            (50, 60, "lattice"),
        ]
    ):
        x, labels = blobs(seed, count, dim, size, layout)
        fit = gm.fit.egm(KEY, x)
        assert (fit.n_components, fit.converged) == (count, True)
        found = np.asarray(fit.predict(x))
        assert adjusted_rand_score(found, labels) > 0.99
        # The last phase is a density fit: no variance is left expanded.
        fit = gm.fit.egm(KEY, x, tol=1e-8)
        close(fit.covariances, fixed_variances(x, fit), 0.01)


@pytest.mark.parametrize("method", [gm.fit.egm, gm.fit.agm])
@pytest.mark.parametrize(("size", "gap"), [(20, 20), (15, 8)])
def test_a_crowd_gets_more_starts(method, size, gap):
    grid = gap * np.indices((20, 15)).reshape(2, -1).T
    x, labels = families.clusters(np.random.default_rng(0), grid, size)
    fit = method(KEY, x)
    assert abs(fit.n_components - 300) <= 3
    assert adjusted_rand_score(fit.predict(x), labels) > 0.98


def test_clusters_of_very_different_widths():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(m, s, (200, 2)) for m, s in [(0, 1), (8, 1), (2000, 100)]])
    assert gm.fit.egm(KEY, x).n_components == 3


def test_too_few_starts_are_split():
    x = blobs(0, 6, 16, 100)[0]
    assert gm.fit.egm(KEY, x, init=mixture([1], x[:1], np.eye(16))).n_components == 6


@pytest.mark.parametrize("method", [gm.fit.egm, gm.fit.agm])
def test_units_offset_and_duplicates_in_float32(method):
    x = (X + 1e4).astype("f") - np.float32(1e4)
    with jax.enable_x64(False):
        base = method(KEY, x)
        assert base.n_components == 9
        for scale, shift in np.float32([(1e-6, 0), (1e6, 0), (1, 1e4)]):
            fit = method(KEY, scale * x + shift)
            assert (fit.predict(scale * x + shift) == base.predict(x)).all()
            close(fit.covariances / scale**2, base.covariances, 1e-4)
        close(np.sort(method(KEY, [[5, 0]] * 50 + [[6, 0]] * 50).means[:, 0]), [5, 6], 1e-6)


def test_agm_tells_far_off_clusters_apart_in_float32():
    x = np.concatenate([blobs(0, 30, 2, 40)[0] + shift for shift in (0, 1e5)]).astype("f")
    with jax.enable_x64(False):
        assert gm.fit.agm(KEY, x).n_components == 60


def test_agm_with_enough_neighbours_is_egm():
    repeated(gm.fit.agm(KEY, X, neighbors=len(X)).mixture, gm.fit.egm(KEY, X).mixture)


def test_the_sparse_step_is_the_dense_one_when_the_rest_weigh_nothing():
    init = mixture(np.ones(40), X[:40], np.eye(2))
    settings = {"init": init, "published": True, "max_steps": 2, "expansion": 0}
    sparse = gm.fit.agm(KEY, X, neighbors=20, **settings)
    close(sparse.mixture, gm.fit.egm(KEY, X, **settings).mixture, 1e-6)


def by_tree(means, m):
    return lambda queries: spatial.KDTree(means).query(queries, range(1, m + 1))[1]


@pytest.mark.parametrize("search", ["exact", "faiss", by_tree])
def test_agm_finds_many_clusters(search):
    x, labels = blobs(0, 200, 16, 50, "loose")
    fit = gm.fit.agm(KEY, x, search=search)
    assert fit.n_components == 200
    assert adjusted_rand_score(fit.predict(x), labels) > 0.999


@pytest.mark.parametrize("method", [gm.fit.egm, gm.fit.agm])
def test_a_vocabulary_of_a_given_size(method):
    x = np.random.default_rng(0).standard_normal((3000, 16))
    fit = method(KEY, x, size=60)
    assert 57 <= fit.n_components <= 60
    assert np.median(fit.weights) > 0.7 / 60
    with pytest.raises(ValueError, match="fewer than the `size`"):
        method(KEY, x[:50], size=60)


def test_the_blocked_search_is_exact():
    means, queries = np.split(np.random.default_rng(0).standard_normal((5500, 5)), [3000])
    found = _neighbors.exact(means, 8)(queries)
    assert (found == by_tree(means, 8)(queries)).all()


def test_bad_settings():
    for settings, message in [
        ({"tau": 1}, "`tau`"),
        ({"neighbors": 1}, "`neighbors`"),
        ({"search": "ball"}, "`search`"),
    ]:
        with pytest.raises(ValueError, match=message):
            gm.fit.agm(KEY, X, **settings)
