"""Where EM starts: k-means in units that are learnt from the points, or a given mixture.

Standardised columns would let many of pure noise drown a few that have clusters. So a column counts
for more if it is far from normal, and in later rounds if the clusters explain it. The points may be
NumPy's or JAX's. With NumPy's, only k-means is compiled.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxgm._linalg import loops
from jaxgm._runtime.devices import to_host
from jaxgm._types import Mixture, check
from ._kmeans import kmeans
from ._state import State, standardised, widened

_ROUNDS = 4
_SETTLED = 1.5  # The rounds end when no two columns' units have changed by this ratio.
_PROBE_ROWS = 2048  # The points that judge the units.
_SCATTERED = np.arange(1, _PROBE_ROWS + 1) * (5**0.5 - 1) / 2 % 1  # Even in [0, 1), with no period.
# In nats. A column that shows more structure than this counts no more, and one with none counts
# as if it had the least.
_MOST_STRUCTURE, _LEAST_STRUCTURE = 0.3, 0.003


def seeding_rows(n_components: int) -> int:
    """The most points that k-means++ looks at. More are sampled."""
    return max(2**15, 32 * n_components)


def _probe(xp: Any, x: Any, weights: Any) -> Any:
    """`_PROBE_ROWS` of the points, evenly through their total weight."""
    places = ((np.arange(_PROBE_ROWS) + _SCATTERED) / _PROBE_ROWS).astype(x.dtype)
    totals = weights.cumsum()
    return x[xp.searchsorted(totals, places * totals[-1]).clip(max=len(x) - 1)]


def _deviation_and_reach(xp: Any, offsets: Any, floor: Any) -> tuple[Any, Any]:
    """For each column. The reach is √(m₄ / m₂), so a few large values do not swamp the others."""
    most = abs(offsets).max(0) + xp.sqrt(floor)
    squares, floor = (offsets / most[None]) ** 2, floor / most**2
    variance = squares.mean(0) + floor
    return most * xp.sqrt(variance), most * xp.sqrt((squares**2).mean(0) / variance + 3 * floor)


def _negentropy(xp: Any, probe: Any, floor: Any, deviation: Any, distinct: Any) -> Any:
    """How far each column is from normal, by the spacings of its values (Vasicek)."""
    from scipy.special import ndtri  # Which `import jaxgm` should not wait for.

    normal = xp.asarray(ndtri((np.arange(_PROBE_ROWS) + 0.5) / _PROBE_ROWS), probe.dtype)
    jitter = (_SCATTERED - 0.5).astype(probe.dtype)[:, None] * xp.sqrt(12 * floor)[None]
    values = xp.sort(probe + jitter, axis=0)
    step = (_PROBE_ROWS / xp.sqrt(4 * distinct)).astype(np.int32)
    later = xp.minimum(np.arange(_PROBE_ROWS - 1, dtype=np.int32) + step, _PROBE_ROWS - 1)
    spacings = xp.maximum(values[later] - values[:-1], xp.sqrt(floor)[None] / _PROBE_ROWS)
    return xp.log(deviation) - xp.log(spacings / (normal[later] - normal[:-1])[:, None]).mean(0)


class _Round(NamedTuple):
    number: Any
    units: Any  # For the next.
    change: Any  # Since the last.
    best: tuple[Any, Any, Any]  # Weights, centres and scales.
    merit: Any


def _in_learnt_units(count: int, key: Array, blank: State, x: Any, weights: Any) -> State:
    """The best round of k-means, with diagonal covariances that follow each column's unit."""
    xp = x.__array_namespace__()
    probe = _probe(xp, x, weights)
    distinct = xp.minimum((weights > 0).sum(dtype=x.dtype), _PROBE_ROWS)
    deviation, reach = _deviation_and_reach(xp, probe - probe.mean(0)[None], blank.added)
    structure = _negentropy(xp, probe, blank.added, deviation, distinct).clip(0)
    first = reach * xp.exp(-structure) / (structure.clip(max=_MOST_STRUCTURE) + distinct**-0.5)

    def one_round(old: _Round) -> _Round:
        units, scaled = old.units[None], blank._replace(floor=blank.floor / old.units**2)
        own_key = jax.random.fold_in(key, old.number)
        found = kmeans(count, own_key, scaled, x / units, weights, probe / units)
        (shares, centres, scales, *_), labels = jax.tree.map(xp.asarray, found)
        within, reach = _deviation_and_reach(xp, probe - (centres * units)[labels], blank.added)
        # The mean log density of a point and its label, if the reach were the deviation.
        belongs = labels[:, None] == xp.arange(count, dtype=labels.dtype)[None]
        merit = xp.log(belongs.sum(0, dtype=x.dtype)[labels]).mean() - xp.log(reach).sum()
        explained = xp.log(deviation / within).clip(0, _MOST_STRUCTURE)
        following = reach / xp.sqrt(explained + _LEAST_STRUCTURE)
        ratios, varying = following / old.units, blank.varying
        change = ratios.max(where=varying, initial=0) / ratios.min(where=varying, initial=np.inf)
        new, stays = ((shares, centres * units, scales[:, None] * units), merit), merit <= old.merit
        kept = jax.tree.map(lambda a, b: xp.where(stays, a, b), (old.best, old.merit), new)
        return _Round(old.number + 1, following, change, *kept)

    zeros, inf = xp.zeros((count, x.shape[1]), x.dtype), xp.asarray(np.inf, x.dtype)
    state = _Round(xp.int32(0), first, inf, (zeros[:, 0], zeros, zeros), -inf)

    def goes_on(state: _Round) -> Any:
        return (state.number < _ROUNDS) & (state.change > _SETTLED)

    if xp is not np:
        return blank.with_components(*loops.while_loop(goes_on, one_round, state).best)
    while goes_on(state):
        state = one_round(state)
    return blank.with_components(*state.best)


def seeded(key: Array, blank: State, x: Any, weights: Any, count: int, covariance: str) -> State:
    """From points in standard coordinates. Spheres take the columns' units as they are."""
    xp = x.__array_namespace__()
    if covariance == "spherical":
        return kmeans(count, key, blank, x, weights, _probe(xp, x, weights))[0]
    state = _in_learnt_units(count, key, blank, x, weights)
    scales = xp.where(blank.varying[None], state.scales, xp.sqrt(blank.added)[None])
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
