import jax
import numpy as np
import optax
import pytest

import jaxgm as gm
from experiments import shooting
from tests.helpers import S, close, wishart

mapped = jax.jit(jax.vmap(gm.shoot))


@pytest.mark.parametrize("k", [2, 5])
def test_agrees_with_fisher_rao(k):
    p, q, d = shooting.pairs(np.random.default_rng(k), 100, k, 20)
    solution = mapped(p, q)
    agrees = np.asarray(solution.converged & (abs(solution.distance - d) <= 1e-6))
    assert (d <= 10).sum() > 25
    assert (d > 15).sum() > 10
    assert agrees[d <= 10].mean() >= 0.99
    assert agrees.mean() >= 0.99
    near = d <= 10
    assert (gm.calvo_oller(gm.exp(p, solution.tangent), q)[near] < 1e-4).all()


def test_adam_from_a_cold_start_with_equal_and_bad_pairs():
    p, q = wishart(0, 8, 2), wishart(1, 8, 2)
    q = jax.jit(gm.Gaussian)(
        q.mean.at[0].set(p.mean[0]), q.cov.at[0].set(p.cov[0]).at[1].multiply(-1)
    )
    solution = gm.shoot(p, q, optimizer=optax.adam(3e-3), init=gm.Tangent([0, 0], 0 * S))
    assert solution.status.tolist() == [0, gm.Status.INVALID_INPUT, 0, 0, 0, 0, 0, 0]
    assert solution.steps[0] == 0
    assert (solution.steps[2:] > 100).all()
    close(solution.distance[2:], gm.fisher_rao(p, q)[2:], 1e-7)


def test_the_optimizer_drives_it_and_failure_is_reported():
    p, q = wishart(0, 2, 2)
    rates = np.array([0.5, 0.002, 0.0, 1e4])
    solution = jax.vmap(lambda rate: gm.shoot(p, q, optimizer=optax.sgd(rate), max_steps=1500))(
        rates
    )
    status = gm.Status
    assert solution.status.tolist() == [
        status.CONVERGED,
        status.MAX_STEPS,
        status.STALLED,
        status.STALLED,
    ]
    assert solution.steps[1] == 1500
    assert np.isnan(solution.distance[1:]).all()
    assert np.isnan(solution.tangent.cov[1:]).all()
    assert (solution.residual[1:] > 1e-8).all()
    with pytest.raises(TypeError, match="optax optimizer"):
        gm.shoot(p, q, optimizer=optax.adam)


def test_float32_value_and_gradient():
    p, q = wishart(0, 8, 2), wishart(1, 8, 2)
    expected = jax.value_and_grad(lambda p, q: gm.fisher_rao(p, q).sum(), (0, 1))(p, q)
    with jax.enable_x64(False):
        narrow = wishart(0, 8, 2, np.float32), wishart(1, 8, 2, np.float32)
        result = jax.jit(jax.value_and_grad(lambda p, q: gm.shoot(p, q).distance.sum(), (0, 1)))(
            *narrow
        )
    assert result[0].dtype == np.float32
    close(result, expected, 1e-3, 1e-4)


def test_batch_shapes():
    p, q = wishart(0, 70, 1), wishart(1, 3, 1)
    close(gm.shoot(p[:, None], q).distance, gm.fisher_rao(p[:, None], q), 1e-9)
    assert jax.eval_shape(gm.shoot, p[:0], q[0]).tangent.cov.shape == (0, 1, 1)


def test_second_derivatives():
    p, q = wishart(0, 2, 2), wishart(1, 2, 2)

    def curvature(f):
        gradient = jax.grad(lambda p: (f(p, q).distance ** 2).sum())
        return jax.jit(lambda p: jax.jvp(gradient, (p,), (q,))[1])(p)

    close(curvature(gm.shoot), curvature(gm.solve), 1e-6, 1e-8)
