"""k-means, where the items and the centres are Gaussians."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm import _validation as check
from jaxgm._collections import metrics
from jaxgm._collections.barycenter import MAX_STEPS, Groups, check_metric, checked_weights, descend
from jaxgm._collections.metrics import Metric
from jaxgm._collections.nearest import nearest
from jaxgm._collections.pairwise import pairwise
from jaxgm._collections.tiles import rows_of
from jaxgm._distances.divergences import kl
from jaxgm._gaussian import Gaussian
from jaxgm._geodesics.shortest import fisher_rao
from jaxgm._mesh import to_host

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


@partial(jax.jit, static_argnums=0)
def _recentred(
    metric: Metric, items: Gaussian, weights: Array, labels: Array, centres: Gaussian, steps: int
) -> tuple[Gaussian, Array]:
    totals = jax.ops.segment_sum(weights, labels, len(centres))
    groups = Groups(items, weights / totals[labels], labels, len(centres))
    leaves, reached = descend(metric, groups, centres._leaves, steps)
    return Gaussian._unchecked(*leaves), reached.all()


def _costs(metric: Metric, distances: Array) -> np.ndarray:
    return np.asarray(distances) ** (1 if metric is kl else 2)


def _seeds(
    rng: np.random.Generator, metric: Metric, items: Gaussian, weights: np.ndarray, count: int
) -> Gaussian:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007). It stops if every item is a seed."""
    least = np.full(len(items), np.inf)
    chosen: list[int] = []
    while len(chosen) < count and (weights * (least > 0)).any():
        # A pair that is too far apart to solve is the best of all to seed next.
        unreached = weights * np.isinf(least)
        chances = unreached if unreached.any() else weights * np.nan_to_num(least)
        tried = rng.choice(len(items), 2 + int(np.log(count)), p=chances / chances.sum())
        table = np.fmin(
            _costs(metric, pairwise(metric, items, rows_of(items, tried))), least[:, None]
        )
        best = int((weights @ np.minimum(table, 1e200)).argmin())
        least = table[:, best]
        chosen.append(tried[best])
    return rows_of(items, np.array(chosen))


def _refilled(
    items: Gaussian, weights: np.ndarray, costs: np.ndarray, labels: np.ndarray, centres: Gaussian
) -> tuple[np.ndarray, Gaussian]:
    """Each empty cluster takes over one of the worst-served items."""
    empty = np.flatnonzero(np.bincount(labels, weights, len(centres)) == 0)
    if not len(empty):
        return labels, centres
    worst, labels = np.argsort(-weights * costs, kind="stable")[: len(empty)], labels.copy()
    labels[worst] = empty
    return labels, jax.tree.map(lambda c, x: jnp.asarray(c).at[empty].set(x[worst]), centres, items)


def _lloyd(
    metric: Metric, items: Gaussian, weights: np.ndarray, centres: Gaussian, max_steps: int
) -> Clustering:
    previous, reached, stuck = np.zeros(0), False, False
    for step in range(max_steps + 1):
        distances, found = nearest(metric, items, centres, 1, progress=False)
        labels, costs = np.asarray(found)[:, 0], _costs(metric, distances)[:, 0]
        check.refuse(
            labels < 0,
            "gaussians",
            "is too far from the centres to solve. Use float64, or more clusters.",
        )
        steady = np.array_equal(labels, previous)
        if (steady and reached) or stuck or step == max_steps:
            break
        previous = labels
        labels, centres = _refilled(items, weights, costs, labels, centres)
        steps = MAX_STEPS if steady else _ROUGH_STEPS
        centres, done = _recentred(
            metric, items, weights.astype(items.dtype), labels, centres, steps
        )
        reached = steady and bool(done)
        stuck = steady and not reached
    inertia = jnp.asarray(weights @ costs, items.dtype)
    return Clustering(jax.device_put(centres), found[:, 0], inertia, steady and reached, step)


def kmeans(
    key: Array,
    gaussians: Gaussian,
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
        metric: `fisher_rao`, `wasserstein` or `kl`, from an item to its centre.
        weights: [n], non-negative.
        restarts: how many starts to run. The result with the least inertia is returned.
        max_steps: for each start.
    """
    metric, mass = check_metric(metric), checked_weights(gaussians, weights)
    metrics.check_collection("gaussians", gaussians)
    if check.is_traced(gaussians, mass):
        raise TypeError("`kmeans` loops on the host, so it cannot run under `jit` or `grad`.")
    items = to_host(check.in_one_dtype(gaussians))
    mass = np.asarray(mass, float).reshape(len(gaussians))
    check.refuse(~np.isfinite(items.chol).all((1, 2)), "gaussians", check.NOT_FINITE)
    if not check.whole_number("n_clusters", n_clusters, 1) <= len(items):
        raise ValueError(f"`n_clusters` is {n_clusters}, but there are {len(items)} Gaussians.")
    rng, max_steps = (
        np.random.default_rng(check.key_words(key)),
        check.whole_number("max_steps", max_steps, 0),
    )
    runs = (
        _lloyd(metric, items, mass, _seeds(rng, metric, items, mass, n_clusters), max_steps)
        for _ in range(check.whole_number("restarts", restarts, 1))
    )
    return min(runs, key=lambda run: float(run.inertia))
