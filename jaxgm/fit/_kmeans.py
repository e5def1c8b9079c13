"""k-means on points in standard coordinates."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._collections.seeding import next_seed
from jaxgm._linalg import loops
from jaxgm._linalg.methods import precise_matmul
from ._e_step import expect
from ._m_step import maximise
from ._state import State

_LLOYD_STEPS = 10
# A start's variance, as a share of that within its clusters: it assigns much as k-means does.
NARROW = 1 / 4


def _kmeans_plus_plus(key: Array, x: Array, weights: Array, count: int) -> tuple[Array, Any]:
    """Each point's squared distance to its nearest seed. Then the seeds, and which are live."""
    lengths = (x * x).sum(1)

    def costs(tried: Array) -> Array:
        products = precise_matmul(x[tried], x.T)
        return lengths[tried, None] - 2 * products + lengths[None]

    def add(nearest: Array, key: Array) -> tuple[Array, tuple[Array, Array]]:
        def draw(size: int, chances: Array) -> Array:
            return jax.random.choice(key, len(x), (size,), p=chances)

        # `costs` cancels, so it only picks the seed. Once every point is one, the rest start dead.
        seed = x[next_seed(draw, costs, weights, nearest, count)[0]]
        alive = ((weights > 0) & (nearest > 0)).any()
        return jnp.minimum(nearest, ((x - seed[None]) ** 2).sum(1)), (seed, alive)

    return loops.scan(add, jnp.full_like(weights, jnp.inf), jax.random.split(key, count))


@jax.jit(static_argnums=0)
def kmeans(
    n_components: int, key: Array, blank: State, x: Array, weights: Array, probe: Array
) -> tuple[State, Array]:
    """Narrow spheres that are all alike, and the nearest to each of the points `probe`."""
    nearest, (centres, alive) = _kmeans_plus_plus(key, x, weights, n_components)
    count = len(x) - (weights[::-1] > 0).argmax()

    def tied(state: State, variance: Array) -> State:
        scale = jnp.sqrt(NARROW * variance + blank.pooled_floor)
        live = (state.weights > 0).astype(x.dtype)
        return state._replace(weights=live / live.sum(), scales=jnp.full_like(live, scale))

    def lloyd(_: int, state: State) -> State:
        state = maximise(state, expect(state, x, weights, count))
        return tied(state, (state.weights * state.scales**2).sum())

    start = blank.with_components(alive.astype(x.dtype), centres, None)
    start = tied(start, (weights * nearest).sum() / weights.sum() / blank.dim)
    state = loops.fori_loop(0, _LLOYD_STEPS, lloyd, start)
    lengths = jnp.where(state.weights > 0, (state.centres**2).sum(1), jnp.inf)
    return state, (lengths[None] - 2 * precise_matmul(probe, state.centres.T)).argmin(1)
