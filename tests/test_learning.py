"""Lists, tangent features, and the estimators that take pyRiemann's place."""

import pickle

import jax
import numpy as np
import pytest
from pyriemann import classification, estimation, tangentspace
from scipy.linalg import sqrtm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import jaxgm as gm
from jaxgm.interop import KNN, MDM, Gaussians, TangentSpace
from tests.helpers import close, compilations, mixtures, slope, wishart

K, N = 3, 60
RNG = np.random.default_rng(0)
LABELS = np.array(["rest", "hand", "foot"])[np.arange(N) % 3]
MIXING = np.eye(K) + 0.15 * RNG.standard_normal((3, K, K))
EPOCHS = 1e-5 * MIXING[np.arange(N) % 3] @ RNG.standard_normal((N, K, 30))  # In volts.
COVARIANCES = estimation.Covariances().transform(EPOCHS)


def test_stack():
    p = wishart(0, 3, K)
    close(gm.stack(list(p)), p)
    close(jax.jit(gm.stack)([p, p])[1], p)
    diagonal = gm.DiagonalGaussian(np.zeros(K), np.ones(K))
    assert type(gm.stack([diagonal] * 2)) is gm.DiagonalGaussian
    close(gm.stack([diagonal, p[0]]).cov, [np.eye(K), p.cov[0]])
    close(gm.stack([gm.Tangent(p.mean, p.cov)] * 2).cov[1], p.cov)
    a, b = mixtures(0, 1, 2, K)[0], mixtures(1, 1, 4, K)[0]
    close(gm.stack([a, b]).log_prob(p.mean[0]), [a.log_prob(p.mean[0]), b.log_prob(p.mean[0])])
    close(gm.pairwise(gm.kl, list(p), tuple(p)), gm.pairwise(gm.kl, p))
    for items, error, words in (
        ([], ValueError, "empty"),
        ([p[0], a], TypeError, r"`items\[1\]` must be a gm\.Gaussian"),
        ([p[0], wishart(0, 1, 2)[0]], ValueError, "Item 1 has dimension 2"),
    ):
        with pytest.raises(error, match=words):
            gm.stack(items)


def test_samples_of_differing_lengths():
    sets = [epoch.T[: 10 + i] for i, epoch in enumerate(EPOCHS[:4])]
    weights = [RNG.random(len(x)) for x in sets]
    found = gm.Gaussian.from_samples(sets, weights=weights)
    for p, x, w in zip(found, sets, weights, strict=True):
        close((p.mean, p.cov), (w @ x / w.sum(), np.cov(x.T, aweights=w, bias=True)), 1e-10)
    close(jax.jit(gm.Gaussian.from_samples)(sets), gm.Gaussian.from_samples(sets), 1e-10)
    close(gm.Gaussian.from_samples(np.array(sets, object), weights=weights), found)
    with pytest.raises(ValueError, match="`x` at batch index 1 gives a singular"):
        gm.Gaussian.from_samples([sets[0], sets[1][:K]])
    with pytest.raises(ValueError, match=r"`x\[1\]` must have shape"):
        gm.Gaussian.from_samples([sets[0], sets[1][:, :2]])


def test_coordinates_and_whitening():
    p, q = wishart(0, 5, K), wishart(1, 5, K)
    u, v = gm.Tangent(q.mean, q.cov), gm.Tangent(p.mean, q.cov - p.cov)
    c = gm.coordinates(p, v)
    close((gm.coordinates(p, u) * c).sum(1), gm.inner(p, u, v), 1e-10)
    close(gm.from_coordinates(p, c), v, 1e-10)
    root = np.linalg.inv(sqrtm(np.asarray(p.cov[0])))
    white = gm.whiten(p[0], q)
    close((white.mean, white.cov), ((q.mean - p.mean[:1]) @ root, root @ q.cov @ root), 1e-9)
    diagonal = gm.whiten(gm.DiagonalGaussian([1], [4]), gm.DiagonalGaussian([5], [1]))
    close(diagonal, gm.DiagonalGaussian([2], [0.25]))

    def features(t):  # Through a covariance whose axes have no derivative.
        return gm.coordinates(gm.Gaussian(p.mean[0], np.eye(K) + t * q.cov[0]), v[0])

    close(jax.jacfwd(features)(0.0), slope(features, 0.0, 1.0), 1e-7, 1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(MDM, classification.MDM), (KNN, classification.KNearestNeighbor)],
)
def test_classifiers_agree_with_pyriemann(ours, theirs):
    with jax.enable_x64(False):
        a, b = (
            kind(metric="riemann").fit(COVARIANCES[:40], LABELS[:40]) for kind in (ours, theirs)
        )
        a = pickle.loads(pickle.dumps(a))
        assert a.predict(COVARIANCES).tolist() == b.predict(COVARIANCES).tolist()
        close(a.predict_proba(COVARIANCES), b.predict_proba(COVARIANCES), 0, 1e-4)


def test_a_small_prediction_is_exact_and_compiles_nothing_more():
    items = wishart(0, N, K)
    fitted = MDM().fit(items, LABELS)
    tried = gm.stack([*items[:7], fitted.centroids_[0]])
    with compilations() as seen:
        found = fitted.transform(tried)
    assert seen == []
    close(found, gm.pairwise(gm.fisher_rao, tried, fitted.centroids_), 1e-10)


@pytest.mark.parametrize("tsupdate", [False, True])
def test_features_agree_with_pyriemann(tsupdate):
    ours, theirs = (
        kind(tsupdate=tsupdate).fit(COVARIANCES[:40])
        for kind in (TangentSpace, tangentspace.TangentSpace)
    )
    features = ours.transform(COVARIANCES)
    close(features[:, :K], 0, 0, 1e-12)
    close(2**0.5 * features[:, K:], theirs.transform(COVARIANCES), 0, 1e-7)
    if not tsupdate:
        close(ours.inverse_transform(features).cov, COVARIANCES, 1e-8)


@pytest.mark.parametrize("estimator", ["scm", "oas", "lwf"])
def test_estimates_agree_with_pyriemann(estimator):
    found = Gaussians(estimator).transform(EPOCHS)
    close(found.cov, estimation.Covariances(estimator).transform(EPOCHS), 1e-9, 1e-22)
    close(found.mean, EPOCHS.mean(2), 1e-9)


def test_pipelines_use_the_means_in_float64_by_default():
    """The offset would round every difference away in float32."""
    x = EPOCHS + 1e4 + 4e-5 * (np.arange(N) % 3)[:, None, None]
    with jax.enable_x64(False):
        grid = {"mdm__metric": ["fisher_rao", gm.kl]}
        search = GridSearchCV(make_pipeline(Gaussians(), MDM()), grid, cv=2, error_score="raise")
        assert clone(search).fit(x, LABELS).cv_results_["mean_test_score"].tolist() == [1, 1]
        assert cross_val_score(KNN(), Gaussians().transform(x), LABELS, cv=2).tolist() == [1, 1]
        assert not jax.config.jax_enable_x64


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"put gm\.interop\.Gaussians\(\) first"):
        MDM().fit(EPOCHS, LABELS)
    with pytest.raises(ValueError, match='`metric` must be "arc"'):
        KNN(metric="logeuclid").fit(COVARIANCES, LABELS)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        KNN().fit(COVARIANCES, LABELS[1:])
    with pytest.raises(ValueError, match="Pass `shrinkage`"):
        Gaussians().transform(EPOCHS - EPOCHS.mean(1, keepdims=True))
