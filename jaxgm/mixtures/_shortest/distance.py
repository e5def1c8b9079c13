"""The Fisher-Rao distance between mixtures, and the path that has that length.

Components of different dimensions do not overlap. So each dimension has a search of its own, and
the closed form joins them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._distances.formula import each_item
from jaxgm._distances.traits import declare
from jaxgm._geometry.fisher_rao import distance as of_gaussians
from jaxgm._geometry.solution import Status
from jaxgm._linalg.scalars import nan_unless, root
from jaxgm._runtime import host
from jaxgm._runtime.batching import itemwise
from jaxgm._types import Gaussian, Mixture
from jaxgm._types.mixture import MIXTURE
from jaxgm.mixtures._arguments import (
    Group,
    aligned,
    as_share,
    by_dimension,
    crossed,
    without_derivative,
)
from jaxgm.mixtures._join import along_chord, amplitudes, squared_join
from .batches import one_by_one
from .gradient import with_gradient
from .solver import Found, shortest_path
from .travel import travel


class Solution(NamedTuple):
    """The shortest path that was found from a to b. Every field has the batch shape of the pair.

    Attributes:
        distance: its length, or NaN if the solve failed.
        error: an estimate of the error in that length. It cannot allow for a shorter path that no
            start leads to.
        status: a `gm.Status`, as an integer array.
        steps: the optimizer's, over all the starts. It is 0 where a closed form gave the answer.
    """

    distance: Array
    error: Array
    status: Array
    steps: Array

    @property
    def converged(self) -> Array:
        """Whether `distance` holds an answer."""
        return self.status == int(Status.CONVERGED)


@each_item()
def _groups(a: Mixture, b: Mixture) -> tuple[list[Group], Array]:
    """And whether each pair is valid."""
    a, b = aligned(a=a, b=b)
    batch = jnp.broadcast_shapes(a.batch_shape, b.batch_shape)
    a, b = a._broadcast_to(batch), b._broadcast_to(batch)
    finite = [
        jnp.isfinite(x).all(tuple(range(len(batch), x.ndim))) for x in jax.tree.leaves((a, b))
    ]
    return by_dimension(a, b), jnp.stack(finite).all(0)


def _firsts(group: Group) -> tuple[Gaussian, Gaussian]:
    return group.a.components[..., 0], group.b.components[..., 0]


def _find(a: Mixture, b: Mixture) -> Found:
    # Apart from the search, the table is compiled once for all counts of components.
    return shortest_path(a, b, of_gaussians.fisher_rao(*crossed(a, b), squared=True))


def _solve_group(group: Group) -> tuple[Array, Found | None]:
    """The squared distance, and the search's account if it needed one."""
    if group.a.n_components == 1:
        return of_gaussians.fisher_rao(*_firsts(group), squared=True), None
    found = one_by_one(_find, (MIXTURE, MIXTURE), group.a, group.b)
    return with_gradient(found.square, found, group.a, group.b), found


def _joined(valid: Array, *parts: tuple) -> tuple[Array, Solution]:
    """From each group's weights, squared distance and account."""

    def filled(w: Array, v: Array, square: Array, account: tuple | None) -> tuple:
        if account is None:
            status = jnp.where(jnp.isnan(square), int(Status.OUT_OF_RANGE), 0).astype(jnp.int32)
            account = jnp.zeros_like(square), status, jnp.zeros_like(status)
        return w, v, square, *account

    columns = zip(*(filled(*part) for part in parts), strict=True)
    w, v, squares, errors, statuses, steps = (jnp.stack(x, -1) for x in columns)
    status = jnp.where(valid, statuses.max(-1), int(Status.INVALID_INPUT))
    square = nan_unless(status == 0, squared_join(w, v, squares))
    error = root(squared_join(w, v, (root(squares) + errors) ** 2))
    error = jnp.where(errors.any(-1), error - root(square), 0 * square)
    return square, Solution(root(square), jax.lax.stop_gradient(error), status, steps.sum(-1))


def _solve(a: Mixture, b: Mixture) -> tuple[list[Group], list[tuple], tuple[Array, Solution]]:
    groups, valid = _groups(a, b)
    solved = list(map(_solve_group, groups))
    parts = [
        (*group[2:], square, found and (found.error, found.status, found.steps))
        for group, (square, found) in zip(groups, solved, strict=True)
    ]
    return groups, solved, _each(_joined, valid, *parts)


def _each(function: Callable[..., Any], *numbers: Any) -> Any:
    return itemwise(function, jax.tree.map(lambda _: 0, numbers))(*numbers)


def solve(a: Mixture, b: Mixture) -> Solution:
    """The `Solution` behind `fisher_rao`: the distance, its error, and how the search ended."""
    return _solve(a, b)[2][1]


@declare(symmetric=True, costly=True)
def fisher_rao(a: Mixture, b: Mixture, squared: bool = False) -> Array:
    """The Fisher-Rao distance: the length of the shortest path of mixtures from `a` to `b`.

    The path has as many components as the larger of the two. It is searched for from several
    pairings, unless no two components share a dimension or the `bounds` meet. Where the search
    fails, the value and its gradient are NaN. `solve` says why, and estimates the error.

    A distance that is searched for has first derivatives only.
    """
    square, solution = _solve(a, b)[2]
    return square if squared else solution.distance


def _progress(t: Array, distance: Array, *parts: tuple[Array, ...]) -> list[tuple[Array, Array]]:
    """Each group's weight, and the share of its own path that it has come."""
    leaving, arriving = amplitudes(distance, t)
    moved = [along_chord(root(w) * leaving, root(v) * arriving, root(d2)) for w, v, d2 in parts]
    if len(parts) == 1:
        moved = [(nan_unless(distance >= 0, 1 + 0 * t), t + jnp.zeros_like(distance))]
    total = sum(mass for mass, _ in moved)
    return [(mass / total, jnp.nan_to_num(share)) for mass, share in moved]


def _assembled(masses: tuple[Array, ...], paths: list[Mixture]) -> Mixture:
    """In NumPy or JAX. Where a mass is NaN, so is the mixture."""
    xp = masses[0].__array_namespace__()

    def spoilt(x: Array) -> Array:
        return x + 0 * masses[0][..., *(None,) * (x.ndim - masses[0].ndim)]

    weights = [mass[..., None] * x.weights for mass, x in zip(masses, paths, strict=True)]
    parts = [jax.tree.map(spoilt, x.components) for x in paths]
    listed = tuple(
        Gaussian._unchecked(p.mean[..., i, :], p.chol[..., i, :, :])
        for p in parts
        for i in range(p.batch_shape[-1])
    )
    return Mixture._unchecked(xp.concat(weights, axis=-1), parts[0] if len(parts) == 1 else listed)


def geodesic(a: Mixture, b: Mixture, t: ArrayLike) -> Mixture:
    """The mixture a share `t` of the way along the path whose length is `fisher_rao`.

    `t` is from 0 to 1, and broadcasts against the batch. Each pair is solved once, however many
    times are asked for. At the ends it has the densities of `a` and `b`, though its components may
    be split or in another order. It has derivatives in `t` only.
    """
    ends = without_derivative((a, b), "`mixtures.geodesic` has derivatives in `t` only.")
    groups, solved, (_, solution) = _solve(*ends)
    share = as_share(t, solution.distance.dtype, a=a.batch_shape, b=b.batch_shape)
    parts = [(*group[2:], square) for group, (square, _) in zip(groups, solved, strict=True)]
    masses, shares = zip(*_each(_progress, share, solution.distance, *parts), strict=True)

    def inside(group: Group, found: Found | None, share: Array) -> Mixture:
        if found is None:
            return Mixture(np.ones(1, share.dtype), [of_gaussians.geodesic(*_firsts(group), share)])
        return travel(found, share)

    paths = list(map(inside, groups, (found for _, found in solved), shares))
    return host.in_numpy(_assembled, masses, paths)
