"""The geodesic from a p that moves a little at a time, as a barycentre does. All is on lanes.

Each solve starts from what the last one found, and then usually takes one Newton step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._distances.pair import whiten
from jaxgm._distances.traits import Stiffness
from jaxgm._geometry.metric import turned
from jaxgm._linalg import dense, triangular
from jaxgm._linalg.scalars import epsilon
from jaxgm._types import Gaussian, Tangent
from . import frame, solver, starts
from .frame import Pair
from .multistart import Search

_LOOSEST = 1e-5  # A solve's tolerance. The value then errs by less than a descent would notice.


class Trail(NamedTuple):
    """What a solve leaves for the next. It is all in p's whitened axes."""

    miss: Array  # The best twist, less `timed_twist`.
    frame: Array  # The u of `frame.with_axes`.
    basis: Array  # See `newton.Point`.

    @classmethod
    def blank(cls, like: Array) -> "Trail":
        """For the matrices `like` [n, k, k], in NumPy or JAX."""
        xp = like.__array_namespace__()
        unit = xp.broadcast_to(xp.eye(like.shape[-1], dtype=like.dtype), like.shape)
        return cls(xp.zeros_like(like), unit, unit)


TRAIL = Trail._make((2, 2, 2))


def _orthogonal(u: Array) -> Array:
    """A step of Newton and Schulz's iteration, so that rounding does not build up along a trail."""
    return 1.5 * u - dense.matmul(u, dense.matmul(dense.transpose(u), u)) / 2


def stiffness(p: Gaussian, q: Gaussian, squared: Array, v: Tangent) -> Stiffness:
    """From d² and the whitened velocity (v, B) at p. These only save steps.

    The mean is held as by a spring that pulls with v when it is stretched to q's mean. That is very
    weak where the means are far apart. Curvature adds (d² - (tr B)² / 2k - ‖v‖² / 2) / 3k for the
    shape, at first. Further out it grows only as d does, at a rate that is fitted to solved sets.
    """
    offset, k = triangular.solve_lower(p.chol, q.mean - p.mean), len(p.mean)
    spring = dense.dot(v.mean, offset) / dense.squared_norm(offset)
    bending = squared - dense.add_up(dense.diagonal(v.cov)) ** 2 / (2 * k)
    bending -= dense.squared_norm(v.mean) / 2
    shape = 1 + bending / (3 * k * jnp.sqrt(1 + squared / 20))
    return Stiffness(jnp.where(spring > 0, spring, 1), shape)


def follow(
    search: Search, effort: Array, p: Gaussian, q: Gaussian, slack: Array, old: Trail
) -> tuple[tuple[Array, Tangent, Stiffness, Trail], Array]:
    """d², the whitened velocity at p to within the share `slack`, stiffness, and the next trail."""
    (mean, scales, noise), u, _ = frame.with_axes(*whiten(p, q), 0.0, _orthogonal(old.frame))
    pair, unit = Pair.of(mean, scales), dense.identity(u)
    # For far means, turning the trail would round away what `Pair.mirror` keeps.
    usable = pair.reach < epsilon(u) ** -0.25
    usual, turn = starts.timed_twist(pair), dense.matmul(u, pair.mirror)
    miss = dense.skew_part(dense.congruence(dense.transpose(u), old.miss))
    basis = _orthogonal(dense.matmul(dense.transpose(turn), old.basis))
    miss, basis = dense.select(usable, (miss, basis), (0.0, unit))

    # `newton` leaves a squared error of its tolerance, times that or √eps.
    tolerance = jnp.minimum(jnp.minimum(slack, slack**2 / epsilon(u) ** 0.5), _LOOSEST)
    outcome = search(pair, usual + miss, pair.rivals, effort, tolerance, basis)
    found, end = solver.account(pair, outcome, tolerance, noise), outcome.winner

    twist = 2 * dense.skew_part(scales[:, None] * dense.transpose(found.geodesic.lifted))
    new = Trail(dense.congruence(u, twist - usual), u, dense.matmul(turn, end.best.basis))
    result = found.value, turned(u, found.geodesic.at_p)
    value, v = dense.select(found.status == 0, result, jax.tree.map(lambda _: jnp.nan, result))
    keeps = (found.status == 0) & usable & ~pair.rivals
    trail = dense.select(keeps, new, Trail._make((0.0, unit, unit)))
    return (value, v, stiffness(p, q, value, v), trail), outcome.deferred
