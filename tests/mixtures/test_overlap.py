"""Overlap, L2 and KL against quadrature."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxgm as gm
from experiments.mixture_kl import quadrature
from tests.helpers import close, mixture, mixtures

mx = gm.mixtures
N = 8


@pytest.fixture(scope="module", params=[1, 2])
def case(request):
    a, b = mixtures(0, N, 3, request.param), mixtures(1, N, 2, request.param)
    return a, b, jax.tree.map(lambda *x: np.array(x), *map(quadrature, a, b))


def test_overlaps(case):
    a, b, truth = case
    close(mx.log_overlap(a, b), np.log(truth.ab), 1e-9)
    close(mx.l2(a, b), np.sqrt(truth.aa + truth.bb - 2 * truth.ab), 1e-9)
    close(mx.cauchy_schwarz(a, b), -np.log(truth.ab / np.sqrt(truth.aa * truth.bb)), 1e-9)


def test_hellinger_within_its_stated_error(case):
    a, b, truth = case
    value, error = mx.hellinger(a, b, return_error=True)
    assert (abs(value - truth.hellinger) <= error + 1e-9).all()
    assert (error < 0.02 * value).all()


def test_kl_within_each_methods_stated_error(case):
    a, b, truth = case
    estimate = mx.kl(a, b, method="monte_carlo", key=jax.random.key(0), samples=200_000)
    assert (abs(estimate - truth.kl) < 3 * truth.deviation * (2 / 200_000) ** 0.5).all()
    value, error = mx.kl(a, b, return_error=True)
    close(value, truth.kl, 0.01, 0.002)
    assert (abs(value - truth.kl) <= error + 1e-9).all()
    assert (error < 0.05 * value).all()
    variational = mx.kl(a, b, method="variational")
    assert (truth.kl <= variational + stats.entropy(a.weights, axis=1)).all()
    # The medians that docs/mixtures.md gives, with room for a sample of eight.
    assert np.median(abs(variational - truth.kl)) < 0.3
    assert np.median(abs(mx.kl(a, b, method="unscented") - truth.kl)) < 0.1


@pytest.mark.parametrize("method", ["quadrature", "variational", "unscented"])
def test_kl_is_exact_for_components_that_lie_far_apart(method):
    def spread(a):
        offsets = 1e3 * np.arange(3)[None, :, None]
        return mixture(a.weights, a.components.mean + offsets, a.components.cov)

    a, b = spread(mixtures(0, N, 3, 2)), spread(mixtures(1, N, 3, 2))
    chain_rule = a.weights * (np.log(a.weights / b.weights) + gm.kl(a.components, b.components))
    close(mx.kl(a, b, method=method), chain_rule.sum(1), 1e-10)


def test_kl_between_close_or_equal_densities():
    grid = np.linspace(-6, 6, 41)
    whole, cut = (
        mixture([1], [[0]], [[1]]),
        mixture(np.exp(-(grid**2) / 1.8), grid[:, None], [[0.1]]),
    )
    for pair in (whole, cut), (cut, whole):
        assert 0 <= mx.kl(*pair) < 1e-8
    a = mixtures(0, N, 3, 2)
    b = mixture(a.weights, a.components.mean + 1e-3, a.components.cov)
    close(mx.kl(a, b), [quadrature(*pair).kl for pair in zip(a, b, strict=True)], 0.03)


def test_kl_arguments():
    a = mixtures(0, N, 3, 2)
    with pytest.raises(ValueError, match="needs a `key`"):
        mx.kl(a, a, method="monte_carlo")
    with pytest.raises(ValueError, match="`method` must be"):
        mx.kl(a, a, method="exact")
    with pytest.raises(ValueError, match="estimates its error"):
        mx.kl(a, a, method="unscented", return_error=True)


def test_nothing_underflows_in_float32_at_k_64():
    a, b = (
        mixture([1, 1], np.zeros((2, 64), "f"), v * np.eye(64, dtype="f")) for v in (0.01, 0.02)
    )
    close(mx.log_overlap(a, b), -32 * np.log(2 * np.pi * 0.03), 1e-6)
    close(mx.cauchy_schwarz(a, b), 32 * np.log(3 / 8**0.5), 1e-4)
    close(mx.kl(a, b), 6.180710, 1e-5)


def test_close_mixtures_and_the_range_of_l2_in_float32():
    """Two far components, which both move by δ deviations: then 1 - cos = 1 - exp(-δ² / 4)."""
    k, means = 64, np.array([[0], [64]]) * np.ones(64)
    with jax.enable_x64(False):
        for deviation, step in (2**-2, 2**-10), (2**-2, 2**-14), (2**6, 2**-10), (2**-7, 2**-10):
            a, b = (
                mixture([1, 1], deviation * (means + shift), deviation**2 * np.eye(k))
                for shift in (0, step)
            )
            angle = k * step**2 / 4
            log_l2 = (np.log(-np.expm1(-angle)) - k / 2 * np.log(4 * np.pi * deviation**2)) / 2
            close(mx.cauchy_schwarz(a, b), angle, 1e-5)
            close(mx.l2(a, b, log=True), log_l2, 1e-6)
            assert mx.l2(a, a) == 0
            if abs(log_l2) < 80:
                close(mx.l2(a, b), np.exp(log_l2), 1e-5)
            else:
                assert np.isnan(mx.l2(a, b))


def test_responsibility_tends_to_the_ordinary_one():
    a, x = mixtures(0, N, 3, 2)[0], np.array([0.3, -0.4])
    ordinary = a.weights * np.array(
        [stats.multivariate_normal(p.mean, p.cov).pdf(x) for p in a.components]
    )
    ordinary /= ordinary.sum()
    close(mx.responsibility(a, x), ordinary)
    variances = 10.0 ** -np.arange(0, 10, 2)
    shrinking = mx.responsibility(a, gm.Gaussian(x, variances[:, None, None] * np.eye(2)))
    errors = abs(shrinking - ordinary[None]).max(1)
    assert errors[0] > 0.01
    assert (errors < 3 * variances).all()
    close(mx.responsibility(a, 1e4 * x).sum(), 1)
