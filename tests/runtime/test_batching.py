import jax
import jax.numpy as jnp
import numpy as np

from jaxgm._runtime import batching
from jaxgm._runtime.batching import batched_in_passes
from jaxgm._runtime.chunks import THOROUGH
from jaxgm._runtime.sizes import lane_count
from tests.helpers import close


def test_items_that_are_put_off_are_finished_in_place():
    def kernel(effort, x, y):
        slow = x[0] > y + effort
        return jnp.where(slow[None] & (effort < THOROUGH), jnp.nan, x * y[None]), slow

    rng = np.random.default_rng(0)
    for threshold in -9, 0, 2.5, 9:
        x, y = rng.standard_normal((3, 1, 701, 2)), threshold + rng.random((5, 1))
        close(batched_in_passes(kernel, (1, 0))(x, y), x * y[..., None])


def test_traced_code_can_try_a_light_kernel_first(monkeypatch):
    def light(_, x, y):
        return (jnp.where(x > y, x, jnp.nan), y[None]), None

    def full(_, x, y):
        return (y, -y[None]), None

    monkeypatch.setattr(batching, "tries_light_first", lambda *_: True)
    run, rng = jax.jit(batched_in_passes(full, (0, 0), light)), np.random.default_rng(0)
    for shift in 0, 9:
        x, y = shift + rng.random((90, 1)), rng.random(70)
        close(run(x, y), (np.maximum(x, y), np.where(x > y, y, -y)[..., None]), 0)


def test_vmap_reaches_the_chunked_kernel():
    run = batched_in_passes(lambda _, x, y: (jnp.full_like(x, x.shape[-1]) + 0 * y, None), (0, 0))
    widths = jax.vmap(jax.vmap(run, (None, 0)), (0, None))(np.zeros(90), np.zeros(70))
    close(widths, np.full((90, 70), min(90 * 70, lane_count(1))))
