"""Where a fit starts: the data's own coordinates and scale, and k-means++."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._collections.seeding import next_seed
from jaxgm._linalg import loops
from jaxgm._linalg.methods import precise_matmul
from jaxgm._types import check
from jaxgm._types.mixture import Mixture, shares
from ._state import State, widened
from ._steps import expect, maximise

SAMPLE_ROWS, _SAMPLE_STRIDE, _SAMPLE_NEIGHBOURS = 256, 16, 4
_LLOYD_STEPS = 10
# A start's variance, as a share of that within its clusters: it assigns much as k-means does.
NARROW = 1 / 4


def seeding_rows(n_components: int) -> int:
    """The most points that k-means++ looks at. More are sampled."""
    return max(2**15, 32 * n_components)


def blank_state(sample: Any, extent: Any, regularization: Any) -> State:
    """A state with no components, from a sample of the points and each column's whole range.

    The variance floor follows the gaps between neighbouring points. The overall variance would make
    it swamp clusters that are far apart, or any cluster if there is an outlier. It takes NumPy and
    JAX arrays alike.
    """
    xp, middle = sample.__array_namespace__(), len(sample) // 2
    origin = xp.sort(sample, axis=0)[middle]
    spread = abs(sample - origin[None]).mean(0)
    z = (sample - origin[None]) / xp.where(spread > 0, spread, 1)[None]
    steps = z[::_SAMPLE_STRIDE, None] - z[None]
    squares = (steps * steps).sum(-1)
    near = xp.argsort(xp.where(squares > 0, squares, xp.inf), axis=1)[:, :_SAMPLE_NEIGHBOURS]
    gaps = xp.median(abs(sample[::_SAMPLE_STRIDE, None] - sample[near]).mean(1), axis=0)
    for fallback in spread, extent:
        gaps = xp.where(gaps > 0, gaps, fallback)
    unit = gaps.max()
    floor = regularization * xp.where(gaps > 0, gaps / unit, 1) ** 2
    return State(None, None, None, origin, unit, floor)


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


@jax.jit(static_argnames=("n_components", "covariance"))
def seeded(
    key: Array, blank: State, x: Array, weights: Array, n_components: int, covariance: str
) -> State:
    """k-means++ and a few steps of k-means, on points in standard coordinates."""
    nearest, (centres, alive) = _kmeans_plus_plus(key, x, weights, n_components)
    dim, count = x.shape[1], len(x) - (weights[::-1] > 0).argmax()

    def tied(state: State, variance: Array) -> State:
        scale = jnp.sqrt(NARROW * variance + blank.floor.mean())
        live = (state.weights > 0).astype(x.dtype)
        return state._replace(weights=live / live.sum(), scales=jnp.full_like(live, scale))

    def lloyd(_: int, state: State) -> State:
        state = maximise(state, expect(state, 1, x, weights, count)[0])
        return tied(state, (state.weights * state.scales**2).sum())

    start = blank.with_components(alive.astype(x.dtype), centres, None)
    start = tied(start, (weights * nearest).sum() / weights.sum() / dim)
    state = loops.fori_loop(0, _LLOYD_STEPS, lloyd, start)
    return state._replace(scales=widened(state.scales, covariance, dim))


def from_mixture(blank: State, mixture: Mixture, covariance: str) -> State:
    """A given start. A narrower form of covariance keeps its diagonal, or that diagonal's mean."""
    check.instance("init", mixture, Mixture)
    dim, dtype = len(blank.origin), blank.origin.dtype
    if mixture.batch_shape or set(mixture.dims) != {dim}:
        raise ValueError(
            f"`init` must be one mixture in the points' {dim} dimensions. It has the batch shape "
            f"{mixture.batch_shape} and dimensions {sorted(set(mixture.dims))}."
        )
    p = mixture.components
    scales = p.chol / blank.unit
    if covariance != "full":
        variances = (scales**2).sum(2)
        scales = jnp.sqrt(variances if covariance == "diagonal" else variances.mean(1))
    centres = (p.mean - blank.origin[None]) / blank.unit
    arrays = shares(mixture.weights), centres, scales
    return blank.with_components(*(x.astype(dtype) for x in arrays))
