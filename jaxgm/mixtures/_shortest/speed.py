"""The Fisher metric of mixtures, along a path."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg import dense
from jaxgm._linalg.scalars import root
from jaxgm.mixtures._rule import Rule
from .reverse import invert, mean_score, product

Path = Callable[[Array], tuple[Array, Array, Array]]


# This share of its mean is added to the squared speed, so that the pace does not bunch up.
_EVENNESS = 0.003


class Grid(NamedTuple):
    """A rule in time. The last axis of each array is the nodes.

    Attributes:
        t: from 0 to 1.
        spans: their weights.
        turns: [k + 1, k + 1, nodes], a rotation of the points for each, so that errors average out.
    """

    t: Any
    spans: Any
    turns: Any


@cache
def grid(nodes: int, k: int, dtype: np.dtype) -> Grid:
    """Gauss's, for an even number of nodes. It is the same backwards."""
    x, weights = np.polynomial.legendre.leggauss(nodes)
    turns = np.tile(np.eye(k + 1), (nodes // 2, 1, 1))
    # The frame's first axis matters most, and the rule is best along it. Past a plane, it stays.
    free = k - (k > 2)
    draws = np.random.default_rng(nodes).normal(size=(nodes // 2, free, free))
    turns[:, -free:, -free:] = np.linalg.qr(draws).Q
    return Grid(*(x.astype(dtype) for x in ((1 + x) / 2, weights / 2, np.r_[turns, turns[::-1]].T)))


def squared_speeds(path: Path, nodes: Grid) -> tuple[Callable[[Rule], Array], Array]:
    """∫ ṗ² / p at the `nodes` by a copy of the rule, and its value if draws had labels.

    A component's score is sᵢ = ∂ₜ log (wᵢ pᵢ). The mixture's is their mean under the
    responsibilities. The labelled value, Σ wᵢ E sᵢ², has a closed form. The rule gives only the
    ratio of the two, so it is exact for components that do not overlap. The mass need not be 1.
    """
    t, spans, turns = map(jnp.asarray, nodes)
    (w, *factors), (dw, *rates) = jax.jvp(path, (t,), (jnp.ones_like(t),))
    m, size = len(w), len(factors[0])
    base, local, base_rate, local_rate = (x.reshape(size, size, -1) for x in factors + rates)
    # Where a weight touches 0 the speed dips briefly. A node there must not stand for its span.
    rate = dw / jnp.sqrt(w)
    w = jnp.hypot(w, (rate * spans[None] / 4) ** 2)
    g, growth = product(base, local), (rate / jnp.sqrt(w)).ravel()
    inverse = invert(g)
    velocity = product(inverse, product(base_rate, local) + product(base, local_rate))
    identity = dense.identity(g)
    corner = identity[:1] * identity[:, :1]
    labelled = growth**2 + ((1 + identity) * velocity**2).sum((0, 1))
    labelled = (w * labelled.reshape(w.shape)).sum(0)
    # A component's log density and its score are quadratic forms in (1, y), for its own whitened y.
    level = jnp.log(w).ravel() - jnp.log(abs(dense.diagonal(g))).sum(0)
    own = velocity + corner * (growth - dense.diagonal(velocity).sum(0))[None, None]

    def spread(x: Array, axis: int) -> Array:
        """To the lanes [j, i, times], for the points of component i under the density of j."""
        x = jnp.expand_dims(x.reshape(*x.shape[:2], m, -1), axis)
        return lax.collapse(jnp.broadcast_to(x, (*x.shape[:2], m, m, len(t))), 2)

    relative = product(spread(inverse, 3), spread(product(g, jnp.tile(turns, m)), 2))
    scores = product(dense.transpose(relative), product(spread(own, 3), relative))
    logs = corner * spread(level[None, None], 3) - product(dense.transpose(relative), relative) / 2

    # Each component at its own points, which are turned.
    own = scores.reshape(size, size, m * m, -1)[:, :, :: m + 1].reshape(own.shape)

    def by(copy: Rule) -> Array:
        z = jnp.concatenate([copy.points, -copy.points]).T
        z = jnp.concatenate([jnp.ones_like(z[:1]), z])
        monomials = lax.collapse(z[:, None] * z[None], 0, 2)

        def at_points(forms: Array) -> Array:
            return (lax.collapse(forms, 0, 2).T @ monomials).reshape(-1, w.size, z.shape[1])

        mean = mean_score(at_points(logs), at_points(scores))
        hidden, shown = (
            (w * (x**2 @ copy.masses).reshape(w.shape)).sum(0) for x in (mean, at_points(own)[0])
        )
        return labelled * hidden / jnp.where(shown > 0, shown, 1)

    return by, labelled


def squared_length(speeds: Array, nodes: Grid) -> Array:
    """From squared speeds, with a small charge for an uneven pace."""
    return (root(speeds + _EVENNESS * (speeds @ nodes.spans)) @ nodes.spans) ** 2 / (1 + _EVENNESS)


def on_sphere(length: Array) -> Array:
    """From the length of a path whose total mass is free, that among mixtures of mass 1.

    The first is a chord of the second, on a sphere of radius 2.
    """
    return 4 * jnp.arcsin(jnp.minimum(length / 4, 1))
