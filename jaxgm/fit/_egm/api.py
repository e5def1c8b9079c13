"""`egm` and `agm`."""

import os
from functools import partial
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jaxgm._types import Mixture
from jaxgm._types.check import key_words, whole_number
from .. import _neighbors
from .._driver import Progress, Run, digest, drive
from .._em_start import from_mixture
from .._neighbors import Search, SearchName
from .._points import Points
from .._result import Fit
from . import departures, iteration, published
from .method import Method


def _fit(
    key: Array,
    points: ArrayLike,
    init: Mixture | None,
    resolution: ArrayLike | None,
    search: SearchName | Search,
    progress: Progress,
    checkpoint: str | os.PathLike | None,
    **settings: Any,
) -> Fit:
    settings["published"] = bool(settings["published"])
    for name in "tau", "expansion":
        settings[name] = float(settings[name])
        if not 0 <= settings[name] < 1:
            raise ValueError(f"`{name}` must be at least 0 and below 1, not {settings[name]}.")
    for name, least in ("size", 1), ("neighbors", 2), ("max_steps", 0):
        if settings[name] is not None:
            settings[name] = whole_number(name, settings[name], least)
    seed, finder = key_words(key), _neighbors.chosen(search)
    data = Points(points, resolution=resolution, as_given=settings["published"])
    if settings["tol"] is None:
        settings["tol"] = int(data.blank.dim) * (1e-3 if settings["size"] else 1e-4)
    settings["tol"] = float(settings["tol"])
    task = {"method": "agm" if settings["neighbors"] else "egm", "key": seed, "init": digest(init)}
    task |= settings | {"search": search if isinstance(search, str) else "a function"}
    rules = published.RULES if settings.pop("published") else departures.RULES
    if settings["size"]:
        rules = departures.down_to(settings["size"], rules)
    method = Method(data, seed, rules=rules, search=finder, **settings)
    if (method.size or 0) > data.n:
        raise ValueError(f"`points` has {data.n} rows, fewer than the `size` of {method.size}.")

    def start() -> Run:
        if init is None:
            return iteration.begin(method, rules.start(method))
        state = from_mixture(data.blank, init, "spherical")
        method.check_count(len(state.weights))
        return iteration.begin(method, state)

    return drive(start, partial(iteration.advance, method), data, task, progress, checkpoint)


def egm(
    key: Array,
    points: ArrayLike,
    *,
    tau: float = 0.55,
    expansion: float = 0.2,
    size: int | None = None,
    init: Mixture | None = None,
    published: bool = False,
    resolution: ArrayLike | None = None,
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
        resolution: as `em`'s. With `published` the default is 0.
        max_steps: over all the phases.
        tol: the final EM stops once a step changes the mean log density by less than this. The
            default is 1e-4 for each dimension, or 1e-3 with a `size`.
        progress: True shows a bar on a terminal. A function is given the Fit before each step.
        checkpoint: an .npz to save to along the way. The same call again resumes from it.
    """
    return _fit(**locals(), neighbors=None, search="exact")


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
    resolution: ArrayLike | None = None,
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
    neighbors = whole_number("neighbors", neighbors, 2)
    return _fit(**locals())
