import jax
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import jaxgm as gm
from experiments import families
from jaxgm._linalg.methods import on_cpu
from tests.helpers import close, mixture

pytestmark = [
    pytest.mark.xdist_group("em"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
KEY = jax.random.key(0)
CENTRES = np.array([[0.0, 0], [9, 0], [0, 12]])
X, LABELS = families.clusters(np.random.default_rng(0), CENTRES, [1500, 700, 300])
kinds = pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical"])


def peer(x, means, covariance, steps):
    (k, dim), kind = means.shape, covariance.replace("diagonal", "diag")
    unit = {"full": np.eye(dim), "diag": np.ones(dim), "spherical": 1.0}[kind]
    start = {"weights_init": np.ones(k) / k, "means_init": means, "precisions_init": [unit] * k}
    return GaussianMixture(
        k, covariance_type=kind, max_iter=steps, tol=0, reg_covar=0, **start
    ).fit(x)


@kinds
@pytest.mark.parametrize("dim", [2, 24])
def test_steps_are_scikit_learns(covariance, dim):
    rng = np.random.default_rng(dim)
    x = (
        families.clusters(rng, rng.standard_normal((3, dim)), 900)[0]
        @ families.factors(rng, 1, dim, 9)[0]
    )
    init, expected = mixture(np.ones(3), x[:3], np.eye(dim)), peer(x, x[:3], covariance, 5)
    fit = gm.fit.em(
        KEY, x, 3, covariance=covariance, init=init, max_steps=5, tol=0, regularization=1e-14
    )
    assert (fit.steps, fit.converged, len(fit.history.log_likelihood)) == (5, False, 6)
    assert (np.diff(fit.history.log_likelihood) > 0).all()
    close(
        (fit.weights, fit.means, fit.covariances),
        (expected.weights_, expected.means_, expected.covariances_),
        1e-9,
        1e-11,
    )
    close(fit.log_likelihood, expected.score(x))
    close(fit.log_prob(x), expected.score_samples(x), 1e-10)
    close(fit.mixture.log_prob(x), expected.score_samples(x), 1e-10)
    assert (fit.predict(x) == expected.predict(x)).all()
    close(fit.predict_proba(x), expected.predict_proba(x), atol=1e-9)
    close(fit.bic, expected.bic(x))


@kinds
def test_units_and_offset_in_float32(covariance):
    x = (X + 1e4).astype("f") - np.float32(1e4)
    with jax.enable_x64(False):
        base = gm.fit.em(KEY, x, 3, covariance=covariance)
        assert base.converged
        assert base.means.dtype == np.float32
        assert adjusted_rand_score(base.predict(x), LABELS) > 0.999
        for scale, shift in np.float32([(1e-6, 0), (1e6, 0), (1, 1e4)]):
            fit = gm.fit.em(KEY, scale * x + shift, 3, covariance=covariance)
            assert (fit.predict(scale * x + shift) == base.predict(x)).all()
            close((fit.means - shift) / scale, base.means, atol=1e-3 if shift else 1e-5)
            close(fit.covariances / scale**2, base.covariances, 1e-4, 1e-4)


@kinds
def test_clusters_far_apart_keep_their_own_spread_in_float32(covariance):
    x = (X + 1e4 * CENTRES[LABELS]).astype("f")
    with jax.enable_x64(False):
        fit = gm.fit.em(KEY, x, 3, covariance=covariance)
        labels, found = np.asarray(fit.predict(x)), np.asarray(fit.mixture.components.cov)
    for k in range(3):
        close(np.trace(found[k]), x[labels == k].astype(float).var(0).sum(), 1e-2)
    assert adjusted_rand_score(labels, LABELS) == 1


@pytest.mark.parametrize("dtype", "fd")
def test_columns_that_are_constant_or_collinear(dtype):
    for extra in np.full(len(X), 7.0), X @ [1, 2]:
        x = np.c_[X, extra].astype(dtype)
        fit = gm.fit.em(KEY, x, 3)
        assert fit.converged
        assert adjusted_rand_score(fit.predict(x), LABELS) > 0.999


@kinds
def test_duplicates_leave_two_live_components(covariance):
    fit = gm.fit.em(KEY, [[5, 0]] * 50 + [[6, 0]] * 50, 3, covariance=covariance)
    assert fit.n_components == 2
    close(np.sort(fit.means[:, 0]), [5, 6])
    assert np.isfinite(fit.log_likelihood)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_start_finds_clusters_among_noise_in_any_units(covariance):
    rng = np.random.default_rng(1)
    x, labels = families.clusters(rng, 10.0 * np.indices((3, 1)).reshape(2, -1).T, 900)
    x = np.c_[x, rng.standard_normal((len(x), 22))]
    base = gm.fit.em(KEY, x, 3, covariance=covariance)
    assert adjusted_rand_score(base.predict(x), labels) == 1
    units = 10 ** rng.uniform(-6, 6, 24)
    fit = gm.fit.em(KEY, x * units, 3, covariance=covariance)
    close(np.asarray(fit.means) / units, base.means, 1e-8, 1e-8)
    close(fit.log_likelihood + np.log(units).sum(), base.log_likelihood, 1e-9)


def test_weights_are_repeats():
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    x, settings = (
        X.copy(),
        {"init": mixture([1, 1, 1], CENTRES, np.eye(2)), "regularization": 1e-14},
    )
    x[counts == 0] = 1e9
    weighted = gm.fit.em(KEY, x, 3, weights=1e-30 * counts, **settings)
    repeated = gm.fit.em(KEY, np.repeat(X, counts, 0), 3, **settings)
    close(weighted.mixture, repeated.mixture, 1e-9, 1e-12)
    close(weighted.log_likelihood, repeated.log_likelihood)
    close(gm.fit.em(KEY, x, 3, weights=counts).log_likelihood, repeated.log_likelihood, 1e-5)


def test_everything_comes_from_the_best_restart():
    x, seen = np.random.default_rng(0).random((2500, 2)) ** 2, []
    fit = gm.fit.em(jax.random.key(1), x, 3, restarts=6, max_steps=3, progress=seen.append)
    scores = [np.mean(f.log_prob(x)) for f in seen if f.steps == 3]
    assert len(scores) == 6
    assert scores[-1] < max(scores) > scores[0]
    close(fit.log_likelihood, max(scores))
    close(np.mean(fit.mixture.log_prob(x)), max(scores))


def test_a_memory_mapped_array(tmp_path):
    x = np.tile(X, (16, 1))
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    close(gm.fit.em(KEY, mapped, 3).mixture, gm.fit.em(KEY, x, 3).mixture, 0)


def test_the_pure_functions_under_jit_and_vmap():
    @jax.jit
    @jax.vmap
    def run(x):
        return jax.lax.scan(
            lambda state, _: gm.fit.step(state, x), gm.fit.init(KEY, x, 3), length=8
        )

    spoilt = X.copy()
    spoilt[5] = np.nan
    states, scores = run(np.stack([X, 2 * X, spoilt]))
    fit = gm.fit.em(KEY, X, 3, tol=1e-9)
    close(scores[:2, -1], fit.log_likelihood - np.log([1, 4]), 1e-7)
    assert np.isnan(states.centres[2]).all()
    close(jax.jit(fit.log_prob)(X), fit.log_prob(X))
    closed_over = jax.device_put(X)
    close(jax.jit(lambda: fit.log_prob(closed_over))(), fit.log_prob(X))


@pytest.mark.skipif(not on_cpu(), reason="It counts on a CPU's sizes.")
def test_memory_does_not_grow_as_points_times_components():
    x = jax.ShapeDtypeStruct((10**6, 4), float)
    state = jax.eval_shape(lambda x: gm.fit.init(KEY, x, 1000), x)
    assert jax.jit(gm.fit.step).lower(state, x).compile().memory_analysis().temp_size_in_bytes < 1e8


def test_bad_input():
    spoilt = X.copy()
    spoilt[7, 1] = np.nan
    for method in gm.fit.egm, gm.fit.agm, lambda key, x: gm.fit.em(key, x, 2):
        for points, message in [
            (spoilt, "row 7 holds NaN"),
            (X[:0], "not be empty"),
            (X[:, 0], r"points\[:, None\]"),
            (np.ones((9, 2)), "no spread"),
        ]:
            with pytest.raises(ValueError, match=message):
                method(KEY, points)
        with pytest.raises(TypeError, match=r"jax\.random key"):
            method(0, X)
        with jax.enable_x64(False), pytest.raises(ValueError, match="needs float64"):
            method(KEY, X + 1e7)
    for settings, message in [
        ({"n_components": len(X) + 1}, "fewer than the 2501 components"),
        ({"n_components": 0}, "whole number"),
        ({"covariance": "tied"}, "`covariance` must be"),
        ({"weights": -np.ones(len(X))}, "non-negative"),
        ({"weights": np.ones(3)}, "one a point"),
        ({"resolution": -1}, "`resolution` must be finite and not negative"),
        ({"resolution": [1, 1, 1]}, r"shape \(2,\)"),
        ({"init": mixture([1], [[0, 0]], np.eye(2))}, "has 1 components, not 3"),
        ({"init": mixture([1], [[0]], [[1]])}, "2 dimensions"),
    ]:
        with pytest.raises(ValueError, match=message):
            gm.fit.em(KEY, X, **{"n_components": 3} | settings)
    with pytest.raises(ValueError, match="row 7 holds NaN"):
        gm.fit.em(KEY, X, 3).predict(spoilt)
