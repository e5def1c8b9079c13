"""The Gaussian that is nearest, in the mean square, to weighted others."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm._distances.merging import Groups, merge_groups
from jaxgm._distances.traits import DECLARED, Geometry, Metric, Traits, traits_of
from jaxgm._geometry.fisher_rao.distance import fisher_rao
from jaxgm._geometry.metric import whitened_inner
from jaxgm._linalg.derivatives import differentiated_as, implicit, solve_densely
from jaxgm._linalg.methods import precise_matmul
from jaxgm._linalg.scalars import epsilon, error_limit, nan_unless
from jaxgm._runtime.chunks import rows_of, run_whole, select_rows
from jaxgm._runtime.compiling import jit
from jaxgm._types import TANGENT, Gaussian, Tangent, check
from jaxgm._types.mixture import shares

MAX_STEPS = 1000
_PATIENCE = 12  # Steps with no gain, after which the descent is taken to have reached rounding.
_LONGEST_STEP = 8  # In Fisher-Rao distance: `exp` loses digits on longer ones.


def _mean_log(
    geometry: Geometry, rtol: float, groups: Groups, centres: Gaussian
) -> tuple[Array, Tangent]:
    """Each group's mean squared distance, and its mean velocity, which is -½ the gradient."""
    terms = geometry.log(rows_of(centres, groups.labels), groups.items, rtol)
    ignored = (groups.shares == 0) & jnp.isnan(terms[0])  # Too far to solve, but of no weight.
    return groups.average(select_rows(ignored, jax.tree.map(jnp.zeros_like, terms), terms))


class _Descent(NamedTuple):
    centres: Gaussian
    value: Array
    velocity: Tangent
    rate: Array  # The next step is this multiple of `velocity`.
    least: Array  # The least size that `velocity` has had.
    goal: Array  # The size at which the centre is reached.
    idle: Array  # See `_PATIENCE`.
    steps: Any


def descend(
    geometry: Geometry, rtol: float, groups: Groups, start: Gaussian, max_steps: Any
) -> tuple[Gaussian, Array]:
    """Each group's centre, and whether it is reached, by gradient descent on the manifold.

    Unit steps diverge where the items are widely spread. These have Barzilai and Borwein's length,
    and one that raises the mean squared distance is taken back and quartered.
    """
    eps, moves_mean = epsilon(groups.shares), not geometry.euclidean_means
    if geometry.euclidean_means:
        start = Gaussian._unchecked(groups.average(groups.items.mean), start.chol)

    def size(v: Tangent) -> Array:
        """The Fisher length, in any geometry, because it has no units."""
        v = Tangent._unchecked(float(moves_mean) * v.mean, v.cov)
        return jnp.sqrt(run_whole(whitened_inner, (TANGENT, TANGENT), v, v))

    def step(old: _Descent) -> _Descent:
        rate = jnp.minimum(old.rate, _LONGEST_STEP / size(old.velocity)) if moves_mean else old.rate
        trial = geometry.exp(old.centres, old.velocity * rate)
        value, v = _mean_log(geometry, rtol, groups, trial)

        gains = value < old.value * (1 - 4 * eps)
        # Near the minimum the value is flat to rounding, and only the gradient shows progress.
        level = (value <= old.value * (1 + error_limit(value))) & (size(v) < 2 * old.least)
        accepted = (gains | level | (old.steps == 0)) & (old.idle < _PATIENCE)

        change, inner = old.velocity - v, partial(geometry.inner, old.centres)
        curvature = inner(old.velocity, change)
        next_rate = jnp.where(curvature > 0, rate * curvature / inner(change, change), 1)
        onward, back = (trial, value, v, next_rate), (*old[:3], rate / 4)
        centres, value, v, rate = select_rows(accepted, onward, back)

        idle = jnp.where(accepted & (gains | (size(v) < 0.9 * old.least)), 0, old.idle + 1)
        goal = jnp.where(
            old.steps == 0, jnp.maximum(rtol * jnp.minimum(size(v), 1), 8 * eps), old.goal
        )
        idle = jnp.where(size(v) > goal, idle, _PATIENCE)
        least = jnp.minimum(old.least, size(v))
        return _Descent(centres, value, v, rate, least, goal, idle, old.steps + 1)

    # The first step has no length: it only measures the start, with the same compiled solver.
    inf = jnp.full(groups.number, jnp.inf, groups.shares.dtype)
    still = Tangent._unchecked(jnp.zeros_like(start.mean), jnp.zeros_like(start.chol))
    zero = jnp.zeros_like(inf, jnp.int32)
    state = _Descent(start, inf, still, jnp.ones_like(inf), inf, inf, zero, 0)
    end = lax.while_loop(lambda s: (s.idle < _PATIENCE).any() & (s.steps <= max_steps), step, state)
    # The mean cannot come nearer than its own rounding.
    grain = eps * abs(end.centres.mean / jnp.linalg.diagonal(end.centres.chol)).sum(1)
    return end.centres, size(end.velocity) <= max(error_limit(inf), rtol) + moves_mean * 4 * grain


def _one_group(items: Gaussian, weights: Array) -> Groups:
    return Groups(items, shares(weights), jnp.zeros(len(items), jnp.int32), 1)


def _by_descent(geometry: Geometry, rtol: float, items: Gaussian, weights: Array) -> Gaussian:
    """The centre, as a batch of one. It has no derivative."""
    group = _one_group(*lax.stop_gradient((items, weights)))
    start = group.items[group.shares.argmax()[None]]
    if not geometry.euclidean_means:
        # There may be several minima. From one of two items, it follows their shortest geodesic.
        start = select_rows(((group.shares > 0).sum() <= 2)[None], start, merge_groups(group))
    centre, reached = descend(geometry, rtol, group, start, MAX_STEPS)
    ok = reached[0] & jnp.isfinite(items.mean).all() & jnp.isfinite(items.chol).all()
    return jax.tree.map(partial(nan_unless, ok), centre)


def _with_derivatives(geometry: Geometry, rtol: float, items: Gaussian, weights: Array) -> Gaussian:
    """The same, moving with the arguments so that the mean velocity stays zero."""
    centre, k = _by_descent(geometry, rtol, items, weights), items.dim
    product = partial(precise_matmul, centre.chol)

    def near(x: Array) -> Gaussian:
        shear = jnp.eye(k, dtype=x.dtype) + jnp.tril(x[k:].reshape(k, k))
        return Gaussian._unchecked(centre.mean + product(x[:k]), product(shear[None]))

    def velocity(x: Array) -> Array:
        _, v = _mean_log(geometry, rtol, _one_group(items, weights), near(x))
        return jnp.concatenate([v.mean[0], jnp.tril(v.cov[0]).ravel()])

    return near(implicit(velocity, jnp.zeros(k + k * k, items.dtype), solve_densely))


@jit(0)
def _barycenter(traits: Traits, items: Gaussian, weights: Array) -> Gaussian:
    def run(items: Gaussian, weights: Array) -> Gaussian:
        if traits.centre:
            return rows_of(traits.centre(_one_group(items, weights)), 0)
        assert traits.geometry
        assert traits.rtol
        settings = traits.geometry, traits.rtol
        full, quick = (partial(f, *settings) for f in (_with_derivatives, _by_descent))
        return rows_of(differentiated_as(full, quick)(items, weights), 0)

    shape = jnp.broadcast_shapes(items.batch_shape, weights.shape)
    for _ in shape[:-1]:
        run = jax.vmap(run)
    return run(items._broadcast_to(shape), jnp.broadcast_to(weights, shape))


def checked(metric: Metric, gaussians: Gaussian, weights: ArrayLike | None) -> tuple[Traits, Any]:
    """The traits of a metric that has barycentres, and the weights [..., n]."""
    if not ((traits := traits_of(metric)).geometry or traits.centre):
        able = (f"gm.{f.__name__}" for f in DECLARED if (t := traits_of(f)).geometry or t.centre)
        raise ValueError(f"`metric` must be one of {', '.join(sorted(able))}.")
    check.instance("gaussians", gaussians, Gaussian)
    if (batch := gaussians.batch_shape)[-1:] in ((), (0,)):
        raise ValueError(f"`gaussians` must be a batch of at least one, not {batch}.")
    mass = check.as_weights(weights, batch[-1], gaussians.dtype)
    check.broadcast_batches(gaussians=batch, weights=mass.shape)
    return traits, mass


def barycenter(
    gaussians: Gaussian,
    weights: ArrayLike | None = None,
    *,
    metric: Metric = fisher_rao,
    rtol: float | None = None,
) -> Gaussian:
    """The c that minimises Σ weights[i] metric(gaussians[i], c)², over the last batch axis.

    `weights` [..., n] are non-negative and in any units. `metric` is `fisher_rao`, `wasserstein` or
    `kl`. `kl` is not squared, and gives the mean and covariance of the mixture. The result is
    differentiable in both arguments, and is NaN if the descent fails.

    The descent ends when the mean velocity towards the items has fallen to `rtol` of what it was at
    the start, and to `rtol` in Fisher length. The default is `fisher_rao`'s.

    Under `fisher_rao`, items that are far apart can leave several local minima, and this is one.

    >>> c = gm.barycenter(gm.Gaussian([[0], [0]], [[[1]], [[16]]]))
    >>> round(float(c.cov[0, 0]), 6)
    4.0
    """
    traits, mass = checked(metric, gaussians, weights)
    items = check.in_one_dtype(gaussians)
    rtol = check.tolerance(traits.rtol if rtol is None else rtol, items.dtype)
    return _barycenter(traits._replace(rtol=rtol), items, mass)
