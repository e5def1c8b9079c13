"""The mixture a given share of the way along a path that was found."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._linalg import dense
from jaxgm._linalg.scalars import nan_unless
from jaxgm._runtime.batching import batched
from jaxgm._runtime.chunks import rows_of
from jaxgm._types import Mixture
from jaxgm.mixtures._join import amplitudes
from .batches import one_by_one, ranks_of
from .path import at, unbent
from .solver import Found, fine_rule
from .speed import grid, squared_speeds
from .starts import staggered

_TICKS = 256  # The times at which the distance come is known. It is linear between them.
# Within this of 2π the ends are antipodes, and the chord between them passes through no mixture.
_ANTIPODAL = 0.02
_DETOUR = 0.1  # A stagger that then picks one of the many shortest paths.


def _of_mass_one(found: Found, t: Array) -> tuple[Array, Array, Array]:
    weights, base, local = at(found.route, found.bend, t)
    return weights / weights.sum(0, keepdims=True), base, local


@jax.jit
def _clock(found: Found) -> tuple[Found, Array, Array]:
    """The path, some of its own times, and the share of its length that it has come by each."""
    antipodal = found.distance > 2 * np.pi - _ANTIPODAL
    detour = found._replace(route=staggered(found.route, _DETOUR), bend=unbent(found.route))
    found = jax.tree.map(partial(jnp.where, antipodal), detour, found)
    even = jnp.linspace(0, 1, _TICKS + 1, dtype=found.distance.dtype)
    leaving, arriving = amplitudes(jnp.minimum(found.distance, 2 * np.pi - _DETOUR), even)
    ticks = arriving / (leaving + arriving)
    spans = jnp.diff(ticks)
    nodes = grid(_TICKS, found.route.dim, ticks.dtype)._replace(
        t=ticks[:-1] + spans / 2, spans=spans
    )
    with jax.default_matmul_precision("highest"):
        by, _ = squared_speeds(partial(_of_mass_one, found), nodes)
        steps = jnp.sqrt(by(rows_of(fine_rule(found.route), 0))) * spans
    come = jnp.cumulative_sum(steps, include_initial=True)
    return found, ticks, jnp.where(found.distance * come[-1] > 0, come / come[-1], even)


def _mixture_at(share: Array, found: Found, ticks: Array, come: Array) -> Mixture:
    with jax.default_matmul_precision("highest"):
        weights, base, local = _of_mass_one(found, jnp.interp(share[None], come, ticks))
        matrices = jnp.moveaxis(dense.matmul(base[..., 0], local[..., 0]), -1, 0)
        mixture = Mixture._unchecked(weights[:, 0], found.frame.leave(matrices))
    return jax.tree.map(partial(nan_unless, found.distance >= 0), mixture)


_on_lanes = jax.jit(jax.vmap(_mixture_at, -1, -1))


def travel(found: Found, share: Array) -> Mixture:
    """The batches broadcast. There is a derivative in `share`."""
    depth = found.distance.ndim
    clocked = one_by_one(_clock, (ranks_of(found, depth),), found)
    return batched(_on_lanes, (0, *ranks_of(clocked, depth)))(share, *clocked)
