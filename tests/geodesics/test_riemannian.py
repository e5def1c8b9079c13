import jax
import numpy as np
import optax
import pytest

import jaxgm as gm
from tests.helpers import close, wishart

P, Q = wishart(0, 4, 2), wishart(1, 4, 2)


def minimise(optimizer, loss, params, steps):
    optimizer = gm.riemannian(optimizer)

    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(
            grad, state, params, value=value, grad=grad, value_fn=loss
        )
        params = optax.apply_updates(params, updates)
        return (params, state), params

    return jax.lax.scan(step, (params, optimizer.init(params)), length=steps)[1]


def test_a_step_follows_the_geodesic():
    path = minimise(optax.sgd(0.15), lambda p: gm.fisher_rao(p, Q, squared=True).sum(), P, 1)
    close(path[0], gm.geodesic(P, Q, 0.3), 1e-9, 1e-12)


@pytest.mark.parametrize("name", ["adam", "lbfgs"])
def test_optimizers_with_other_parameters_and_any_units(name):
    optimizer = (
        optax.adam(optax.cosine_decay_schedule(0.1, 400)) if name == "adam" else optax.lbfgs()
    )
    p, q = (jax.tree.map(lambda x: 1e-9 * x, g) for g in (P, Q))

    def loss(params):
        return gm.kl(q, params["p"]).sum() + (params["x"] - 2) ** 2

    path = minimise(optimizer, loss, {"p": p, "x": np.float64(0)}, 400 if name == "adam" else 25)
    assert gm.kl(q, path["p"][-1]).max() < 1e-10
    close(path["x"][-1], 2, 1e-5)


def test_huge_steps_stay_in_the_cone():
    start = wishart(0, 4, 2, np.float32)
    path = minimise(optax.sgd(1e25), lambda p: p.chol.sum() + p.mean.sum(), start, 3)
    assert (np.diagonal(path.chol, 0, -2, -1) > 0).all()
    assert (np.triu(path.chol, 1) == 0).all()
    close(gm.fisher_rao(start, path[0]), np.full(4, 5), 1e-4)
    with pytest.raises(ValueError, match="needs the parameters"):
        gm.riemannian(optax.sgd(1)).update(P, None)
