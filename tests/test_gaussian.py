import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_wine

import jaxgm as gm
from experiments import families
from tests.helpers import S, close, wishart


@pytest.mark.parametrize("k", [1, 3, 17])
def test_factor_and_density_match_scipy(k):
    mean, cov = families.wishart(np.random.default_rng(k), 5, k)
    p = gm.Gaussian(mean, cov)
    assert (p.dim, p.batch_shape, len(p)) == (k, (5,), 5)
    close(p.chol, np.linalg.cholesky(cov), atol=1e-14)
    close(p.cov, cov, atol=1e-14)
    expected = [
        stats.multivariate_normal(m, c).logpdf(mean) for m, c in zip(mean, cov, strict=True)
    ]
    close(p[:, None].log_prob(mean), np.array(expected))


def test_lists_integers_and_dtypes():
    assert gm.Gaussian([0, 1], [[2, 1], [1, 2]]).dtype == np.float64
    assert gm.Gaussian([0, 1], S.astype(np.float32)).dtype == np.float32
    assert gm.Gaussian(np.zeros(2, np.float32), S).dtype == np.float64
    assert (
        gm.Gaussian(jnp.zeros(2, jnp.bfloat16), jnp.eye(2, dtype=jnp.float16)).dtype == np.float32
    )
    assert gm.Gaussian([0, 1], S.astype(np.float32)).log_prob([1, 2]).dtype == np.float32
    close(jax.grad(lambda s: gm.Gaussian([0], [[s]]).log_prob([0]))(2.0), -0.25)
    with pytest.raises(TypeError, match="real numbers"):
        gm.Gaussian([1j, 0], S)
    with pytest.raises(ValueError, match="`cov` is not a rectangular"):
        gm.Gaussian([0, 0], [[1, 0], [1]])


def test_indexing_is_numpys_over_the_batch():
    mean = np.arange(12.0).reshape(2, 3, 2)
    p = gm.Gaussian(mean, S)
    numbering = np.arange(6).reshape(2, 3)
    for index in (
        1,
        (..., 0),
        (slice(None), None),
        ([1, 0], [0, 2]),
        numbering > 2,
        (-1, slice(None, None, -1)),
    ):
        close(p[index].mean, mean.reshape(6, 2)[numbering[index]])
        assert p[index].chol.shape == (*numbering[index].shape, 2, 2)
    assert [item.batch_shape for item in p] == [(3,), (3,)]
    for index in 2, (0, 0, 0), [0, 5]:
        with pytest.raises(IndexError):
            p[index]
    assert np.isnan(jax.jit(lambda i: p[i].mean)(2)).all()
    with pytest.raises(TypeError, match="not a batch"):
        len(p[0, 0])


def test_is_an_immutable_pytree():
    p = wishart(0, 5, 3)
    with pytest.raises(AttributeError, match="immutable"):
        p.mean = p.mean
    close(jax.jit(lambda p: p)(p), p)
    close(pickle.loads(pickle.dumps(p)), p)


@pytest.mark.parametrize(
    ("mean", "cov"),
    [
        (0.0, 1.0),
        ([0.0], [1.0]),
        ([0, 0, 0], S),
        (np.zeros((3, 2)), [S, S]),
        (np.zeros(0), np.zeros((0, 0))),
    ],
)
def test_wrong_shapes_raise_even_when_traced(mean, cov):
    for build in gm.Gaussian, gm.Gaussian.from_cholesky, gm.Tangent, jax.jit(gm.Gaussian):
        with pytest.raises(ValueError, match="shape"):
            build(np.asarray(mean), np.asarray(cov))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([[1, 2], [2, 1]], "not positive definite"),
        ([[1, 1], [1, 1]], "not positive definite"),
        ([[0.1, 0.3], [0.3, 0.9]], "not positive definite"),
        ([[2, 1], [0, 2]], "not symmetric"),
        ([[1e-20, 1e-3], [0, 1e20]], "not symmetric"),
        ([[np.nan, 0], [0, 1]], "NaN"),
    ],
)
def test_a_bad_covariance_is_named_or_isolated(bad, cause):
    cov = np.tile(S, (10, 1, 1))
    cov[7] = bad
    with pytest.raises(ValueError, match=f"`cov` at batch index 7 .*{cause}"):
        gm.Gaussian(np.zeros(2), cov)
    with pytest.raises(ValueError, match="index 7"):
        jax.jit(lambda: gm.Gaussian(np.zeros(2), cov))()
    traced = jax.jit(gm.Gaussian)(np.zeros(2), cov)
    assert np.isnan(traced.mean).any(1).tolist() == [i == 7 for i in range(10)]


def test_rounding_asymmetry_is_accepted():
    rotation = families.rotations(np.random.default_rng(0), 50, 3)
    cov = rotation * np.array([1e-4, 1, 1e4]) @ rotation.mT
    assert (cov != cov.mT).any()
    close(gm.Gaussian(np.zeros(3), cov).cov, cov, atol=1e-11)


def test_from_cholesky():
    chol = np.array([[-2.0, 0], [1, 3]])
    p = gm.Gaussian.from_cholesky([0, 0], chol)
    close(p.chol, np.linalg.cholesky(chol @ chol.T))
    with pytest.raises(ValueError, match="not lower triangular"):
        gm.Gaussian.from_cholesky([0, 0], chol.T)
    with pytest.raises(ValueError, match="not positive definite"):
        gm.Gaussian.from_cholesky([0, 0], [[1, 0], [1, 0]])


def test_sample_has_the_right_moments():
    p = gm.Gaussian([[1, -2], [0, 5]], S)
    draws = np.asarray(p.sample(jax.random.key(0), (40_000,)))
    assert draws.shape == (40_000, 2, 2)
    close(draws.mean(0), p.mean, atol=0.03)
    close(np.cov(draws[:, 1].T), S, atol=0.06)


def test_marginal():
    p = wishart(0, 5, 3)
    close(p.marginal([2, 0]).cov, p.cov[:, [2, 0]][:, :, [2, 0]])
    close(p.marginal(-1).mean, p.mean[:, 2:])
    with pytest.raises(ValueError, match="twice"):
        p.marginal([0, -3])
    with pytest.raises(IndexError):
        p.marginal([3])


def test_from_samples_matches_numpy():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((2, 20, 3)) + 1e6, rng.random(20)
    p = gm.Gaussian.from_samples(x, weights=1e-30 * weights)
    close(p.mean[1], np.average(x[1], 0, weights))
    close(p.cov[1], np.cov((x[1] - 1e6).T, aweights=weights, bias=True))
    plain = np.cov(x[0].T, bias=True)
    targets = [
        ("diagonal", np.diag(plain)),
        ("sphere", [np.trace(plain) / 3] * 3),
        ([1, 2, 3],) * 2,
    ]
    for shrink_to, variances in targets:
        p = gm.Gaussian.from_samples(x[0], shrinkage=0.25, shrink_to=shrink_to)
        close(p.cov, 0.75 * plain + np.diag(variances) / 4)


def test_automatic_shrinkage_is_the_published_formula():
    x = np.random.default_rng(0).standard_normal((20, 3)) * [1, 2, 5]
    s = np.cov(x.T, bias=True)
    squares, square = np.trace(s @ s), np.trace(s) ** 2
    share = ((1 - 2 / 3) * squares + square) / ((21 - 2 / 3) * (squares - square / 3))
    expected = (1 - share) * s + share * np.trace(s) / 3 * np.eye(3)
    close(gm.Gaussian.from_samples(x, shrinkage="auto", shrink_to="sphere").cov, expected)


@pytest.mark.parametrize("shrinkage", ["auto", 0.2])
@pytest.mark.parametrize("given", [False, True])
def test_shrinkage_has_no_units(shrinkage, given):
    x, labels = load_wine(return_X_y=True)

    def distance(units):
        options = {"shrinkage": shrinkage, "shrink_to": (x * units).var(0) if given else "diagonal"}
        return gm.kl(
            *(gm.Gaussian.from_samples(x[labels == i][:59] * units, **options) for i in (0, 1))
        )

    for units in np.r_[1e-3, np.ones(11), 1e-3], np.geomspace(1e-60, 1e60, 13):
        close(distance(units), distance(1), 1e-11)


@pytest.mark.parametrize("fault", ["too few", "constant column", "dependent column"])
def test_degenerate_samples_need_shrinkage(fault):
    x = np.random.default_rng(0).standard_normal((3 if fault == "too few" else 20, 3))
    x[:, 1] = {"constant column": 0.1, "dependent column": x[:, 0] - x[:, 2] / 3}.get(
        fault, x[:, 1]
    )
    with pytest.raises(ValueError, match="shrinkage"):
        gm.Gaussian.from_samples(x)
    for shrinkage in 0.1, "auto":
        options = {"shrinkage": shrinkage}
        if fault == "constant column":
            with pytest.raises(ValueError, match=r"constant column.*`shrink_to`"):
                gm.Gaussian.from_samples(x, **options)
            options["shrink_to"] = "sphere"
        p = gm.Gaussian.from_samples(x, **options)
        assert np.linalg.cond(p.cov) < 100
        close(gm.Gaussian.from_samples(1e-6 * x, **options).chol, 1e-6 * p.chol, atol=1e-20)


def test_bad_samples_raise():
    x = np.random.default_rng(0).standard_normal((20, 3))
    for arguments, message in [
        ({"weights": np.r_[-1, np.ones(19)]}, "non-negative"),
        ({"weights": np.zeros(20)}, "not all zero"),
        ({"weights": np.ones(3)}, "shape"),
        ({"shrinkage": 2}, r"in \[0, 1\]"),
        ({"shrinkage": "lw"}, "auto"),
        ({"shrink_to": "identity"}, "sphere"),
        ({"shrink_to": [1, 2]}, "shape"),
        ({"shrink_to": [1, 0, 2]}, "above 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            gm.Gaussian.from_samples(x, **arguments)
    with pytest.raises(ValueError, match="no spread"):
        gm.Gaussian.from_samples(np.ones((20, 3)), shrinkage=0.5)


def test_gradient_at_a_zero_weight():
    x, weights = np.random.default_rng(0).standard_normal((20, 3)), np.r_[0.0, np.ones(19)]
    gradient = jax.grad(lambda w: gm.Gaussian.from_samples(x, weights=w).mean[0])(weights)
    close(gradient, (x[:, 0] - x[1:, 0].mean()) / 19)


def test_float64_input_that_float32_cannot_hold_is_refused():
    samples = np.random.default_rng(0).standard_normal((50, 2))
    thin = np.array([[1, 1 - 1e-7], [1 - 1e-7, 1]])
    refused = [
        lambda: gm.Gaussian([1e7 + 0.3, 0], S),
        lambda: gm.Gaussian([2**40 + 1, 0], S),
        lambda: gm.Gaussian([0, 0], thin),
        lambda: gm.Gaussian([0, 0], 1e-50 * S),
        lambda: gm.Gaussian([0, 0], 1e50 * S),
        lambda: gm.Gaussian.from_cholesky([0, 0], [[1, 0], [0.1, 1e-9]]),
        lambda: gm.Gaussian.from_samples(samples + 1e9),
    ]
    with jax.enable_x64(False):
        for build in refused:
            with pytest.raises(ValueError, match=r'jax\.config\.update\("jax_enable_x64", True\)'):
                build()
        assert gm.Gaussian([4096.1, 0], S).dtype == np.float32
        assert gm.Gaussian([2**30, 0], 1e-20 * S).dtype == np.float32
        assert gm.Gaussian.from_samples(samples + 100).dtype == np.float32
        with pytest.raises(ValueError, match="not positive definite"):
            gm.Gaussian([0, 0], [[1, 2], [2, 1.0]])


def test_tangents():
    v = gm.Tangent([1, 2], S)
    close((v + v * 3 - v / 2).cov, 3.5 * S)
    close((np.array([1.0, -2.0]) * v).mean, [[1, 2], [-2, -4]])
    with pytest.raises(ValueError, match="not symmetric"):
        gm.Tangent([1, 2], np.tril(S))


def test_importing_has_no_side_effects():
    program = """
import sys, jax
before = dict(jax.config.values)
import jaxgm
from jax._src import xla_bridge
assert all(jax.config.values[name] == value for name, value in before.items())
assert not xla_bridge.backends_are_initialized()
assert not {"scipy.stats", "matplotlib", "PIL", "tqdm"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
