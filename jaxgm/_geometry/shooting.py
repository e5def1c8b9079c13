"""Shooting: an optax optimizer adjusts the initial velocity until Eriksen's geodesic hits q."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxgm._distances.pair import PAIR, whiten
from jaxgm._linalg import loops
from jaxgm._linalg.derivatives import differentiated_as, implicit, solve_densely
from jaxgm._linalg.scalars import epsilon, nan_unless, root
from jaxgm._runtime.batching import per_device
from jaxgm._runtime.chunks import vmap_in_chunks
from jaxgm._types import TANGENT, Gaussian, Tangent, check
from .chart import Chart, aim, landing, pack, unpack
from .metric import unwhiten_velocity, whiten_velocity, whitened_inner
from .solution import Solution, Status

_LBFGS = optax.lbfgs(memory_size=50)
_PROGRESS = 0.01  # The share by which the miss must fall to count as progress.
# Steps without that much progress before the optimizer is stopped: few once the target is hit, and
# many before, since momentum and warm-up schedules wander.
_PATIENCE_ON_TARGET, _PATIENCE_OFF_TARGET = 5, 300


@jax.jit
def _loss(chart: Chart, x: Array, target: Array) -> Array:
    return jnp.square(landing(chart, x) - target).sum() / 2


class _Run(NamedTuple):
    x: Array
    state: optax.OptState
    best: Array
    miss: Array  # Of `best`.
    milestone: Array  # The miss when it last fell by `_PROGRESS`.
    idle: Array  # Steps since then.
    steps: Array


def _optimise(
    optimizer: Any, max_steps: Array, chart: Chart, x: Array, target: Array
) -> tuple[Array, ...]:
    """Shoot at one target. Returns the best velocity, its miss, the steps taken and the status."""
    length, eps = jnp.linalg.norm(target), epsilon(x)
    # It aims for a `perfect` miss, near rounding, and counts one that is small `enough` as a hit.
    floor = 16 * len(x) ** 0.5 * eps
    perfect, enough = eps**0.75 * length + floor, eps**0.55 * length + floor

    def step(run: _Run) -> _Run:
        # Under vmap a finished pair is still stepped, and the step discarded. A flat loss stops its
        # line search at once, where rounding noise would keep the whole chunk waiting.
        def loss(x: Array) -> Array:
            return _loss(chart, jnp.where(hopeful(run), x, 0), jnp.where(hopeful(run), target, 0))

        value, gradient = jax.value_and_grad(loss)(run.x)
        with jax.numpy_dtype_promotion("standard"):  # optax's line searches mix precisions.
            updates, state = optimizer.update(
                gradient, run.state, run.x, value=value, grad=gradient, value_fn=loss
            )
        miss = jnp.sqrt(2 * value)
        better, progress = miss < run.miss, miss < (1 - _PROGRESS) * run.milestone
        stuck = jnp.linalg.norm(gradient) < eps**0.5 * miss  # At a false minimum.
        return _Run(
            x=optax.apply_updates(run.x, updates),
            state=state,
            best=jnp.where(better, run.x, run.best),
            miss=jnp.where(better, miss, run.miss),
            milestone=jnp.where(progress, miss, run.milestone),
            idle=jnp.where(stuck, _PATIENCE_OFF_TARGET, jnp.where(progress, 0, run.idle + 1)),
            steps=run.steps + 1,
        )

    def hopeful(run: _Run) -> Array:
        patience = jnp.where(run.miss <= enough, _PATIENCE_ON_TARGET, _PATIENCE_OFF_TARGET)
        return (run.miss > perfect) & (run.idle < patience) & jnp.isfinite(run.x).all()

    unknown = jnp.full_like(length, jnp.inf)
    # The first pass through the loop measures the start, so it is not counted as a step.
    run = _Run(x, optimizer.init(x), x, unknown, unknown, jnp.int32(0), jnp.int32(-1))
    run = loops.while_loop(lambda run: hopeful(run) & (run.steps < max_steps), step, run)
    status = jnp.select(
        [run.miss <= enough, ~jnp.isfinite(run.miss), hopeful(run)],
        [jnp.int32(s) for s in (Status.CONVERGED, Status.OUT_OF_RANGE, Status.MAX_STEPS)],
        jnp.int32(Status.STALLED),
    )
    return run.best, run.miss, jnp.maximum(run.steps, 0), status


def _as_lane(values: Any) -> Any:
    return jax.tree.map(lambda x: x[..., None], values)


def _search(optimizer: Any, max_steps: int, *given: Any) -> tuple:
    """Shoot in one chart after another, while it stalls. `given` is p, q, and `init` if any."""
    p, q, *init = _as_lane(given)
    whitened = whiten(p, q)
    first, charts = aim(*whitened)
    if init:
        first = pack(*jax.tree.leaves(whiten_velocity(p, *init)))

    def chart_at(index: Array) -> Chart:
        return Chart(charts.staged[index], charts.cut[index])

    def attempt(state: Any) -> Any:
        _, tried, _, _, spent = state
        chart, left = chart_at(tried), max_steps - spent
        x, miss, steps, status = _optimise(optimizer, left, chart, first, chart(*whitened))
        return status, tried + 1, x, miss, spent + steps

    def stalled(state: Any) -> Array:
        status, tried, *_ = state
        return (status == int(Status.STALLED)) & (tried < len(charts.cut))

    state = jnp.int32(Status.STALLED), jnp.int32(0), first, jnp.zeros_like(first[0]), jnp.int32(0)
    status, tried, x, miss, steps = loops.while_loop(stalled, attempt, state)
    valid = jnp.stack([jnp.isfinite(a).all() for a in jax.tree.leaves(given)]).all()
    return x, chart_at(tried - 1), jnp.where(valid, status, int(Status.INVALID_INPUT)), steps, miss


def _on_target(x: Array, chart: Chart, p: Gaussian, q: Gaussian) -> Array:
    target = chart(*whiten(p, q))
    return implicit(lambda x: landing(chart, x) - target, x, solve_densely)


@partial(jnp.vectorize, signature="(n),(),(),(),(k),(k,k),(k),(k,k)->(),(k),(k,k)")
def _hit(x: Array, staged: Array, cut: Array, status: Array, *leaves: Array) -> tuple[Array, ...]:
    """The length and the velocity, which follow the pair as it moves.

    This is outside the search's loop over chunks, in which JAX 0.9 gets second derivatives wrong.
    """
    p, q = _as_lane(jax.tree.unflatten(jax.tree.structure(PAIR), leaves))
    x = differentiated_as(_on_target, lambda x, *_: x)(x, Chart(staged, cut), p, q)
    v = unpack(nan_unless(status == 0, x))
    tangent = unwhiten_velocity(p, v)
    return root(whitened_inner(v, v)[0]), tangent.mean[..., 0], tangent.cov[..., 0]


@jax.jit(static_argnames=("optimizer", "max_steps"))
def shoot(
    p: Gaussian,
    q: Gaussian,
    *,
    optimizer: optax.GradientTransformation | None = None,
    init: Tangent | None = None,
    max_steps: int = 5000,
) -> Solution:
    """A geodesic from `p` to `q`, found by optimising its initial velocity.

    It shares only its starting guess with `solve`, and is much slower. A hit proves a geodesic,
    but not the shortest: where there are several, it finds one near its start. `residual` is the
    least miss. Derivatives come from the implicit function theorem, not from the optimizer's steps.

    Args:
        p: the start.
        q: the target.
        optimizer: any optax optimizer; L-BFGS by default. Each optimizer object is compiled once.
        init: the first velocity to try. By default, that of the shortest closed-form guess.
        max_steps: the most steps that the optimizer may take, over all its restarts.
    """
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(
            f"`optimizer` must be an optax optimizer, such as optax.adam(0.01), not {optimizer!r}."
        )
    named = {"p": p, "q": q} | ({} if init is None else {"init": init})
    given = check.together((Gaussian, Gaussian, Tangent)[: len(named)], **named)
    search = partial(_search, optax.with_extra_args_support(optimizer or _LBFGS), max_steps)
    ranks = (*PAIR, TANGENT)[: len(given)]

    def run(*given: Any) -> Solution:
        x, chart, status, steps, miss = vmap_in_chunks(search, ranks, *lax.stop_gradient(given))
        with jax.numpy_rank_promotion("allow"):
            distance, *tangent = _hit(x, *chart, status, *jax.tree.leaves(given[:2]))
        return Solution(distance, Tangent._unchecked(*tangent), status, steps, miss)

    with jax.default_matmul_precision("highest"):
        return per_device(run, ranks)(*given)
