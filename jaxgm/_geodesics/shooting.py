"""Shooting: an optax optimizer adjusts the initial velocity until Eriksen's geodesic hits q.

The miss is measured in a chart that nearly undoes the exponential: a Gaussian's coordinates are the
generator of a closed-form curve to it from p. In μ and Σ themselves the miss grows exponentially
with the length of the geodesic, and optimizers crawl. In this chart it is close to the error in the
velocity.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxgm._distances.lift import end_velocities, lift
from jaxgm._distances.pair import Pair, leaves
from jaxgm._gaussian import Gaussian
from jaxgm._geodesics.eriksen import colour_velocity, metric, whiten_velocity, whitened_exp
from jaxgm._geodesics.solution import Solution, Status
from jaxgm._geodesics.starts import diagonal_frame, ranked_guesses, timed_lift
from jaxgm._linalg import dense
from jaxgm._linalg.batching import item_by_item
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.scalars import epsilon, nan_unless, root
from jaxgm._tangent import Tangent

_LBFGS = optax.lbfgs(memory_size=50)
# Steps without a better miss before the optimizer is stopped: few once the target has been hit,
# many before, since momentum and warm-up schedules wander.
_PATIENCE_ON_TARGET, _PATIENCE_OFF_TARGET = 5, 300


def _pack(v: Array, b: Array) -> Array:
    """A whitened velocity as one vector, whose Euclidean length is its Fisher length."""
    return jnp.concatenate([v, b.reshape(len(v) ** 2, v.shape[-1]) * 0.5**0.5])


def _unpack(x: Array) -> tuple[Array, Array]:
    k = math.isqrt(len(x))
    return x[:k], dense.symmetric_part(x[k:].reshape(k, k, x.shape[-1])) * 2**0.5


class _Chart(NamedTuple):
    """The curve is the chord, or if `staged`, moves first along the axes with b below `cut`."""

    staged: Array
    cut: Array

    def __call__(self, mean: Array, chol: Array) -> Array:
        factor = dense.gram_factor(jnp.concatenate([chol / self.cut, dense.identity(chol)], 1))
        early = self.staged * dense.solve_transposed(factor, dense.solve_lower(factor, mean))
        lifted = lift(mean, chol, dense.skew_part(dense.outer(mean, early)))
        return _pack(*end_velocities(mean, chol, lifted, svd(lifted))[:2])[:, 0]


def _landing(chart: _Chart, x: Array) -> Array:
    return chart(*whitened_exp(*_unpack(x[:, None])))


def _aim(white_mean: Array, white_chol: Array) -> tuple[Array, _Chart]:
    """The velocity of the shortest closed-form guess, and the chart with that guess's widest cut."""
    mean, frame = diagonal_frame(white_mean, white_chol)
    timing = ranked_guesses(mean, frame.s)[0][0]
    lifted = timed_lift(mean, frame.s, timing)
    v, b, _, _ = end_velocities(mean, dense.identity(mean) * frame.s[None], lifted, svd(lifted))
    x = _pack(dense.matvec(frame.u, v), dense.congruence(frame.u, dense.symmetric_part(b)))

    logs, timing = lax.sort((jnp.log(frame.s[:, 0]), timing[:, 0]), num_keys=1)
    gaps = jnp.append(jnp.diff(logs) * (jnp.diff(timing) >= 1), 0)
    cut = jnp.exp(logs + gaps / 2)[gaps.argmax()]
    return x, _Chart((gaps.max() > 0).astype(cut.dtype), cut)


@jax.jit
def _loss(chart: _Chart, x: Array, target: Array) -> Array:
    return jnp.square(_landing(chart, x) - target).sum() / 2


class _Run(NamedTuple):
    x: Array
    state: optax.OptState
    best: Array
    miss: Array  # Of `best`.
    idle: Array  # Steps since `best`.
    steps: Array


def _optimise(
    optimizer: Any, max_steps: int, chart: _Chart, x: Array, target: Array
) -> tuple[Array, ...]:
    """Shoot at one target. Returns the best velocity, its miss, the steps taken and the status."""
    length, eps = jnp.linalg.norm(target), epsilon(x)
    floor = 16 * len(x) ** 0.5 * eps
    perfect, enough = eps**0.75 * length + floor, eps**0.55 * length + floor

    def step(run: _Run) -> _Run:
        # Under vmap a finished pair is still stepped, and the step discarded. A flat loss stops its
        # line search at once, where rounding noise would keep the whole chunk waiting.
        def loss(x: Array) -> Array:
            return _loss(chart, jnp.where(hopeful(run), x, 0), jnp.where(hopeful(run), target, 0))

        value, gradient = jax.value_and_grad(loss)(run.x)
        updates, state = optimizer.update(
            gradient, run.state, run.x, value=value, grad=gradient, value_fn=loss
        )
        miss = jnp.sqrt(2 * value)
        better = miss < run.miss
        return _Run(
            x=optax.apply_updates(run.x, updates),
            state=state,
            best=jnp.where(better, run.x, run.best),
            miss=jnp.where(better, miss, run.miss),
            idle=jnp.where(miss < 0.99 * run.miss, 0, run.idle + 1),
            steps=run.steps + 1,
        )

    def hopeful(run: _Run) -> Array:
        patience = jnp.where(run.miss <= enough, _PATIENCE_ON_TARGET, _PATIENCE_OFF_TARGET)
        return (run.miss > perfect) & (run.idle < patience) & jnp.isfinite(run.x).all()

    run = _Run(x, optimizer.init(x), x, jnp.full_like(length, jnp.inf), jnp.int32(0), jnp.int32(-1))
    run = lax.while_loop(lambda run: hopeful(run) & (run.steps < max_steps), step, run)
    status = jnp.select(
        [run.miss <= enough, ~jnp.isfinite(run.miss), hopeful(run)],
        [jnp.int32(s) for s in (Status.CONVERGED, Status.OUT_OF_RANGE, Status.MAX_STEPS)],
        jnp.int32(Status.STALLED),
    )
    return run.best, run.miss, jnp.maximum(run.steps, 0), status


@jax.custom_jvp
def _tracking(chart: _Chart, x: Array, target: Array) -> Array:
    """The solution `x`, with the derivative that keeps it on a moving `target`."""
    return x


@_tracking.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    chart, x = primals[0], _tracking(*primals)
    k = math.isqrt(len(x))
    # One direction for each entry of v, and for each entry of B on or below its diagonal.
    directions = np.eye(len(x), dtype=x.dtype)[
        np.r_[np.ones(k, bool), np.tri(k, dtype=bool).ravel()]
    ]
    q, r = jnp.linalg.qr(
        jax.vmap(lambda d: jax.jvp(partial(_landing, chart), (x,), (d,))[1], out_axes=1)(directions)
    )
    product = partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    inverse = product(directions.T, lax.linalg.triangular_solve(r, q.T, left_side=True))
    return x, product(inverse, tangents[2])


def _shoot_pair(optimizer: Any, max_steps: int, arrays: Sequence[Array]) -> Solution:
    """`arrays` holds one pair, then `init` if there is one. Kernels see them as a single lane."""
    lanes = [a[..., None] for a in arrays]
    pair, init = Pair(*lanes[:4]), lanes[4:]
    whitened = pair.whitened()
    guess, chart = _aim(*lax.stop_gradient(whitened))
    x = (_pack(*whiten_velocity(pair.chol_p, *init)) if init else guess)[:, 0]
    target = chart(*whitened)
    x, miss, steps, status = _optimise(optimizer, max_steps, chart, *lax.stop_gradient((x, target)))

    valid = jnp.stack([jnp.isfinite(a).all() for a in arrays]).all()
    status = jnp.where(valid, status, int(Status.INVALID_INPUT))
    velocity = _unpack(nan_unless(status == 0, _tracking(chart, x, target))[:, None])
    tangent = Tangent._unchecked(*(a[..., 0] for a in colour_velocity(pair.chol_p, *velocity)))
    return Solution(root(metric(velocity, velocity)[0]), tangent, status, steps, miss)


@partial(jax.jit, static_argnames=("optimizer", "max_steps"))
def shoot(
    p: Gaussian,
    q: Gaussian,
    *,
    optimizer: optax.GradientTransformation | None = None,
    init: Tangent | None = None,
    max_steps: int = 5000,
) -> Solution:
    """A geodesic from `p` to `q`, found by optimising its initial velocity.

    It is independent of `solve`, and much slower. A hit proves a geodesic, but not the shortest:
    where there are several, it finds one near its start. `residual` is the last miss. Derivatives
    come from the implicit function theorem, not from the optimizer's steps.

    Args:
        p: the start.
        q: the target.
        optimizer: any optax optimizer; L-BFGS by default. Each optimizer object is compiled once.
        init: the first velocity to try. By default, that of the shortest closed-form guess.
        max_steps: the most steps that the optimizer may take.
    """
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(
            f"`optimizer` must be an optax optimizer, such as optax.adam(0.01), not {optimizer!r}."
        )
    arrays = leaves(p=p, q=q) if init is None else leaves(p=p, q=q, init=init)
    shoot_pair = partial(_shoot_pair, optax.with_extra_args_support(optimizer or _LBFGS), max_steps)
    with jax.default_matmul_precision("highest"):
        return item_by_item(shoot_pair, arrays, (1, 2) * (len(arrays) // 2))
