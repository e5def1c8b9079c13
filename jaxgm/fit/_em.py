"""Expectation-maximisation, for a given number of components."""

import os
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxgm._linalg.scalars import nan_unless
from jaxgm._runtime.chunks import padded
from jaxgm._runtime.devices import by_rows, mesh_of, on_each_device, to_host
from jaxgm._runtime.sizes import ceiling_power
from jaxgm._types import check
from jaxgm._types.check import key_words, whole_number
from jaxgm._types.mixture import Mixture, shares
from . import _columns
from ._driver import Progress, Run, digest, drive
from ._e_step import Sums, expect
from ._em_start import from_mixture, seeded, seeding_rows
from ._m_step import maximise
from ._passes import em_steps
from ._points import REGULARIZATION, Points, as_weights, check_shape
from ._result import NO_HISTORY, Fit, settled
from ._state import COVARIANCES, State, log_constant, standardised

Covariance = Literal["full", "diagonal", "spherical"]
MAX_FULL_DIMENSION = 1024  # A point has D² / 2 features.


def _check_model(shape: tuple[int, ...], n_components: int, covariance: str) -> None:
    if shape[0] < whole_number("n_components", n_components, 1):
        raise ValueError(
            f"`points` has {shape[0]} rows that count, fewer than the {n_components} components."
        )
    check.one_of("covariance", covariance, COVARIANCES)
    if covariance == "full" and shape[1] > MAX_FULL_DIMENSION:
        raise ValueError(
            f"Full covariances take at most {MAX_FULL_DIMENSION} columns, not {shape[1]}. "
            'Use covariance="diagonal".'
        )


def _arrays(points: ArrayLike, weights: ArrayLike | None) -> tuple[Any, Any]:
    """The points, and their weights or None, fit to pass to `jit`."""
    (x,), dtype = check.as_arrays(points=points)
    check_shape(x)
    weights = as_weights(weights, len(x), dtype, raises=False)
    return x if x.dtype == dtype else check.cast(x, dtype), weights  # A cast copies the points.


def _shares(x: Array, weights: Array | None) -> Array:
    return shares(jnp.ones(len(x), x.dtype) if weights is None else weights)


def init(
    key: Array,
    points: ArrayLike,
    n_components: int,
    *,
    covariance: Covariance = "full",
    weights: ArrayLike | None = None,
    regularization: float = REGULARIZATION,
    resolution: ArrayLike | None = None,
) -> State:
    """A start for `step`, by k-means++ and k-means. The arguments are `em`'s.

    Its components are narrow, so the first step gives each the covariance of its cluster. This is a
    pure function for `jit` and `vmap`: bad values give NaN.
    """
    x, weights = _arrays(points, weights)
    _check_model(x.shape, n_components, covariance)
    if resolution is not None:
        resolution = _columns.as_steps(resolution, x.shape[1], x.dtype)
    return _placed_init(n_components, covariance, key, x, weights, regularization, resolution)


@jax.jit(static_argnums=(0, 1))
def _placed_init(
    n_components: int, covariance: str, key: Array, x: Array, weights: Any, *floors: Any
) -> State:
    start = partial(_init, n_components, covariance)
    return on_each_device(start, mesh_of(None, x), key, x, _shares(x, weights), *floors)


def _init(
    n_components: int,
    covariance: str,
    key: Array,
    x: Array,
    mass: Array,
    regularization: Array,
    steps: Array | None,
) -> State:
    scale_key, sample_key, seed_key = jax.random.split(key, 3)
    sample = x[jax.random.choice(scale_key, len(x), (_columns.SAMPLE_ROWS,), p=mass)]
    if steps is None:
        inspected = _columns.inspected_rows(*x.shape)
        steps = _columns.recorded_steps(x[inspected], mass[inspected])
    blank = _columns.blank_state(sample, jnp.ptp(x, 0), steps, regularization)
    ok = jnp.isfinite(x).all() & jnp.isfinite(mass).all()
    if len(x) > (rows := seeding_rows(n_components)):
        x, mass = x[jax.random.choice(sample_key, len(x), (rows,), p=mass)], jnp.ones(rows, x.dtype)
    state = seeded(seed_key, blank, standardised(x, blank), mass, n_components, covariance)
    return jax.tree.map(partial(nan_unless, ok), state)


def step(
    state: State, points: ArrayLike, weights: ArrayLike | None = None, *, mesh: Mesh | None = None
) -> tuple[State, Array]:
    """One step of EM: the next state, and the mean log density of `points` under this one.

    The points are shared among the devices of `mesh`, or those that they are spread over.

    >>> import jax
    >>> points = jax.numpy.array([[0.0], [2.0], [50.0], [52.0]])
    >>> state, _ = gm.fit.step(gm.fit.init(jax.random.key(0), points, 2), points)
    >>> sorted(state.means[:, 0].round(4).tolist())
    [1.0, 51.0]
    """
    x, weights = _arrays(points, weights)
    return _step(mesh_of(mesh, x), state, x, weights)


@jax.jit(static_argnums=0)
def _step(mesh: Any, state: State, x: Array, weights: Array | None) -> tuple[State, Array]:
    def add_up(rows: tuple[Array, Array], state: State) -> Sums:
        x, mass = rows
        return expect(state, standardised(x, state), mass.astype(state.unit.dtype), len(x))

    mass = _shares(x, weights)
    if x.shape[1] != len(state.origin):
        raise ValueError(
            f"`points` must have the state's {len(state.origin)} columns, not {x.shape[1]}."
        )
    sums = by_rows(add_up, mesh, (x, mass), state, add=True)
    constant = (mass.astype(state.unit.dtype) * log_constant(state, x)).sum()
    return maximise(state, sums), sums.log_likelihood + constant


def _seed(key: Array, points: Points, n_components: int, covariance: str) -> State:
    rows = seeding_rows(n_components)
    if points.n > rows:
        x = points.rows(points.draw(np.random.default_rng(key_words(key)), rows))
        mass = np.ones(rows, points.dtype)
    else:
        rows = max(1024, ceiling_power(2, points.n))  # Few sizes, so few compilations.
        x, mass = padded((points.rows(slice(None)), points.mass(slice(0, points.n))), rows, 0)
    return seeded(key, points.blank, x, mass, n_components, covariance)


def em(
    key: Array,
    points: ArrayLike,
    n_components: int,
    *,
    covariance: Covariance = "full",
    weights: ArrayLike | None = None,
    init: Mixture | None = None,
    restarts: int = 1,
    max_steps: int = 500,
    tol: float = 1e-4,
    regularization: float = REGULARIZATION,
    resolution: ArrayLike | None = None,
    progress: Progress = True,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Fit a mixture of `n_components` Gaussians to `points` by maximum likelihood.

    A component that is left with no points is dropped, so the result may have fewer.

    Args:
        key: a `jax.random` key, for the starts.
        points: [n, D]. A memory-mapped array is read a block at a time.
        n_components: at most n.
        covariance: "full", "diagonal" or "spherical".
        weights: [n], non-negative, in any units.
        init: a Mixture to start from, in place of k-means++.
        restarts: how many starts to fit. The most likely result is returned.
        max_steps: for each start.
        tol: stop once a step changes the mean log density by less than this, in nats.
        regularization: each variance gains this share of the squared gap between near points.
        resolution: the step to which the values were rounded, for all columns or for each. Each
            variance gains step² / 12. By default it is read from the values, and 0 means exact.
        progress: True shows a bar on a terminal. A function is given the Fit before each step.
        checkpoint: an .npz to save to along the way. The same call again resumes from it.

    >>> import jax
    >>> fit = gm.fit.em(jax.random.key(0), [[5]] * 50 + [[6]] * 50, 3)
    >>> fit.n_components, sorted(fit.means[:, 0].round(4).tolist())
    (2, [5.0, 6.0])
    """
    task = {
        "method": "em",
        "key": key_words(key),
        "n_components": whole_number("n_components", n_components, 1),
        "covariance": check.one_of("covariance", covariance, COVARIANCES),
        "init": digest(init),
        "restarts": whole_number("restarts", restarts, 1),
        "max_steps": whole_number("max_steps", max_steps, 0),
        "tol": float(tol),
        "regularization": float(regularization),
    }
    if init is not None and restarts > 1:
        raise ValueError("`init` is one start: pass it or `restarts`, not both.")
    data = Points(points, weights, regularization, resolution)
    _check_model((data.counted, data.dim), n_components, covariance)

    def start(restart: int = 0, best: dict[str, Any] | None = None) -> Run:
        if init is None:
            state = _seed(jax.random.fold_in(key, restart), data, n_components, covariance)
        else:
            state = from_mixture(data.blank, init, covariance)
        if len(state.weights) != n_components:
            raise ValueError(f"`init` has {len(state.weights)} components, not {n_components}.")
        fit = Fit(to_host(state), NO_HISTORY, 0, False, data.counted)
        return Run(fit, (best or {}) | {"restart": restart})

    def advance(run: Run) -> Run:
        fit, memory, _ = run
        most = 1 if callable(progress) else max_steps - fit.steps + 1
        last = fit.history.log_likelihood[-1] if fit.steps else -np.inf
        counts, scores, before, after = em_steps(data, fit.state, most, last, tol)
        history = fit.history.plus(counts, scores)
        # With rounded points the likelihood may rise and then fall, so one flat step shows little.
        steps, converged = len(history.n_components) - 1, settled(history, tol, 1 + data.is_rounded)
        if not converged and steps < max_steps:
            return Run(replace(fit, state=after, history=history, steps=steps + 1), memory)
        fit = replace(fit, state=before.live(), history=history, steps=steps, converged=converged)
        if memory["restart"] > 0:
            fit = max(Fit._from_arrays(memory), fit, key=lambda f: f.log_likelihood)
        if memory["restart"] + 1 == restarts:
            return Run(fit, {}, done=True)
        return start(int(memory["restart"]) + 1, fit._arrays())

    return drive(start, advance, data, task, progress, checkpoint)
