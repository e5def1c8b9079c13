import pickle

import jax
import numpy as np
import pytest
from scipy import stats

import jaxgm as gm
from tests.helpers import close, mixture, mixtures, slope, wishart


def test_weights_are_shares_and_batches_broadcast():
    p = wishart(0, 3, 2)
    a = gm.Mixture([[1, 1, 2], [0, 5, 0]], p)
    close(a.weights, [[0.25, 0.25, 0.5], [0, 1, 0]])
    assert (len(a), a.n_components, a.dims, a.components.batch_shape) == (2, 3, (2,) * 3, (2, 3))
    assert a[:, None].batch_shape == (2, 1)
    close(a[1], gm.Mixture([0, 1, 0], list(p)))
    close(pickle.loads(pickle.dumps(a)), a)
    assert gm.Mixture([1, 1, 2], wishart(0, 3, 2, np.float32)).dtype == np.float32
    with pytest.raises(AttributeError, match="immutable"):
        a.weights = None


@pytest.mark.parametrize("bad", [[1, -1e-9], [0, 0], [1, np.nan], [np.inf, 1]])
def test_bad_weights(bad):
    weights, p = np.ones((9, 2)), wishart(0, 2, 2)
    weights[7] = bad
    with pytest.raises(ValueError, match="`weights` at batch index 7 must be finite"):
        gm.Mixture(weights, p)
    logs = jax.jit(lambda w: gm.Mixture(w, p).log_prob(np.zeros(2)))(weights)
    assert (np.isnan(logs) == (np.arange(9) == 7)).all()


def test_wrong_shapes():
    p = wishart(0, 3, 2)
    for weights, components, error, message in [
        ([1, 1], p, ValueError, r"shape \[\.\.\., 3\]"),
        ([1], p[0], ValueError, r"pass \[p\]"),
        ([], [], ValueError, "at least one"),
        ([1], [p.mean], TypeError, "list of them"),
        (np.ones((2, 2)), [p, p], ValueError, "do not broadcast"),
    ]:
        with pytest.raises(error, match=message):
            gm.Mixture(weights, components)


def test_log_prob_against_scipy():
    a, x = mixtures(0, 4, 3, 2), np.random.default_rng(0).standard_normal((5, 1, 2))
    for i, one in enumerate(a):
        parts = [stats.multivariate_normal(p.mean, p.cov).pdf(x[:, 0]) for p in one.components]
        close(a.log_prob(x)[:, i], np.log(np.asarray(one.weights) @ parts))


def test_log_prob_at_a_zero_weight_and_far_out():
    def log_prob(w, x):
        return mixture(w, [[0], [1]], [[1]]).log_prob(x)

    value, gradient = jax.value_and_grad(log_prob)(np.array([1.0, 0.0]), np.array([2.0]))
    close(value, stats.norm.logpdf(2))
    close(gradient, [0, np.exp(1.5) - 1], atol=1e-15)
    value, gradient = jax.value_and_grad(log_prob)(np.array([1.0, 0.0]), np.array([1e4]))
    close(value, stats.norm.logpdf(1e4))
    assert np.isfinite(gradient).all()


def test_components_of_several_dimensions():
    p, q, r = wishart(0, 4, 1), wishart(1, 4, 2)[0], wishart(2, 4, 1)
    a = gm.Mixture([1, 2, 1], [p, q, r])
    assert (a.dims, a.batch_shape, a[2].components[1].batch_shape) == ((1, 2, 1), (4,), ())
    close(a.log_prob([0.5]), np.logaddexp(p.log_prob([0.5]), r.log_prob([0.5])) - np.log(4))
    close(a.log_prob([0, 1]), np.full(4, q.log_prob([0, 1]) - np.log(2)))
    with pytest.raises(ValueError, match=r"\[\.\.\., 1\] or \[\.\.\., 2\]"):
        a.log_prob([0, 0, 0])
    with pytest.raises(ValueError, match="do not form one array"):
        a.sample(jax.random.key(0))


def test_samples_follow_the_density():
    weights = np.array([[0.2, 0, 0.8], [0, 1, 0]])
    means, deviations = np.array([-3, 50, 2]), np.array([1, 2, 0.5])
    a = mixture(weights, means[:, None], deviations[:, None, None] ** 2)
    x = a.sample(jax.random.key(0), 20_000)
    assert x.shape == (20_000, 2, 1)
    for i, w in enumerate(weights):
        test = stats.kstest(
            x[:, i, 0], lambda t, w=w: stats.norm.cdf(t[:, None], means, deviations) @ w
        )
        assert test.pvalue > 0.01
    assert x[:, 0].max() < 10


def test_conditioning_is_the_joint_density_over_the_marginal():
    a, x = mixtures(0, 1, 3, 4)[0], np.random.default_rng(0).standard_normal((5, 4))

    def density(axes):
        parts = zip(a.weights, *map(np.asarray, (a.components.mean, a.components.cov)), strict=True)
        return sum(
            w * stats.multivariate_normal(m[axes], s[np.ix_(axes, axes)]).pdf(x[:, axes])
            for w, m, s in parts
        )

    known, given = [3, 1], a.condition([-1, 1], x[:, [3, 1]])
    close(a.marginal(known).log_prob(x[:, known]), np.log(density(known)))
    close(given.log_prob(x[:, [0, 2]]), np.log(density([0, 1, 2, 3]) / density(known)), 1e-10)

    def regression(values):
        given = a.condition(known, values)
        return given.weights @ given.components.mean[:, 0]

    both, u = jax.jit(jax.value_and_grad(regression)), np.array([1.0, -2.0])
    close(both(x[0, :2])[1] @ u, slope(lambda y: both(y)[0], x[0, :2], u), 1e-8)
    close(a.condition(known, [1e4, -1e4]).weights.sum(), 1)


@pytest.mark.parametrize(
    ("axes", "values", "message"),
    [
        ([0, 1], [0, 0], "leave at least one"),
        ([0, 0], [0, 0], "none twice"),
        (0, [0, 0], r"`values` must have shape \[..., 1\]"),
        (0, [[0], [np.nan]], "`values` at batch index 1"),
    ],
)
def test_conditioning_refuses(axes, values, message):
    with pytest.raises(ValueError, match=message):
        mixtures(0, 1, 3, 2)[0].condition(axes, values)
