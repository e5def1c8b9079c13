"""JAX's checking modes change no result."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxgm as gm
from tests.helpers import close, mixtures, wishart
from tests.mixtures.test_contract import TABLE as OF_MIXTURES
from tests.test_contract import TABLE

KEY = jax.random.key(0)


def test_strict_promotion_admits_every_function_and_its_gradient():
    """Promotion is settled while tracing. float32 under x64 is the case that mixes most."""

    def total(p, q, a, b):
        results = [e.f(p, q) for e in TABLE], [e.f(a, b) for e in OF_MIXTURES]
        results += gm.geodesic(p, q, 0.3), gm.exp(p, gm.log(p, q) / 2), gm.shoot(p, q).distance
        results += gm.pairwise(gm.kl, p), gm.nearest(gm.kl, p, q, 2)[0], gm.mixtures.reduce(a, 2)
        results += gm.barycenter(p), gm.barycenter(p, metric=gm.wasserstein), a.sample(KEY)
        return sum(x.sum() for x in jax.tree.leaves(results))

    args = *(wishart(i, 600, 3, "f") for i in (0, 1)), *(mixtures(i, 4, 3, 3, "f") for i in (0, 1))
    with jax.numpy_dtype_promotion("strict"):
        for f in total, jax.grad(total, (0, 1, 2, 3)):
            assert {x.dtype.name for x in jax.tree.leaves(jax.eval_shape(f, *args))} == {"float32"}


@pytest.mark.parametrize("method", ["em", "agm"])
def test_strict_promotion_gives_the_same_fit(method):
    x = np.random.default_rng(0).standard_normal((300, 2)) + np.arange(300)[:, None] // 150 * 9

    def fit():
        return (gm.fit.em(KEY, x, 2) if method == "em" else gm.fit.agm(KEY, x)).mixture

    with jax.numpy_dtype_promotion("strict"):
        found = fit()
    close(found, fit())


@pytest.mark.parametrize("name", ["debug_nans", "debug_infs"])
def test_a_mode_that_is_off_in_a_scope_is_off_in_every_thread(name):
    p = wishart(0, 600, 2)
    q = jax.tree.map(lambda x: x.at[0].set(np.nan).at[1].mul(1e300), p)
    expected = gm.pairwise(gm.kl, q, p)
    jax.config.update(f"jax_{name}", True)
    try:
        with getattr(jax, name)(False):
            table = gm.pairwise(gm.kl, q, p)
    finally:
        jax.config.update(f"jax_{name}", False)
    assert np.isnan(table).any()
    assert np.isinf(table).any()
    np.testing.assert_array_equal(table, expected)


@pytest.mark.parametrize("mode", [jax.disable_jit, partial(jax.transfer_guard, "disallow")])
def test_a_batch_without_jit_or_without_transfers(mode):
    p, q = wishart(0, 5, 1), wishart(1, 5, 1)
    with mode():
        found = gm.mean_distance(p, q)
    close(found, gm.mean_distance(p, q))
