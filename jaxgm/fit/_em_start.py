"""Where EM starts: k-means++, in units that are learnt from the points, or a given mixture."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr, ndtri

from jaxgm._collections.seeding import next_seed
from jaxgm._linalg import loops
from jaxgm._linalg.methods import precise_matmul
from jaxgm._runtime.devices import to_host
from jaxgm._types import check
from jaxgm._types.mixture import Mixture
from ._e_step import expect, scored
from ._m_step import maximise
from ._state import State, standardised, widened

_LLOYD_STEPS = 10
# A start's variance, as a share of that within its clusters: it assigns much as k-means does.
NARROW = 1 / 4
_ROUNDS = 4
_SETTLED = 1.5  # The rounds end when no two columns' units have changed by this ratio.
_PROBE_ROWS = 2048  # The points that judge the units.
# In nats. A column that shows more structure than this counts no more, and one with none counts
# as if it had the least.
_MOST_STRUCTURE, _LEAST_STRUCTURE = 0.3, 0.003


def seeding_rows(n_components: int) -> int:
    """The most points that k-means++ looks at. More are sampled."""
    return max(2**15, 32 * n_components)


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


def _kmeans(key: Array, blank: State, x: Array, weights: Array, n_components: int) -> State:
    """k-means++ and a few steps of k-means. The spheres are narrow, and all alike."""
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
    return loops.fori_loop(0, _LLOYD_STEPS, lloyd, start)


def _deviation_and_reach(offsets: Array, floor: Array) -> tuple[Array, Array]:
    """For each column. The reach is √(m₄ / m₂), so a few large values do not swamp the others."""
    most = abs(offsets).max(0) + jnp.sqrt(floor)
    squares, floor = (offsets / most[None]) ** 2, floor / most**2
    variance = squares.mean(0) + floor
    return most * jnp.sqrt(variance), most * jnp.sqrt((squares**2).mean(0) / variance + 3 * floor)


def _negentropy(key: Array, x: Array, floor: Array, deviation: Array, distinct: Array) -> Array:
    """How far each column is from normal, by the spacings of its values (Vasicek)."""
    jitter = jax.random.uniform(key, x.shape, x.dtype, -1) * jnp.sqrt(3 * floor)[None]
    places = jnp.arange(len(x), dtype=jnp.int32)
    later = jnp.minimum(places + (len(x) / jnp.sqrt(4 * distinct)).astype(jnp.int32), len(x) - 1)
    values, normal = jnp.sort(x + jitter, 0), ndtri((places.astype(x.dtype) + 0.5) / len(x))
    spacings = jnp.maximum(values[later] - values, jnp.sqrt(floor)[None] / len(x))
    ratios = spacings[:-1] / (normal[later] - normal)[:-1, None]
    return jnp.log(deviation) - jnp.log(ratios).mean(0)


class _Round(NamedTuple):
    number: Array
    units: Array  # For the next.
    change: Array  # Since the last.
    best: State
    merit: Array


def _in_learnt_units(key: Array, blank: State, x: Array, weights: Array, count: int) -> State:
    """`_kmeans`, with diagonal covariances that follow each column's unit.

    Standardised columns would let many of pure noise drown a few that have clusters. So a column
    counts for more if it is far from normal, and in later rounds if the clusters explain it.
    """
    probe_key, jitter_key, key = jax.random.split(key, 3)
    places = jnp.arange(_PROBE_ROWS, dtype=x.dtype) + jax.random.uniform(
        probe_key, _PROBE_ROWS, x.dtype
    )
    totals = weights.cumsum()
    probe = x[
        jnp.searchsorted(totals, places * totals[-1] / _PROBE_ROWS, "right").clip(max=len(x) - 1)
    ]
    distinct = jnp.minimum((weights > 0).sum(), _PROBE_ROWS).astype(x.dtype)
    deviation, reach = _deviation_and_reach(probe - probe.mean(0)[None], blank.added)
    structure = _negentropy(jitter_key, probe, blank.added, deviation, distinct).clip(0)
    units = reach * jnp.exp(-structure) / (structure.clip(max=_MOST_STRUCTURE) + distinct**-0.5)

    def one_round(old: _Round) -> _Round:
        units, round_key = old.units[None], jax.random.fold_in(key, old.number)
        scaled = blank._replace(floor=blank.floor / old.units**2)
        found = _kmeans(round_key, scaled, x / units, weights, count)
        labels = scored(found, probe / units, _PROBE_ROWS)[1].best
        state = blank.with_components(
            found.weights, found.centres * units, found.scales[:, None] * units
        )
        within, reach = _deviation_and_reach(probe - state.centres[labels], blank.added)
        # The mean log density of a point and its label, if the reach were the deviation.
        sizes = jnp.zeros(count, x.dtype).at[labels].add(1 / _PROBE_ROWS)
        merit = -jnp.log(reach).sum() - entr(sizes).sum()
        explained = jnp.log(deviation / within).clip(0, _MOST_STRUCTURE)
        new = reach / jnp.sqrt(explained + _LEAST_STRUCTURE)
        ratios = jnp.where(blank.varying, new / old.units, (new / old.units)[blank.floor.argmax()])
        better = (merit > old.merit) | (old.number == 0)
        kept = jax.tree.map(partial(jnp.where, better), (state, merit), (old.best, old.merit))
        return _Round(old.number + 1, new, ratios.max() / ratios.min(), *kept)

    zeros = jnp.zeros((count, x.shape[1]), x.dtype)
    none = blank.with_components(zeros[:, 0], zeros, zeros)
    start = _Round(jnp.int32(0), units, zeros[0, 0] + jnp.inf, none, zeros[0, 0])
    return loops.while_loop(
        lambda r: (r.number < _ROUNDS) & (r.change > _SETTLED), one_round, start
    ).best


@jax.jit(static_argnames=("n_components", "covariance"))
def seeded(
    key: Array, blank: State, x: Array, weights: Array, n_components: int, covariance: str
) -> State:
    """From points in standard coordinates. Spheres take the columns' units as they are."""
    if covariance == "spherical":
        return _kmeans(key, blank, x, weights, n_components)
    state = _in_learnt_units(key, blank, x, weights, n_components)
    scales = jnp.where(blank.varying[None], state.scales, jnp.sqrt(blank.added)[None])
    return state._replace(scales=widened(scales, covariance, x.shape[1]))


def from_mixture(blank: State, mixture: Mixture, covariance: str) -> State:
    """A given start. A narrower form of covariance keeps its diagonal, or that diagonal's mean."""
    check.instance("init", mixture, Mixture)
    dim, dtype = len(blank.origin), blank.origin.dtype
    if mixture.batch_shape or set(mixture.dims) != {dim}:
        raise ValueError(
            f"`init` must be one mixture in the points' {dim} dimensions. It has the batch shape "
            f"{mixture.batch_shape} and dimensions {sorted(set(mixture.dims))}."
        )
    weights, mean, chol = to_host(
        (mixture.weights, mixture.components.mean, mixture.components.chol)
    )
    scales, weights = chol / blank.unit, weights / weights.max()
    if covariance != "full":
        variances = (scales**2).sum(2)
        scales = np.sqrt(
            variances if covariance == "diagonal" else variances[:, blank.varying].mean(1)
        )
    arrays = weights / weights.sum(), standardised(mean, blank), scales
    return blank.with_components(*(x.astype(dtype) for x in arrays))
