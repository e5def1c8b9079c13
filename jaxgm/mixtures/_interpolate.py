"""Mixtures part of the way along a transport plan."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm._distances.formula import each_item
from jaxgm._distances.traits import Geometry, traits_of
from jaxgm._distances.wasserstein import wasserstein
from jaxgm._linalg.scalars import nan_unless
from jaxgm._runtime.batching import itemwise
from jaxgm._runtime.compiling import Bound
from jaxgm._types import Gaussian, Mixture, Tangent, check
from jaxgm._types.mixture import MIXTURE
from ._arguments import as_share, chosen, in_one_space
from ._transport import Ground, cells


@each_item("ground")
def _moves(a: Mixture, b: Mixture, ground: Ground) -> tuple[Array, Gaussian, Gaussian, Tangent]:
    """The flows of the plan's m + n - 1 cells, their two ends, and the velocities between them."""
    a, b = in_one_space("interpolate", a=a, b=b)
    row, column, flow, _ = cells(a, b, ground)
    # The spare cell has no flow, so it is among the least.
    kept = jnp.argsort(lax.stop_gradient(flow), descending=True)[..., :-1]
    row, column, flow = (jnp.take_along_axis(x, kept, -1) for x in (row, column, flow))
    p, q = chosen(a.components, row), chosen(b.components, column)
    rtol = check.tolerance(traits_of(ground).rtol, a.dtype)
    return flow, p, q, _geometry(ground).log(p, q, rtol)[1]


def _geometry(ground: Ground) -> Any:
    return traits_of(ground).geometry or traits_of(wasserstein).geometry


def _moved(geometry: Geometry, t: Array, flow: Array, p: Any, q: Any, v: Any) -> Mixture:
    t = lax.expand_dims(t, [*range(flow.ndim - 1 - t.ndim), -1])
    flow, t = jnp.broadcast_arrays(flow, t)
    p, q, v = (x._broadcast_to(flow.shape) for x in (p, q, v))
    moved = geometry.exp(p, Tangent._unchecked(t[..., None] * v.mean, t[..., None, None] * v.cov))
    line = (1 - t[..., None]) * p.mean + t[..., None] * q.mean
    mean = line if geometry.euclidean_means else moved.mean
    return Mixture._unchecked(nan_unless(t >= 0, flow), Gaussian._unchecked(mean, moved.chol))


def interpolate(a: Mixture, b: Mixture, t: ArrayLike, *, ground: Ground = wasserstein) -> Mixture:
    """The mixture a share `t` of the way along `transport`'s plan. It has m + n - 1 components.

    Each cell of the plan carries its mass along a geodesic: Fisher-Rao's if that is the `ground`,
    and otherwise Wasserstein's. `t` is from 0 to 1, and broadcasts against the batch.

    >>> a = gm.Mixture([1], gm.Gaussian([[0]], [[1]]))
    >>> b = gm.Mixture([1, 3], gm.Gaussian([[-4], [8]], [[1]]))
    >>> half = gm.mixtures.interpolate(a, b, 0.5)
    >>> half.weights.tolist(), half.components.mean.tolist()
    ([0.75, 0.25], [[4.0], [-2.0]])
    """
    moves = _moves(a, b, ground)
    share = as_share(t, moves[0].dtype, a=a.batch_shape, b=b.batch_shape)
    ranks = 0, 1, MIXTURE.components, MIXTURE.components, Tangent._unchecked(2, 3)
    return itemwise(Bound(_moved, _geometry(ground)), ranks)(share, *moves)
