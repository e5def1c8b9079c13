"""Descent to a local minimum of the lifted length, by trust-region Newton steps on the twist.

The method is Nocedal and Wright's Algorithm 4.1. K is linear in the twist, so the state holds K
alone. All is on lanes, in the frame of a `Pair`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgm._distances.lift import length_slope, squared_length
from jaxgm._linalg import dense, long_row, loops
from jaxgm._linalg.methods import SOLVER_IN_REGISTERS
from jaxgm._linalg.registers.marking import in_registers
from jaxgm._linalg.scalars import epsilon
from .frame import Pair
from .model import Model, quadratic_model
from .preconditioner import FEW_UNKNOWNS, Axes

_MAX_STEPS = 1000  # Ordinary pairs take 2 to 4, and far ones tens.
# A step is accepted if it gains `_ACCEPT` of what the model predicted. The trust region shrinks if
# it gains under `_POOR`, and grows if it gains over `_GOOD`. The last four are near the
# book's 0.25, 0.75, 0.25 and 2.
_ACCEPT, _POOR, _GOOD, _SHRINK, _GROW = 1e-3, 0.25, 0.7, 0.35, 2.5
_MAX_IDLE = 3  # Steps in a row whose gain is too small to tell from rounding.
_FORCING = 1e-3  # Conjugate gradients reduces its squared residual by at least this factor.
_WIDE_KAPPA = 2  # Where a pair is `verging`, the valleys narrow as the largest κ grows past this.


Tolerance = Array | float  # See `step`. It may differ between lanes.


class Point(NamedTuple):
    lifted: Array  # K.
    value: Array  # The squared length.
    noise: Array  # The rounding error in `value`.
    basis: Array  # The left singular vectors of K, from which the next decomposition starts.


class Proposal(NamedTuple):
    """A step to try. The model predicts that it gains `linear - quadratic`."""

    change: Array  # In K.
    linear: Array
    quadratic: Array
    length: Array  # In the norm of the trust region.

    @property
    def gain(self) -> Array:
        return self.linear - self.quadratic

    def scaled(self, s: float) -> "Proposal":
        return Proposal(s * self.change, s * self.linear, s**2 * self.quadratic, s * self.length)


class Descent(NamedTuple):
    best: Point
    proposal: Proposal
    axes: Axes  # The last model's.
    radius: Array  # Of the trust region.
    residual: Array  # The squared size of the gradient at `best`.
    steps: Array
    idle: Array  # See `_MAX_IDLE`.
    active: Array

    @property
    def unfinished(self) -> Array:
        return self.active | (self.steps >= _MAX_STEPS)


def begin(start: Array, active: Array, basis: Array | None = None) -> Descent:
    """A descent from K = `start`. Its first step goes nowhere, and so evaluates that.

    One that is given a guess at its `basis` is near its end already, and does without `Axes`.
    """
    zero, none = jnp.zeros_like(start[0, 0]), jnp.zeros_like(active, jnp.int32)
    unit = jnp.broadcast_to(dense.identity(start), start.shape)
    axes = unit if basis is None and len(start) > FEW_UNKNOWNS else None
    best = Point(start, zero + jnp.inf, zero, unit if basis is None else basis)
    stay = Proposal(jnp.zeros_like(start), zero, zero, zero)
    return Descent(best, stay, axes, zero, zero, none, none, active)


def restarted(old: Descent, lanes: Array, start: Array) -> Descent:
    """With a new descent in these lanes. What its first step will overwrite is left as it was."""
    new = dense.select(lanes, begin(start, lanes), old)
    stay = old.proposal._replace(change=new.proposal.change)
    return new._replace(proposal=stay, radius=old.radius, residual=old.residual)


def for_the_value(rtol: float) -> float:
    """The `tolerance` for d alone. A last step that gains a share g leaves an error near g^1.5."""
    return (rtol / 100) ** (2 / 3)


def descend(
    pair: Pair, tolerance: Tolerance, start: Descent, goes_on: Callable[[Descent], Array]
) -> Descent:
    """The solver's main loop. It ends when no lane is active, if the caller `goes_on` so long."""
    body = partial(step, pair, tolerance)
    loop = partial(loops.while_loop, lambda now: now.active.any() & goes_on(now), body, start)
    return in_registers(loop, pair.mean, SOLVER_IN_REGISTERS)


def step(pair: Pair, tolerance: Tolerance, old: Descent) -> Descent:
    """One step in each active lane.

    A lane has converged when a whole Newton step would gain under `tolerance` times the value. It
    also stops when rounding hides its gains, at NaN, and at `_MAX_STEPS`.
    """
    trial, model = _evaluate(pair, tolerance, old)
    accepted, radius, idle = _accept(old, trial)
    proposal, residual, converged = _propose(pair, tolerance, trial, model, radius, accepted)

    again = old.best, old.proposal.scaled(_SHRINK), old.residual
    best, proposal, residual = dense.select(accepted, (trial, proposal, residual), again)
    # The last step is too small to need evaluating, so it is taken on the model's word.
    last = best._replace(lifted=best.lifted + proposal.change, value=best.value - proposal.gain)
    best = dense.select(converged, last, best)

    steps = old.steps + jnp.int32(old.active)
    stops = (accepted & jnp.isnan(trial.value)) | (idle >= _MAX_IDLE) | (steps >= _MAX_STEPS)
    active = old.active & ~converged & ~stops
    return Descent(best, proposal, model.axes, radius, residual, steps, idle, active)


def _evaluate(pair: Pair, tolerance: Tolerance, old: Descent) -> tuple[Point, Model]:
    """The squared length where the proposal leads, and its gradient and Hessian there."""
    lifted = old.best.lifted + old.proposal.change
    # What the SVD leaves undone shows in the gradient, however close the pair is.
    size = jnp.sqrt(dense.squared_norm(pair.mean) + dense.squared_norm(pair.scales - 1))
    factors = long_row.svd(lifted, old.best.basis, old.active, tolerance * jnp.minimum(size, 1))
    slope = length_slope(factors.s)
    value = squared_length(pair.mean, pair.chol, lifted, factors.s, slope)
    noise = dense.dot(slope, long_row.value_error(lifted, factors)) + 8 * epsilon(value) * value
    model = quadratic_model(factors, slope, pair.inverse_times(factors.v), old.axes, old.active)
    return Point(lifted, value, noise, factors.u), model


def _accept(old: Descent, trial: Point) -> tuple[Array, Array, Array]:
    """Whether to move to `trial`, the next radius, and the count of idle steps."""
    first, interior = old.steps == 0, old.proposal.length < 0.99 * old.radius
    ratio = (old.best.value - trial.value) / old.proposal.gain
    # Where rounding hides the gain, a whole Newton step is trusted unless it is clearly worse.
    hidden = old.proposal.gain <= old.best.noise
    no_worse = trial.value <= old.best.value + trial.noise
    ratio = jnp.where(hidden & interior & no_worse, 1, ratio)
    accepted = old.active & (first | (ratio > _ACCEPT))

    radius = jnp.where((ratio > _GOOD) & ~interior, _GROW * old.radius, old.radius)
    radius = jnp.where(ratio > _POOR, radius, _SHRINK * old.proposal.length)
    radius = jnp.where(first, jnp.sqrt(trial.value), radius)

    # A step that only the radius cut short may gain more once that has grown, so it is not idle.
    cut_short = accepted & ~interior
    idle = jnp.where(hidden, old.idle + jnp.int32(~first & ~cut_short), 0)
    return accepted, radius, idle


def _propose(
    pair: Pair, tolerance: Tolerance, at: Point, model: Model, radius: Array, wanted: Array
) -> tuple[Proposal, Array, Array]:
    """The model's minimum within `radius`, the gradient's squared size, and whether to stop."""
    # In a narrow, curved valley a small Newton step can lie well short of the minimum.
    narrowness = jnp.where(pair.verging, jnp.maximum(model.kappa.max(0) / _WIDE_KAPPA, 1), 1) ** 2
    k, eps = len(pair.mean), epsilon(pair.mean)
    negligible = at.value * jnp.maximum(tolerance / narrowness, eps / 16)

    def target(size: Array) -> Array:
        """Solve more exactly as the gradient falls: to well under `negligible`, or to rounding."""
        floor = negligible * jnp.maximum(tolerance, eps**0.5) + (4 * k * eps) ** 2
        forced = size * jnp.minimum(_FORCING, size / at.value)
        return jnp.where(wanted, jnp.maximum(forced, floor), jnp.inf)

    found = model.minimise(-model.gradient, target, radius)
    change = dense.matmul(dense.skew_part(dense.congruence(at.basis, found.x)), pair.inverse)
    linear = -dense.dot(model.gradient, found.x)
    quadratic = (linear - dense.dot(found.residual, found.x)) / 2
    proposal = Proposal(change, linear, quadratic, jnp.sqrt(found.x_x))
    return proposal, found.initial_size, wanted & ~found.truncated & (proposal.gain <= negligible)
