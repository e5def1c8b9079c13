"""k-means, where the items and the centres are Gaussians."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._distances.merging import Groups
from jaxgm._distances.traits import Metric, Traits, traits_of
from jaxgm._geometry.fisher_rao.distance import fisher_rao
from jaxgm._runtime import host
from jaxgm._runtime.chunks import rows_of, select_rows
from jaxgm._runtime.compiling import jit
from jaxgm._runtime.devices import to_host
from jaxgm._types import Gaussian, are_diagonal, by_axis, check, from_axes
from . import arguments
from .barycenter import checked
from .descent import MAX_STEPS, descend
from .nearest import nearest
from .pairwise import pairwise
from .seeding import next_seed

_ROUGH_STEPS = 2  # While labels still change, a centre need not be reached.


class Clustering(NamedTuple):
    """The result of `kmeans`.

    Attributes:
        centers: the barycentres. With fewer distinct items than clusters, there are fewer.
        labels: [n], each item's nearest centre.
        inertia: the weighted sum of the squared distances to those (for `kl`, of the divergences).
        converged: whether the labels stopped changing before `max_steps`.
        steps: how many times the centres were moved.
    """

    centers: Gaussian
    labels: Array
    inertia: Array
    converged: bool
    steps: int


def _centres(
    traits: Traits, items: Any, shares: Any, labels: Any, centres: Gaussian, steps: int
) -> tuple[Gaussian, Any]:
    """With whether each is reached."""
    if are_diagonal(items):  # Each axis of each cluster is a group of its own.
        xp, k = shares.__array_namespace__(), items.dim
        axes, starts = jax.tree.map(lambda x: x.reshape(-1), (items, centres))
        labels = (k * labels[:, None] + xp.arange(k)[None]).ravel()
        found, reached = _centres(
            traits, by_axis(axes), xp.repeat(shares, k), labels, by_axis(starts), steps
        )
        return jax.tree.map(lambda x: x.reshape(-1, k), from_axes(found)), reached
    groups = Groups(items, shares, labels, len(centres))
    if traits.centre:
        centres = traits.centre(groups)
        return centres, abs(centres.chol) < np.inf
    assert traits.geometry
    rtol = check.tolerance(traits.rtol, items.dtype)
    return descend(traits.geometry, rtol, groups, centres, False, steps)


_compiled_centres = jit(0)(_centres)


def _recentred(
    traits: Traits, items: Gaussian, weights: Any, labels: np.ndarray, centres: Gaussian, steps: int
) -> tuple[Gaussian, bool]:
    move = _centres if host.suits(items) else _compiled_centres
    with np.errstate(all="ignore"):
        shares = (weights / np.bincount(labels, weights, len(centres))[labels]).astype(items.dtype)
        centres, reached = to_host(move(traits, items, shares, labels, centres, steps))
    return centres, bool(reached.all())


def _costs(metric: Metric, distances: Array) -> np.ndarray:
    return np.asarray(distances) ** (1 if traits_of(metric).squared else 2)


def _seeds(
    rng: np.random.Generator, metric: Metric, items: Gaussian, weights: np.ndarray, count: int
) -> Gaussian:
    """By k-means++. It stops early if every item is a seed."""

    def draw(size: int, chances: np.ndarray) -> np.ndarray:
        return rng.choice(len(items), size, p=chances / chances.sum())

    def costs(tried: np.ndarray) -> np.ndarray:
        return _costs(metric, pairwise(metric, items, rows_of(items, tried))).T

    least, seeds = np.full(len(items), np.inf), np.zeros(0, int)
    while len(seeds) < count and (weights * (least > 0)).any():
        seed, least = next_seed(draw, costs, weights, least, count)
        seeds = np.append(seeds, seed)
    return rows_of(items, seeds)


def _refilled(
    items: Gaussian, weights: np.ndarray, costs: np.ndarray, labels: np.ndarray, centres: Gaussian
) -> tuple[np.ndarray, Gaussian]:
    """Each empty cluster takes over one of the worst-served items."""
    empty = np.flatnonzero(np.bincount(labels, weights, len(centres)) == 0)
    if not len(empty):
        return labels, centres
    worst, labels = np.argsort(-weights * costs, kind="stable")[: len(empty)], labels.copy()
    labels[worst] = empty
    taken = np.full(len(centres), -1)
    taken[empty] = worst
    return labels, select_rows(taken >= 0, rows_of(items, taken), centres)


def _lloyd(
    metric: Metric, items: Gaussian, weights: np.ndarray, centres: Gaussian, max_steps: int
) -> Clustering:
    previous, reached, stuck = np.zeros(0), False, False
    for step in range(max_steps + 1):
        distances, found = nearest(metric, items, centres, 1, progress=False)
        labels, costs = np.asarray(found)[:, 0], _costs(metric, distances)[:, 0]
        too_far = "is too far from the centres to solve. Use float64, or more clusters."
        check.refuse(labels < 0, "gaussians", too_far)
        steady = np.array_equal(labels, previous)
        if (steady and reached) or stuck or step == max_steps:
            break
        previous = labels
        labels, centres = _refilled(items, weights, costs, labels, centres)
        steps = MAX_STEPS if steady else _ROUGH_STEPS
        centres, done = _recentred(traits_of(metric), items, weights, labels, centres, steps)
        reached = steady and done
        stuck = steady and not reached
    inertia = jnp.asarray(weights @ costs, items.dtype)
    centres, found = jax.device_put((centres, labels))
    return Clustering(centres, found, inertia, steady and reached, step)


def kmeans(
    key: Array,
    gaussians: Gaussian | Sequence[Gaussian],
    n_clusters: int,
    *,
    metric: Metric = fisher_rao,
    weights: ArrayLike | None = None,
    restarts: int = 1,
    max_steps: int = 300,
) -> Clustering:
    """Cluster a batch of Gaussians about their `barycenter`s, by Lloyd's algorithm. Not for `jit`.

    Args:
        key: a `jax.random` key, for the k-means++ starts.
        gaussians: a batch of at least `n_clusters`.
        n_clusters: how many centres.
        metric: as for `barycenter`, from an item to its centre.
        weights: [n], non-negative.
        restarts: how many starts to run. The result with the least inertia is returned.
        max_steps: for each start.
    """
    _, items, mass = checked(metric, gaussians, weights)
    arguments.check_collection("gaussians", items)
    if check.is_traced(items, mass):
        raise TypeError("`kmeans` loops on the host, so it cannot run under `jit` or `grad`.")
    items, mass = to_host(items), np.asarray(mass, float).reshape(len(items))
    for leaf in jax.tree.leaves(items):
        check.refuse(
            ~np.isfinite(leaf).reshape(len(leaf), -1).all(1), "gaussians", check.NOT_FINITE
        )
    if not check.whole_number("n_clusters", n_clusters, 1) <= len(items):
        raise ValueError(f"`n_clusters` is {n_clusters}, but there are {len(items)} Gaussians.")
    rng = np.random.default_rng(check.key_words(key))
    max_steps = check.whole_number("max_steps", max_steps, 0)
    runs = (
        _lloyd(metric, items, mass, _seeds(rng, metric, items, mass, n_clusters), max_steps)
        for _ in range(check.whole_number("restarts", restarts, 1))
    )
    return min(runs, key=lambda run: float(run.inertia))
