import jax
import jax.numpy as jnp
import numpy as np
import optax
import ot
import pytest
from ot.gaussian import bures_wasserstein_mapping
from ot.gmm import gmm_ot_loss, gmm_ot_plan
from scipy import stats

import jaxgm as gm
from experiments import families
from tests.helpers import close, mixture, mixtures, slope

mx = gm.mixtures


def awkward_weights(rng, n, m):
    """Thirds: random, equal, and small whole numbers with zeros among them."""
    weights = rng.dirichlet(np.ones(m), n)
    weights[::3], weights[1::3] = 1, rng.integers(0, 3, weights[1::3].shape)
    weights[weights.sum(1) == 0] = 1
    return weights / weights.sum(1, keepdims=True)


def test_the_root_of_pots_loss():
    rng = np.random.default_rng(0)
    a, b = ((awkward_weights(rng, 60, m), *families.mixtures(rng, 60, m, 3)[1:]) for m in (8, 5))
    expected = [gmm_ot_loss(m, n, s, t, w, v) for w, m, s, v, n, t in zip(*a, *b, strict=True)]
    close(mx.transport(mixture(*a), mixture(*b)), np.sqrt(expected), 1e-10)


def between_means(p, q):  # Written for one pair: it does not broadcast.
    return abs(p.mean[0] - q.mean[0]) + abs(p.mean[1] - q.mean[1])


@pytest.mark.parametrize(("m", "n", "count"), [(1, 1, 3), (1, 4, 9), (6, 6, 900), (40, 23, 30)])
def test_plans_are_optimal_when_costs_tie(m, n, count):
    rng = np.random.default_rng(m)
    w, v = awkward_weights(rng, count, m), awkward_weights(rng, count, n)
    x, y = rng.integers(0, 4, (count, m, 2)), rng.integers(0, 4, (count, n, 2))
    a, b = mixture(w, x, np.eye(2)), mixture(v, y, np.eye(2))
    plan = np.asarray(mx.transport_plan(a, b, ground=between_means))
    costs = abs(x[:, :, None] - y[:, None]).sum(-1) ** 2.0
    assert (plan >= 0).all()
    assert ((plan > 0).sum((1, 2)) < m + n).all()
    close((plan.sum(2), plan.sum(1)), (w, v), atol=1e-14)
    close((plan * costs).sum((1, 2)), list(map(ot.emd2, w, v, costs)), atol=1e-13)


def test_far_components_do_not_hide_near_ones_in_float32():
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((2, 50, 2, 4, 1)) + np.array([0, 1e4])[:, None, None]).astype("f")
    a, b = (mixture(np.ones(8, "f"), z.reshape(50, 8, 1), [[1]]) for z in (x, y))
    in_order = np.sqrt(((np.sort(x, 2) - np.sort(y, 2)) ** 2).mean((1, 2, 3)))
    close(mx.transport(a, b), in_order, 1e-6)


def test_vast_costs_that_the_plan_does_not_use_in_float32():
    """On a line, with equal weights, the best plan pairs them in order."""
    x = (10 * np.random.default_rng(0).standard_normal((2, 3, 64))).astype("f")
    x[:, :2, 0], x[:, 1, 1] = 1e7, -1e15
    a, b = (mixture(np.ones(64, "f"), means[..., None], np.ones((1, 1), "f")) for means in x)
    close(mx.transport(a, b), np.sqrt((np.diff(np.sort(x), axis=0)[0] ** 2).mean(1)), 1e-5)


def test_close_mixtures_in_another_order():
    w, means, covariances = families.mixtures(np.random.default_rng(0), 60, 8, 3)
    order = [3, 1, 7, 5, 0, 2, 6, 4]
    a, scale = mixture(7 * w, means, covariances), (1 + 1e-9) ** 2
    assert (
        mx.transport(a, mixture(w[:, order], means[:, order], covariances[:, order])) == 0
    ).all()
    b = mixture(w[:, order], means[:, order], scale * covariances[:, order])
    close(mx.transport(a, b), 1e-9 * np.sqrt((w * np.trace(covariances, 0, 2, 3)).sum(1)), 1e-5)


def test_other_grounds_and_their_parameters():
    a, b = mixtures(0, 1, 3, 2)[0], mixtures(1, 1, 4, 2)[0]
    costs = np.asarray(gm.fisher_rao(a.components[:, None], b.components)) ** 2
    expected = ot.emd2(np.array(a.weights), np.array(b.weights), costs) ** 0.5
    close(mx.transport(a, b, ground=gm.fisher_rao), expected)

    def scaled(s):
        return mx.transport(a, b, ground=lambda p, q: s * between_means(p, q))

    value, gradient = jax.value_and_grad(scaled)(2.0)
    close(gradient, value / 2)
    assert np.isnan(mx.transport_plan(a, b, ground=lambda p, q: jnp.sqrt(-p.cov[0, 0]))).all()
    with pytest.raises(ValueError, match="one number"):
        mx.transport(a, b, ground=lambda p, q: p.mean)
    with pytest.raises(ValueError, match="past the limit"):
        mx.transport(*[mixture(np.ones(3000), np.zeros((3000, 1)), [[1]])] * 2)


def test_the_plan_follows_the_weights():
    a, b = mixtures(0, 1, 3, 2)[0], mixtures(1, 1, 4, 2)[0]
    plan = jax.jit(
        lambda w: mx.transport_plan(gm.Mixture(w, a.components), b, ground=between_means)
    )
    u = np.array([1.0, -2.0, 0.5])
    close(jax.jvp(plan, (a.weights,), (u,))[1], slope(plan, a.weights, u), 1e-8, 1e-10)


@pytest.mark.parametrize("distance", [mx.transport, mx.cauchy_schwarz], ids=lambda f: f.__name__)
def test_fitting_by_gradient_descent(distance):
    target = mixture(
        [2, 3, 5], [[-4, 0], [0, 3], [4, 0]], families.wishart(np.random.default_rng(0), 3, 2)[1]
    )

    def model(logits, means, chol):
        return gm.Mixture(jax.nn.softmax(logits), gm.Gaussian.from_cholesky(means, jnp.tril(chol)))

    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 1500))

    def step(state, _):
        parameters, memory = state
        gradient = jax.grad(lambda x: distance(model(*x), target))(parameters)
        updates, memory = optimizer.update(gradient, memory)
        return (optax.apply_updates(parameters, updates), memory), None

    start = np.zeros(3), np.array([[-2.0, 1], [0, 1], [2, 1]]), np.tile(np.eye(2), (3, 1, 1))
    (fitted, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=1500)
    close(model(*fitted), target, atol=2e-3)


def test_interpolation_follows_pots_plan_and_maps():
    rng = np.random.default_rng(0)
    (w, m, s), (v, n, t) = ([x[0] for x in families.mixtures(rng, 1, c, 2)] for c in (3, 2))
    plan, x, shares = gmm_ot_plan(m, n, s, t, w, v), rng.standard_normal((9, 2)), [0, 0.3, 1]
    path = mx.interpolate(mixture(w, m, s), mixture(v, n, t), shares)
    assert path.weights.shape == (3, 4)
    for share, found in zip(shares, path, strict=True):
        density = 0
        for i, j in np.argwhere(plan):
            matrix = bures_wasserstein_mapping(m[i], n[j], s[i], t[j])[0]
            matrix = (1 - share) * np.eye(2) + share * matrix
            cell = stats.multivariate_normal(m[i] + share * (n[j] - m[i]), matrix @ s[i] @ matrix)
            density += plan[i, j] * cell.pdf(x)
        close(np.exp(found.log_prob(x)), density, 1e-8)


def test_interpolation_under_fisher_rao():
    a, b = mixture([1], [[0]], [[1]]), mixture([1], [[3]], [[1]])
    close(mx.interpolate(a, b, 0.5, ground=gm.fisher_rao).components.cov, [[[2.125]]])
