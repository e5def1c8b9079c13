"""Descent to a local minimum of the lifted length, by trust-region Newton steps on the twist."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgm._distances.lift import length_slope, squared_length
from jaxgm._geodesics.model import quadratic_model
from jaxgm._linalg import dense
from jaxgm._linalg.decompose import singular_value_error, svd
from jaxgm._linalg.scalars import epsilon

# Past this ratio of the largest scale to the smallest, the costlier preconditioner pays.
_GRADED_RATIO = 100
# Ordinary pairs take 2 to 4 steps, and far ones tens.
_MAX_STEPS = 1000
# A step is kept if it gains `_KEEP` of what the model predicted. The trust region shrinks if it
# gains under `_POOR`, and grows if it gains over `_GOOD`.
_KEEP, _POOR, _GOOD = 1e-3, 0.25, 0.7
_SHRINK, _GROW = 0.35, 2.5
# Valleys narrow as the largest κ grows past this.
_WIDE_KAPPA = 30
# Steps to take in a row once their gain is too small to tell from rounding.
_BLIND_STEPS = 3
# The least that conjugate gradients reduces a squared residual by.
_FORCING = 1e-3


class Descent(NamedTuple):
    """The state of a descent. `lifted` and `value` are the best so far; `move` is tried next."""

    lifted: Array
    value: Array
    noise: Array  # The rounding error in `value`.
    residual: Array  # The Newton decrement, squared.
    steps: Array
    active: Array
    basis: Array
    move: Array
    slope: Array  # The model predicts that `move` gains slope - bend.
    bend: Array
    size: Array  # The length of `move`, in the norm of the trust region.
    radius: Array
    blind: Array

    @property
    def unfinished(self) -> Array:
        return self.active | (self.steps >= _MAX_STEPS)


def begin(start: Array, active: Array) -> Descent:
    """A descent from K = `start`, before its first step."""
    zero, none = jnp.zeros_like(start[0, 0]), jnp.zeros_like(active, jnp.int32)
    return Descent(
        lifted=start,
        value=zero + jnp.inf,
        noise=zero,
        residual=zero,
        steps=none,
        active=active,
        basis=jnp.broadcast_to(dense.identity(start), start.shape),
        move=jnp.zeros_like(start),
        slope=zero,
        bend=zero,
        size=zero,
        radius=zero,
        blind=none,
    )


def restarted(old: Descent, lanes: Array, start: Array) -> Descent:
    """With a new descent in these lanes. Its first step overwrites the rest of the state."""
    new = begin(start, lanes)
    needed = "lifted", "value", "steps", "active", "basis", "move", "blind"
    return old._replace(
        **{x: dense.select(lanes, getattr(new, x), getattr(old, x)) for x in needed}
    )


def step(mean: Array, scales: Array, tolerance: float, old: Descent) -> Descent:
    """One step in each active lane, in a frame where L = diag(`scales`).

    A lane is finished when a Newton step gains under `tolerance` times the value. That step is
    taken too.
    """
    chol, reciprocal = dense.identity(mean) * scales[None], 1 / scales
    graded = scales.max(0) > _GRADED_RATIO * scales.min(0)
    trial = old.lifted + old.move
    factors = svd(trial, old.basis, old.active, tolerance)
    slope = length_slope(factors.s)
    value = squared_length(mean, chol, trial, factors.s, slope)
    noise = dense.dot(slope, singular_value_error(trial, factors))

    # In a narrow, curved valley a small Newton step can lie well short of the minimum.
    narrowness = jnp.maximum(factors.s.max(0) / _WIDE_KAPPA, 1) ** 2
    enough = value * jnp.maximum(tolerance / narrowness, epsilon(value) / 16)

    first, predicted = old.steps == 0, old.slope - old.bend
    inside, unseen = old.size < 0.99 * old.radius, predicted <= old.noise
    quality = jnp.where(
        inside & unseen & (value <= old.value + noise), 1, (old.value - value) / predicted
    )
    kept = old.active & (first | (quality > _KEEP))
    radius = jnp.where((quality > _GOOD) & ~inside, _GROW * old.radius, old.radius)
    radius = jnp.where(quality > _POOR, radius, _SHRINK * old.size)
    radius = jnp.where(first, jnp.sqrt(value), radius)
    blind = jnp.where(unseen, old.blind + jnp.int32(~first & (inside | ~kept)), 0)

    def target(size: Array) -> Array:
        floor = enough * tolerance**0.6 + (4 * len(mean) * epsilon(value)) ** 2
        wanted = jnp.maximum(size * jnp.minimum(_FORCING, size / value), floor)
        return jnp.where(kept, wanted, jnp.inf)

    model = quadratic_model(factors, slope, reciprocal[:, None] * factors.v)
    newton = model.minimise(-model.gradient, graded & kept, target, radius)
    twist = dense.skew_part(dense.congruence(factors.u, newton.x))
    descent = -dense.dot(model.gradient, newton.x)
    bend = (descent - dense.dot(newton.residual, newton.x)) / 2
    last = kept & ~newton.truncated & (descent - bend <= enough)
    ends = (
        last | (first & jnp.isnan(value)) | (blind >= _BLIND_STEPS) | (old.steps + 1 >= _MAX_STEPS)
    )

    choose = partial(dense.select, kept)
    # A step that was not kept is tried again, shorter.
    move = choose(twist * reciprocal[None], _SHRINK * old.move)
    return Descent(
        lifted=choose(trial + jnp.where(last[None, None], move, 0), old.lifted),
        value=choose(value - jnp.where(last, descent - bend, 0), old.value),
        noise=choose(noise, old.noise),
        residual=choose(newton.initial_size, old.residual),
        steps=old.steps + jnp.int32(old.active),
        active=old.active & ~ends,
        basis=choose(factors.u, old.basis),
        move=move,
        slope=choose(descent, _SHRINK * old.slope),
        bend=choose(bend, _SHRINK**2 * old.bend),
        size=choose(jnp.sqrt(newton.reach), radius),
        radius=radius,
        blind=blind,
    )
