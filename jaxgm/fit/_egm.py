"""Expanding and approximate Gaussian mixtures (Avrithis and Kalantidis, ECCV 2012)."""

import os
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._mixture import Mixture
from jaxgm._validation import key_words, whole_number
from jaxgm.fit import _neighbors
from jaxgm.fit._driver import Progress, Run, digest, drive
from jaxgm.fit._em import REGULARIZATION
from jaxgm.fit._neighbors import Finder, Search, SearchName
from jaxgm.fit._phases import Method, first_memory
from jaxgm.fit._points import Block, Points
from jaxgm.fit._purge import squared_gaps
from jaxgm.fit._result import NO_HISTORY, Fit
from jaxgm.fit._start import GAUGE_ROWS, NARROW, from_mixture
from jaxgm.fit._state import State, on_host

_POINTS_PER_SEED = 16
_FEW_SEEDS = 256  # Small data gets up to this many, at one for every four points.
_MOST_DENSE_SEEDS = 2048  # Splits can add more.
_SEEDS_PER_WORD = 2
_SEEDING_ROUNDS = 4
MAX_DENSE_COMPONENTS = 2**17


def _seed_count(method: Method) -> int:
    n = method.points.n
    few = min(max(n // 4, min(n, 64) // 2), _FEW_SEEDS)
    if method.size:
        return min(n, max(few, _SEEDS_PER_WORD * method.size))
    count = max(few, n // _POINTS_PER_SEED)
    dense = min(count, _MOST_DENSE_SEEDS, max(few, 1 << count.bit_length() - 1))
    return count if count > _MOST_DENSE_SEEDS and method.is_sparse(dense) else dense


def _distinct(rows: np.ndarray) -> np.ndarray:
    return rows[list({row.tobytes(): i for i, row in enumerate(rows + 0)}.values())]


def _gaps(x: np.ndarray, seeds: np.ndarray, find: Finder) -> np.ndarray:
    """The squared distance from each of `x` to its nearest seed."""
    steps = x - seeds[np.asarray(find(x))[:, 0]]
    return np.einsum("ij,ij->i", steps, steps)


def _seeded(method: Method) -> State:
    """Points drawn in rounds, each in proportion to its squared distance from the earlier ones."""
    points, rng, count = method.points, np.random.default_rng(method.seed), _seed_count(method)
    # A large vocabulary is better for following the density of the points.
    rounds = 1 if method.size and count > _MOST_DENSE_SEEDS else min(count, _SEEDING_ROUNDS)
    nearest = np.full(points.n, np.inf)
    seeds: list[np.ndarray] = []

    def come_nearer(new: np.ndarray, find: Finder, _: None, block: Block) -> None:
        gaps = _gaps(np.asarray(block.points)[: block.count], new, find)
        nearest[block.rows] = np.minimum(nearest[block.rows], gaps)

    for part in np.array_split(range(count), rounds):
        if seeds:
            find = method.search_among(len(seeds[-1]))(seeds[-1], 1)
            points.fold(partial(come_nearer, seeds[-1], find), lambda: None)
        (open_rows,) = np.nonzero(nearest)
        if not len(open_rows):
            break
        race = rng.exponential(size=len(open_rows)) / (nearest[open_rows] if seeds else 1)
        winners = np.argpartition(race, min(len(part), len(race)) - 1)[: len(part)]
        seeds.append(_distinct(points.rows(np.sort(open_rows[winners]))))
    centres = np.concatenate(seeds)
    find = method.search_among(len(centres))(centres, 1)
    within = _gaps(points.rows(points.draw(rng, GAUGE_ROWS)), centres, find).mean() / points.dim
    return _equal_weights(points, centres, np.full(len(centres), NARROW * within))


def _one_for_each_point(method: Method) -> State:
    """The paper's start: σ is the distance to the nearest other point."""
    centres = _distinct(method.points.rows(slice(None)))
    near = _neighbors.among_themselves(method.search_among(len(centres)), centres, 2)
    gaps = squared_gaps(centres, np.arange(len(centres)), near).max(1)
    return _equal_weights(method.points, centres, gaps)


def _equal_weights(points: Points, centres: np.ndarray, variances: np.ndarray) -> State:
    weights = np.full(len(centres), 1 / len(centres), points.dtype)
    scales = np.sqrt(variances + points.gauged.floor.mean()).astype(points.dtype)
    return points.gauged.with_components(weights, centres, scales)


def _fit(
    key: Array,
    points: ArrayLike,
    init: Mixture | None,
    search: SearchName | Search,
    progress: Progress,
    checkpoint: str | os.PathLike | None,
    **settings: Any,
) -> Fit:
    for name in "tau", "expansion":
        settings[name] = float(settings[name])
        if not 0 <= settings[name] < 1:
            raise ValueError(f"`{name}` must be at least 0 and below 1, not {settings[name]}.")
    for name, least in ("size", 1), ("neighbors", 2), ("max_steps", 0):
        if settings[name] is not None:
            settings[name] = whole_number(name, settings[name], least)
    seed, finder = key_words(key), _neighbors.chosen(search)
    data = Points(points, None, REGULARIZATION)
    if settings["tol"] is None:
        settings["tol"] = data.dim * (1e-3 if settings["size"] else 1e-4)
    settings["tol"] = float(settings["tol"])
    method = Method(data, seed, search=finder, **settings)
    if (method.size or 0) > data.n:
        raise ValueError(f"`points` has {data.n} rows, fewer than the `size` of {method.size}.")

    def start() -> Run:
        count = init.n_components if isinstance(init, Mixture) else _seed_count(method)
        count = data.n if method.published and init is None else count
        if count > MAX_DENSE_COMPONENTS and not method.is_sparse(count):
            raise ValueError(
                f"{count:,} components are past egm's limit of {MAX_DENSE_COMPONENTS:,}. Use agm."
            )
        if init is not None:
            state = on_host(from_mixture(data.gauged, init, "spherical"))
        else:
            state = (_one_for_each_point if method.published else _seeded)(method)
        return Run(Fit(state.only(state.weights > 0), NO_HISTORY, 0, False), first_memory())

    task = {"method": "agm" if method.neighbors else "egm", "key": seed, "init": digest(init)}
    task |= settings | {"search": search if isinstance(search, str) else "a function"}
    return drive(start, method.advance, data, task, progress, checkpoint)


def egm(
    key: Array,
    points: ArrayLike,
    *,
    tau: float = 0.55,
    expansion: float = 0.2,
    size: int | None = None,
    init: Mixture | None = None,
    published: bool = False,
    max_steps: int = 200,
    tol: float | None = None,
    progress: Progress = True,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Fit spherical Gaussians to `points`, and choose how many.

    It starts with too many, lets each expand, and purges those that others explain. It then merges
    and splits as the evidence supports, and ends with plain EM. docs/fitting.md lists where this
    departs from the paper.

    Args:
        key: a `jax.random` key.
        points: [n, D], in comparable units. A memory-mapped array is read a block at a time.
        tau: a component is purged if it explains less than this share of itself.
        expansion: the least weight that a component's outer points have in its variance.
        size: ask for a vocabulary of about this many components, in place of the evidence's count.
            `tau` then has no effect.
        init: a Mixture to start from. Each covariance becomes the sphere of the same trace.
        published: use the paper's start and purge, and no merges or splits.
        max_steps: over all the phases.
        tol: the final EM stops once a step changes the mean log density by less than this. The
            default is 1e-4 for each dimension, or 1e-3 with a `size`.
        progress: True shows a bar on a terminal. A function is given the Fit before each step.
        checkpoint: an .npz to save to along the way. The same call again resumes from it.
    """
    settings = {"tau": tau, "expansion": expansion, "size": size, "published": bool(published)}
    settings |= {"neighbors": None, "max_steps": max_steps, "tol": tol}
    return _fit(key, points, init, "exact", progress, checkpoint, **settings)


def agm(
    key: Array,
    points: ArrayLike,
    *,
    neighbors: int = 8,
    search: SearchName | Search = "exact",
    tau: float = 0.55,
    expansion: float = 0.2,
    size: int | None = None,
    init: Mixture | None = None,
    published: bool = False,
    max_steps: int = 200,
    tol: float | None = None,
    progress: Progress = True,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """`egm` for many components: a point meets only its best few, and a component its nearest.

    A search adds a point's nearest means to those that it kept, and it keeps the best again. While
    there are no more components than `neighbors`, it is `egm`. The other arguments are `egm`'s.

    Args:
        neighbors: how many components each point keeps.
        search: "exact" looks at every mean, in JAX. "faiss" is approximate and sub-linear, and
            needs the faiss extra. Or your own `search(means, m)`, which returns a function from
            queries [q, D] to the indices [q, m] of near means, or -1. Threads call that at once.
    """
    settings = {"tau": tau, "expansion": expansion, "size": size, "published": bool(published)}
    settings |= {
        "neighbors": whole_number("neighbors", neighbors, 2),
        "max_steps": max_steps,
        "tol": tol,
    }
    return _fit(key, points, init, search, progress, checkpoint, **settings)
