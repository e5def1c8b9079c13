"""Descent to a local minimum of the lifted length, by trust-region Newton steps on the twist.

A step changes K by U W Uᵀ L⁻ᵀ, where K = U diag(κ) Vᵀ and W is skew-symmetric. The Hessian in W is
applied, never formed, so an iteration of conjugate gradients costs O(k³).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.lift import length_bend, length_slope, squared_length
from jaxgm._linalg import dense
from jaxgm._linalg.conjugate_gradient import Iterate, conjugate_gradient
from jaxgm._linalg.decompose import SVD, singular_value_error, svd
from jaxgm._linalg.scalars import epsilon, stored
from jaxgm._linalg.spectral import divided_differences

# The slowest descent in experiments/search_for_shorter.py takes a fraction of this.
_MAX_STEPS = 1000
# A hurried descent gives up once it has taken this many steps and this share of its lanes is left.
_HURRIED_STEPS, _STRAGGLER_SHARE = 2, 1 / 8
# A step is kept if it gains `_KEEP` of what the model predicted. The trust region shrinks if it
# gains under `_POOR`, and grows if it gains over `_GOOD`.
_KEEP, _POOR, _GOOD = 1e-3, 0.25, 0.7
_SHRINK, _GROW = 0.35, 2.5
# Steps to take once their gain is too small to tell from rounding.
_BLIND_STEPS = 3
# The least that conjugate gradients reduces a squared residual by.
_FORCING = 1e-3


class Model(NamedTuple):
    """The squared length to second order in W."""

    frame: Array  # C = Uᵀ L⁻ᵀ V, so that a step changes UᵀKV by E = W C.
    direct: Array  # The Hessian in E is Σ direct_ij E_ij² + crossed_ij E_ij E_ji.
    crossed: Array
    gradient: Array
    diagonal: Array  # The Hessian's diagonal in W, kept positive.

    def hessian(self, w: Array) -> Array:
        e = dense.matmul(w, self.frame)
        image = stored(self.direct * e + self.crossed * dense.transpose(e))
        return dense.skew_part(dense.matmul(image, dense.transpose(self.frame)))

    def minimise(self, rhs: Array, target: Array, radius: Array) -> Iterate:
        unknowns = len(rhs) * (len(rhs) - 1) // 2
        # Exact arithmetic would need one iteration an unknown; rounding costs far pairs more.
        return conjugate_gradient(
            self.hessian, self.diagonal, rhs, target=target, radius=radius, max_steps=4 * unknowns
        )


def quadratic_model(factors: SVD, slope: Array, inverse_times_v: Array) -> Model:
    """`slope` is `length_slope` of the singular values, and `inverse_times_v` is L⁻ᵀV."""
    u, kappa, _ = factors
    frame = dense.matmul(dense.transpose(u), inverse_times_v)
    stretch = divided_differences(kappa, kappa, slope, stored(length_bend(kappa, slope)))
    turn = (slope[:, None] + slope[None]) / (kappa[:, None] + kappa[None])
    direct, crossed = stored((stretch + turn) / 2), stored((stretch - turn) / 2)

    squares, pivots = dense.transpose(frame * frame), dense.diagonal(frame)
    convex = dense.symmetric_part(dense.matmul(direct, squares))
    coupling = crossed * dense.outer(pivots, pivots)
    exact = convex - coupling + dense.symmetric_part(dense.diagonal(crossed)[:, None] * squares)
    diagonal = stored(jnp.maximum(exact, (convex + abs(coupling)) / 10))
    gradient = dense.skew_part(slope[:, None] * dense.transpose(frame))
    return Model(frame, direct, crossed, gradient, diagonal)


class Descent(NamedTuple):
    """The state of a descent. `lifted` and `value` are the best so far, and `move` is tried next."""

    lifted: Array
    value: Array
    noise: Array  # The rounding error in `value`.
    residual: Array  # The Newton decrement, squared.
    steps: Array
    active: Array  # At the end: the lanes that did not finish.
    basis: Array
    move: Array
    slope: Array  # The model predicts that `move` gains slope - bend.
    bend: Array
    size: Array  # The length of `move`, in the norm of the trust region.
    radius: Array
    blind: Array
    count: Array


def descend(
    mean: Array, scales: Array, start: Array, ceiling: Array, tolerance: float, thorough: Array
) -> Descent:
    """Descend from K = `start`, in a frame where L = diag(`scales`).

    A lane is finished when a Newton step gains under `tolerance` times the value. That step is
    taken too. Lanes that start above `ceiling` are not descended.
    """
    chol = dense.identity(start) * scales[None]
    reciprocal = 1 / scales

    def step(old: Descent) -> Descent:
        trial = old.lifted + old.move
        factors = svd(trial, old.basis, old.active, tolerance)
        slope = length_slope(factors.s)
        value = squared_length(mean, chol, trial, factors.s, slope)
        noise = dense.dot(slope, singular_value_error(trial, factors))

        first, predicted = old.count == 0, old.slope - old.bend
        inside, unseen = old.size < 0.99 * old.radius, predicted <= old.noise
        quality = jnp.where(inside & unseen & (value <= old.value + noise), 1, (old.value - value) / predicted)
        kept = old.active & (first | (quality > _KEEP))
        radius = jnp.where((quality > _GOOD) & ~inside, _GROW * old.radius, old.radius)
        radius = jnp.where(quality > _POOR, radius, _SHRINK * old.size)
        radius = jnp.where(first, jnp.sqrt(value), radius)
        blind = old.blind + (~first & unseen & (inside | ~kept))
        going = kept & jnp.where(first, value <= ceiling, True)

        model = quadratic_model(factors, slope, reciprocal[:, None] * factors.v)
        residual = dense.dot(model.gradient, model.gradient / model.diagonal)
        target = residual * jnp.minimum(_FORCING, residual / value)
        target = jnp.maximum(target, tolerance**1.6 * value + (4 * len(mean) * epsilon(value)) ** 2)
        newton = model.minimise(-model.gradient, jnp.where(going, target, jnp.inf), radius)
        twist = dense.skew_part(dense.congruence(factors.u, newton.x))
        descent = -dense.dot(model.gradient, newton.x)
        bend = (descent - dense.dot(newton.residual, newton.x)) / 2
        size = jnp.sqrt(dense.dot(newton.x, model.diagonal * newton.x))
        last = going & ~newton.truncated & (descent - bend <= tolerance * value)

        def choose(if_kept: Array, if_not: Array) -> Array:
            return jnp.where(lax.expand_dims(kept, range(if_kept.ndim - 1)), if_kept, if_not)

        # A step that was not kept is tried again, shorter.
        move = choose(twist * reciprocal[None], _SHRINK * old.move)
        return Descent(
            lifted=choose(trial + jnp.where(last[None, None], move, 0), old.lifted),
            value=choose(value - jnp.where(last, descent - bend, 0), old.value),
            noise=choose(noise, old.noise),
            residual=choose(residual, old.residual),
            steps=old.steps + old.active,
            active=jnp.where(kept, going & ~last, old.active) & (blind < _BLIND_STEPS),
            basis=choose(factors.u, old.basis),
            move=move,
            slope=choose(descent, _SHRINK * old.slope),
            bend=choose(bend, _SHRINK**2 * old.bend),
            size=choose(size, radius),
            radius=radius,
            blind=blind,
            count=old.count + 1,
        )

    def unfinished(state: Descent) -> Array:
        hurry = ~thorough & (state.count >= _HURRIED_STEPS)
        left = state.active.sum() > jnp.where(hurry, int(_STRAGGLER_SHARE * len(ceiling)), 0)
        return left & (state.count < _MAX_STEPS)

    zero, none = jnp.zeros_like(ceiling), jnp.zeros_like(ceiling, jnp.int32)
    state = Descent(
        lifted=start,
        value=zero + jnp.inf,
        noise=zero,
        residual=zero,
        steps=none,
        active=ceiling >= 0,
        basis=jnp.broadcast_to(dense.identity(start), start.shape),
        move=jnp.zeros_like(start),
        slope=zero,
        bend=zero,
        size=zero,
        radius=zero,
        blind=none,
        count=jnp.int32(0),
    )
    return lax.while_loop(unfinished, step, state)
