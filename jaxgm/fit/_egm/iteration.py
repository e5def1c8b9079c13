"""One step of EGM or AGM: the E step, and then what the phase does to the components."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax.tree_util import Partial

from .._driver import Run
from .._passes import Pass
from .._points import Block
from .._result import NO_HISTORY, Fit, settled
from .._state import State, at_capacity, capacity
from . import weighing
from .method import Method, Moved, Phase, is_quiet


def begin(method: Method, state: State) -> Run:
    """The memory has the quiet steps in a row, the count at the last split, and AGM's `kept`."""
    fit = Fit(state.live(), NO_HISTORY, 0, False)
    return Run(fit, {"phase": Phase.EXPAND, "quiet": 0, "split_at": 0})


def _expect(method: Method, state: State, kept: np.ndarray | None, step: int, phase: Phase) -> Pass:
    scored = Pass(method.points, at_capacity(state))
    if method.neighbors is None or not method.is_sparse(len(state.weights)):
        # Few components are cheap, and a second kernel for them would take time to compile.
        many = capacity(len(state.weights)) > capacity(1)
        rough = many and phase != Phase.POLISH and method.rules.rough
        return scored.apart(rough=rough)
    m = method.neighbors
    if kept is None:
        kept = np.full((method.points.n, m), -1, np.int32)
    stale = ((kept >= 0).sum(1) <= m // 4) | method.rules.searches(step)
    find = method.accurate(method.search, state)(state.centres, m) if stale.any() else None

    def offers(block: Block) -> np.ndarray:
        fresh, (rows,) = np.full_like(kept[block.rows], -1), np.nonzero(stale[block.rows])
        if find and len(rows):
            fresh[rows] = find(np.asarray(block.points)[rows])
            if fresh.max() >= len(state.weights) or (fresh[rows] < 0).all(1).any():
                raise ValueError("`search` must find at least one of the means for each query.")
        return np.hstack([fresh, kept[block.rows]])

    return scored.among(offers, method.neighbors)


def _maximise(method: Method, scored: Pass, phase: Phase, count: int) -> Moved:
    """The M step, with the purge or the merges."""
    rules, expands = method.rules, phase == Phase.EXPAND
    variance = Partial(rules.variance, method.points.dtype.type(method.expansion))
    moved = Moved.alive(scored.maximised(variance if expands else None))
    if phase == Phase.WEIGH:
        moved = weighing.merged(method, moved)
        if is_quiet(count, len(moved.state.weights)):
            moved = weighing.without_the_needless(moved, scored)
    moved = moved._replace(state=rules.steadied(moved.state, method.points.n, phase))
    return moved.only(rules.purge(method, moved.state)) if expands else moved


def _split(method: Method, fit: Fit, labels: np.ndarray, memory: dict[str, Any]) -> State:
    """Once the merges are quiet. It brings `memory` up to date."""
    state, starts = fit.state, fit.history.n_components[0]
    # If merges undid the last splits, another round would go the same way.
    undone, memory["split_at"] = is_quiet(fit.n_components, memory["split_at"]), fit.n_components
    if undone or not weighing.may_split(state, method.points.n, starts):
        return state
    state, splits = weighing.split(method, state, labels, fit.steps)
    if "kept" in memory:
        memory["kept"] = weighing.kept_after(splits, labels, memory["kept"])
    return state


def advance(method: Method, run: Run) -> Run:
    fit, memory = run.fit, dict(run.memory)
    phase, before = Phase(memory["phase"]), fit.n_components
    scored = _expect(method, fit.state, memory.pop("kept", None), fit.steps, phase)
    fit = replace(fit, history=fit.history.plus(before, scored.log_likelihood))
    converged = phase == Phase.POLISH and memory["quiet"] > 0 and settled(fit.history, method.tol)
    if converged or fit.steps >= method.max_steps:
        return Run(replace(fit, converged=bool(converged)), {}, done=True)

    state, places = _maximise(method, scored, phase, before)
    if scored.all_own:
        memory["kept"] = places.astype(np.int32)[scored.kept]
    after = len(state.weights)
    memory["quiet"] = memory["quiet"] + 1 if is_quiet(before, after) else 0
    if phase == Phase.EXPAND:
        phase = method.rules.after_expanding(method, before, after, memory["quiet"])
    elif phase == Phase.WEIGH and memory["quiet"]:
        state = _split(method, replace(fit, state=state), places[scored.labels], memory)
        phase = Phase.POLISH if len(state.weights) == after else phase
    if phase != memory["phase"]:
        memory |= {"phase": phase, "quiet": 0}
    if phase == Phase.WEIGH:
        state = weighing.without_optimism(state, method.points.n)
    return Run(replace(fit, state=state, steps=fit.steps + 1), memory)
