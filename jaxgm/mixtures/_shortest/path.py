"""Paths among mixtures: the closed form's path for one pairing, bent by polynomials in time.

The closed form's path has the sharp turns, where a weight comes near 0 and its component moves
fast. What is left to find is smooth, so a few coefficients hold it.
"""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._linalg.scalars import epsilon
from jaxgm.mixtures._join import JUMP, along_chord
from .frame import as_matrix, solve_lower

TERMS = 8  # Polynomials in each coordinate of a `Bend`.
_ARCH_TERMS = 8  # These follow a component's own geodesic, up to the length 2π at which it jumps.
_STRAIGHT = 0.1  # A shorter geodesic is nearly a line, and rounding would swamp its arch.


class Route(NamedTuple):
    """A pairing. Each of its m slots carries one component, as a matrix, from `a` to `b`.

    Attributes:
        sources: [2, m], the slot's component in `a` and in `b`. Slots can share one.
        weights: [2, m], those components' whole weights.
        portions: [2, m], the logs of the slots' parts of those weights, up to a constant.
        ends: [2, m, k + 1, k + 1].
        distances: [m], between the ends.
        haste: [m], how much sooner the slot crosses than in the closed form.
        arch: [terms, m, k + 1, k + 1], what takes the line between the ends near their geodesic.
    """

    sources: Array
    weights: Array
    portions: Array
    ends: Array
    distances: Array
    haste: Array
    arch: Array

    @property
    def dim(self) -> int:
        return self.ends.shape[-1] - 1


class Bend(NamedTuple):
    """What the search changes. At zero it leaves the closed form's path.

    Attributes:
        portions: [2, m], added to the route's.
        fading: [terms + 1, 2, m], for the logs of factors on the two ends' amplitudes.
        moves: [terms, m, k + 1, k + 1], in the frame where the unbent component is N(0, I).
    """

    portions: Array
    fading: Array
    moves: Array


def polynomials(t: Any, count: int) -> Any:
    """[count, ...]. They vanish at 0 and 1, and their slopes are orthonormal (Legendre's)."""
    x = 2 * t - 1
    legendre = [x**0, x]
    for n in range(1, count + 1):
        legendre.append(((2 * n + 1) * x * legendre[n] - n * legendre[n - 1]) / (n + 1))
    terms = [(legendre[n + 1] - legendre[n - 1]) / (8 * n + 4) ** 0.5 for n in range(1, count + 1)]
    return t.__array_namespace__().stack(terms)


@cache
def _arch_fit() -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev's points, and the matrix from values at them to coefficients."""
    shares = (1 - np.cos(np.pi * np.arange(1, _ARCH_TERMS + 1) / (_ARCH_TERMS + 1))) / 2
    return shares, np.linalg.inv(polynomials(shares, _ARCH_TERMS).T)


def arch(ends: Array, distance: Array) -> Array:
    """For one slot. The curve is that of `gm.chord`: Eriksen's lift, without a twist."""
    k, (shares, fit) = ends.shape[-1] - 1, (x.astype(ends.dtype) for x in _arch_fit())
    identity = jnp.eye(k + 1, dtype=ends.dtype)
    curved = (distance > _STRAIGHT) & (distance < JUMP)
    end = jnp.where(curved, solve_lower(*ends), identity)
    mean, chol, inverse = end[1:, :1], end[1:, 1:], solve_lower(end, identity)[1:]
    row, zero = -inverse[:, :1].T, jnp.zeros_like(end[1:])
    lift = jnp.block(
        [[inverse[:, 1:].T, zero], [row, identity[:1]], [-mean * row / 2, -mean, chol]]
    )
    values, vectors = jnp.linalg.eigh(lift @ lift.T)
    top = vectors[: k + 1]
    powers = jnp.einsum("ij,sj,lj->sil", top[:k], abs(values)[None] ** shares[:, None], top)
    covariances = jnp.linalg.inv(powers[..., :k])
    curve = as_matrix((covariances @ powers[..., k:])[..., 0], jnp.linalg.cholesky(covariances))
    line = identity[None] + shares[:, None, None] * (end - identity)[None]
    return jnp.where(curved, jnp.einsum("ns,ij,sjl->nil", fit, ends[0], curve - line), 0)


def unbent(route: Route) -> Bend:
    m, dtype = len(route.distances), route.ends.dtype
    shapes = (2, m), (TERMS + 1, 2, m), (TERMS, *route.ends.shape[1:])
    return Bend(*(jnp.zeros(shape, dtype) for shape in shapes))


def end_weights(route: Route, extra: Array | float = 0.0) -> Array:
    """[2, m]: the slots' weights at the two ends, with `extra` added to the portions."""
    shared = route.sources[:, :, None] == route.sources[:, None]
    logs = route.portions + extra
    totals = jax.nn.logsumexp(jnp.where(shared, logs[:, None], -jnp.inf), -1)
    return route.weights * jnp.exp(logs - totals)


def at(
    route: Route, bend: Bend, t: Array, shifts: Array | None = None
) -> tuple[Array, Array, Array]:
    """The weights [m, times] at `t`, and two factors of the matrices [k + 1, k + 1, m, times].

    `shifts` [2, m, k + 1, k + 1] move the two ends, in their own frames, for a derivative.
    """
    size, basis = route.ends.shape[-1], polynomials(t, TERMS)
    ramps, least = jnp.stack([1 - t, t]), epsilon(t) ** 2
    fading = jnp.einsum("nem,nt->emt", bend.fading[1:], basis)
    fading += bend.fading[0, ..., None] * ramps[::-1, None]
    # The speed breaks where a slot jumps. A sum over fixed times cannot see that moment move, so
    # there both ends take one factor.
    shared = jnp.einsum("nem,nt->mt", bend.fading[1:], basis)[None] / 2
    fading = jnp.where(route.distances[None, :, None] >= JUMP, shared, fading)
    fading += route.haste[None, :, None] * jnp.stack([-t, 1 - t])[:, None]
    amplitudes = jnp.sqrt(jnp.maximum(end_weights(route, bend.portions), least))
    leaving, arriving = amplitudes[..., None] * ramps[:, None] * jnp.exp(fading)
    weights, share = along_chord(leaving, arriving, route.distances[:, None])

    mix = jnp.concatenate([jnp.stack([1 - share, share]), polynomials(share, _ARCH_TERMS)])
    base = jnp.einsum("nmij,nmt->ijmt", jnp.concatenate([route.ends, route.arch]), mix)
    moves = jnp.einsum("nmij,nt->ijmt", bend.moves, basis)
    if shifts is not None:
        moves += jnp.einsum("emij,et->ijmt", shifts, ramps)
    row, column = np.indices((size, size, 1, 1))[:2]
    moves = jnp.where((row >= column) & (row > 0), moves, 0)
    local = jnp.where(row == column, jnp.exp(moves), moves)
    return weights + least, base, local
