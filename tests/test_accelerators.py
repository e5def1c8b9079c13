"""The public functions lower for GPUs and TPUs, on a machine that has neither."""

import jax
import jax.numpy as jnp
import pytest
from jax import export

import jaxgm as gm
from tests.mixtures.test_contract import TABLE as OF_MIXTURES
from tests.test_contract import TABLE


def differentiable(p, q):
    a, b = gm.Mixture(jnp.ones(8, "f"), p), gm.Mixture(jnp.ones(8, "f"), q)
    return sum(e.f(p, q).sum() for e in TABLE) + sum(e.f(a, b) for e in OF_MIXTURES)


def the_rest(p, q):
    key, points = jax.random.key(0), p.mean
    return (
        gm.exp(p, gm.log(p, q)),
        gm.pairwise(gm.wasserstein, p),
        gm.nearest(gm.dodson, p, q, 2),
        gm.barycenter(p, metric=gm.wasserstein),
        gm.mixtures.reduce(gm.Mixture(jnp.ones(8, "f"), p), 2),
        gm.fit.step(gm.fit.init(key, points, 2), points),
    )


# Kernels are chosen as they are first traced, so these dimensions are ones that no other test uses.
@pytest.mark.parametrize("k", [7, 17])
def test_lowers_at_full_precision(k, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    everything = jax.jit(lambda p, q: (jax.grad(differentiable)(p, q), the_rest(p, q)))
    with jax.enable_x64(False):
        shapes = jax.eval_shape(lambda: gm.Gaussian(jnp.zeros((8, k)), jnp.eye(k)))
        text = export.export(everything, platforms=["cuda", "tpu"])(shapes, shapes).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
