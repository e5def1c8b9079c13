"""`auto`: a search on a sample of the points, and then EM on all of them."""

import os
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._runtime.progress import terminal_bar
from jaxgm._runtime.threads import one_blas_thread
from jaxgm._types import check
from .._driver import Progress, Run, drive
from .._passes import Pass
from .._points import Points
from .._result import NO_HISTORY, Choice, Fit, settled
from .._state import State, log_constant
from .evidence import cholesky, posterior_mean
from .partition import Partition, Sample
from .search import Search

MAX_FULL_DIMENSION = 256
_MAX_STEPS, _TOL = 50, 1e-4  # For the steps on all the points.


def _sample_rows(dim: int) -> int:
    return min(max(2**22 // dim, 2**11), 2**15)


def _kinds(covariance: str | None, n: int, dim: int) -> list[str]:
    """The first is searched in full. A full covariance needs more points than columns."""
    if covariance is None:
        return ["full"] * (1 < dim <= min(n // 2, MAX_FULL_DIMENSION)) + ["diagonal"]
    if covariance == "full" and dim > min(n // 2, MAX_FULL_DIMENSION):
        raise ValueError(
            f"Full covariances take two rows for each column, and at most {MAX_FULL_DIMENSION} "
            f'columns, not {n} rows of {dim}. Use covariance="diagonal".'
        )
    return [covariance]


def _scales(blank: State, covariance: str, blocks: np.ndarray) -> np.ndarray:
    """A state's, from covariances in the columns that vary, as `evidence` has them."""
    factors, (varying,) = cholesky(blocks), np.nonzero(blank.varying)
    scales = np.tile(np.sqrt(blank.added), (len(blocks), 1))
    if covariance == "diagonal":
        scales[:, varying] = factors[..., 0, 0]
    else:
        scales = scales[..., None] * np.eye(len(blank.added), dtype=scales.dtype)
        scales[:, varying[:, None], varying] = factors[:, 0]
    return scales


def _blocks(state: State) -> np.ndarray:
    """The reverse of `_scales`."""
    scales = state.scales[:, state.varying].astype(np.float64)
    return (scales @ scales.mT)[:, None] if scales.ndim == 3 else scales[..., None, None] ** 2


def _state_of(blank: State, partition: Partition) -> State:
    """Heaviest first."""
    clusters, dtype = partition.clusters, blank.unit.dtype
    centres = np.zeros((len(partition), len(blank.origin)), dtype)
    centres[:, blank.varying] = clusters.means.reshape(len(partition), -1)
    scales = _scales(blank, partition.sample.covariance, partition.prior.covariances(clusters))
    state = blank.with_components(clusters.sizes.astype(dtype), centres, scales)
    return state.only(np.argsort(-clusters.sizes, kind="stable"))


def _shrunk(state: State, n: int, prior: dict[str, Any]) -> State:
    """From the most likely covariances, those that the search's prior gives."""
    sizes = n * state.weights.astype(np.float64)
    scatters = sizes[:, None, None, None] * _blocks(state)
    blocks = posterior_mean(prior["nu"], prior["shape"], np.maximum(sizes - 1, 0), scatters)
    return state._replace(scales=_scales(state, state.covariance, blocks))


def auto(
    key: Array,
    points: ArrayLike,
    *,
    covariance: Literal["full", "diagonal"] | None = None,
    max_components: int = 1000,
    resolution: ArrayLike | None = None,
    progress: Progress = True,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Fit a mixture to `points`, and choose its number of components and kind of covariance.

    It chooses the model of most evidence, which is the quantity that BIC approximates. The result's
    `choices` has the runners-up. Each covariance is drawn towards the others, as far as the points
    suggest that they are alike. No column's unit or origin matters.

    Args:
        key: a `jax.random` key. It only picks a sample to search, of 32,768 rows or of 4 million
            numbers, if there are more.
        points: [n, D]. A memory-mapped array is read a block at a time.
        covariance: "full" or "diagonal", to choose only the number.
        max_components: the most to choose.
        resolution: as `em`'s.
        progress: True shows a bar on a terminal. A function is given the Fit after the search, and
            before each step on all the points.
        checkpoint: an .npz to save to from then on. The same call again resumes from it.

    >>> import jax, numpy
    >>> heights = numpy.random.default_rng(0).normal([160, 190], 5, (500, 2)).round()
    >>> fit = gm.fit.auto(jax.random.key(0), heights.reshape(-1, 1))
    >>> sorted(fit.means[:, 0].round().tolist())
    [160.0, 190.0]
    """
    seed, most = check.key_words(key), check.whole_number("max_components", max_components, 1)
    if covariance is not None:
        check.one_of("covariance", covariance, ("full", "diagonal"))
    data = Points(points, resolution=resolution)
    blank, rows = data.blank, min(data.n, _sample_rows(data.dim))
    kinds = _kinds(covariance, rows, int(blank.dim))

    def start() -> Run:
        chosen = np.sort(np.random.default_rng(seed).choice(data.n, rows, replace=False))
        x, floor = (a[..., blank.varying].astype(float) for a in (data.rows(chosen), blank.floor))
        with one_blas_thread(), terminal_bar(progress is True, "models") as bar:
            leaders = Search(most, bar.update).run([Sample.of(x, floor, kind) for kind in kinds])
        best, offset = leaders[0], float(log_constant(blank))
        choices = (Choice(len(p), p.sample.covariance, p.evidence + rows * offset) for p in leaders)
        fit = Fit(_state_of(blank, best), NO_HISTORY, 0, False, choices=tuple(choices))
        if rows == data.n:
            return Run(fit, {"log_likelihood": best.log_likelihood() + offset})
        return Run(fit, {"nu": best.prior.nu, "shape": best.prior.shape})

    def advance(run: Run) -> Run:
        fit = run.fit
        if rows == data.n:  # The search has seen every point, so nothing need be compiled.
            history = fit.history.plus(fit.n_components, run.memory["log_likelihood"])
            return Run(replace(fit, history=history, converged=True), {}, done=True)
        scored = Pass(data, fit.state).over_all()
        fit = replace(fit, history=fit.history.plus(fit.n_components, scored.log_likelihood))
        if (converged := settled(fit.history, _TOL)) or fit.steps >= _MAX_STEPS:
            return Run(replace(fit, converged=converged), {}, done=True)
        state = _shrunk(scored.maximised().live(), data.n, run.memory)
        return run._replace(fit=replace(fit, state=state, steps=fit.steps + 1))

    task = {"method": "auto", "key": seed, "covariance": covariance, "max_components": most}
    return drive(start, advance, data, task, progress, checkpoint)
