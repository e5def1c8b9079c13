import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import check_estimator

import jaxgm as gm
from experiments import families
from jaxgm import interop
from tests.helpers import S, close, mixtures

X = families.clusters(np.random.default_rng(0), np.array([[0, 0], [9, 0], [0, 9]]), 60)[0]


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_scikit_learn_both_ways(kind):
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    a = interop.from_sklearn(model)
    close(a.log_prob(X), model.score_samples(X))
    back = interop.to_sklearn(a, kind)
    close(
        (back.score_samples(X), back.precisions_, back.bic(X)),
        (model.score_samples(X), model.precisions_, model.bic(X)),
    )
    assert back.sample(5)[0].shape == (5, 2)
    close(back.set_params(warm_start=True).fit(X).means_, model.means_, 1e-4, 1e-6)
    if kind != "full":
        with pytest.raises(ValueError, match=f'not "{kind}"'):
            interop.to_sklearn(mixtures(0, 1, 3, 2)[0], kind)


def test_scipy_both_ways():
    p = interop.from_scipy(stats.multivariate_normal([1, 2], S))
    close(p, gm.Gaussian([1, 2], S))
    close(interop.to_scipy(p).logpdf(X), p.log_prob(X))
    close(interop.from_scipy(stats.norm([1, 2], 3)), gm.Gaussian([[1], [2]], [[9]]))
    with pytest.raises(TypeError, match="SciPy's normals"):
        interop.from_scipy(stats.laplace())


def test_numpyro_both_ways():
    a = mixtures(0, 180, 3, 2)
    for value in a, a.components[:, 0]:
        close(interop.to_numpyro(value).log_prob(X), value.log_prob(X))
        close(interop.from_numpyro(interop.to_numpyro(value)), value)
    with jax.numpy_rank_promotion("allow"):
        normal = dist.Normal(np.array([1.0, 2.0]), 3.0)
        close(interop.from_numpyro(normal), gm.Gaussian([[1], [2]], [[9]]))
        close(interop.from_numpyro(normal.to_event(1)), gm.Gaussian([1, 2], 9 * np.eye(2)))
    with pytest.raises(TypeError, match="must be a normal"):
        interop.from_numpyro(dist.Laplace())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_estimator():
    check_estimator(interop.EGM())
    with jax.enable_x64(False):
        model = interop.EGM(random_state=0).fit(X + 1e9)
    assert model.n_components_ == 3
    twin = interop.to_sklearn(interop.from_sklearn(model))
    close(model.predict_proba(X + 1e9), twin.predict_proba(X + 1e9), atol=1e-6)
    assert (model.labels_ == twin.predict(X + 1e9)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_estimator_that_chooses_its_kind():
    check_estimator(interop.AutoMixture())
    model = interop.AutoMixture(random_state=0).fit(X * [1e-6, 1e6])
    assert model.n_components_ == 3
    twin = interop.to_sklearn(model.fit_)
    assert twin.covariance_type == model.covariance_type_
    close(model.score_samples(X * [1e-6, 1e6]), twin.score_samples(X * [1e-6, 1e6]), 1e-9)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    for module, extra, use in [
        ("sklearn", "sklearn", lambda: interop.EGM),
        ("numpyro", "numpyro", lambda: interop.to_numpyro(None)),
        ("matplotlib", "plot", lambda: gm.plot.ellipses(None)),
        ("faiss", "faiss", lambda: gm.fit.agm(jax.random.key(0), X, search="faiss")),
    ]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
            use()
