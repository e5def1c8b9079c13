"""The Gaussian that is nearest, in the mean square, to weighted others."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm import _validation as check
from jaxgm._collections.metrics import Metric, function_of
from jaxgm._distances import divergences, moments
from jaxgm._distances.pair import PAIR_RANKS, Pair
from jaxgm._gaussian import Gaussian
from jaxgm._geodesics import shortest
from jaxgm._geodesics.eriksen import travel
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched
from jaxgm._linalg.scalars import differentiated_as, epsilon, error_limit, nan_unless
from jaxgm._mixture import shares

MAX_STEPS = 1000
_PATIENCE = 12  # Steps with no gain, after which rounding has the last word.
_LONGEST_STEP = 8  # In Fisher-Rao distance: `exp` loses digits on longer ones.

Arrays = tuple[Array, Array]


class Geometry(NamedTuple):
    """Vectors at a centre are a vector and a matrix, in the frame where the centre is N(0, I).

    Attributes:
        pull: from a centre and an item, their squared distance and the vector towards the item.
        move: from a centre and a vector, the new centre.
        inner: from a centre's factor and two vectors, their inner product.
    """

    pull: Callable[..., tuple[Array, Array, Array]]
    move: Callable[..., Arrays]
    inner: Callable[[Array, Arrays, Arrays], Array]


def _dot(u: Arrays, v: Arrays) -> Array:
    return (u[0] * v[0]).sum(-1) + (u[1] * v[1]).sum((-2, -1)) / 2


def _fisher_pull(*pair: Array) -> tuple[Array, Array, Array]:
    velocity = shortest.whitened_log(*pair)
    return _dot(velocity, velocity), *velocity


def _bures_pull(*lanes: Array) -> tuple[Array, Array, Array]:
    pair = Pair(*lanes)
    step = divergences.turned_factor(pair) - dense.lower(pair.chol_p)
    return dense.squared_norm(step), pair.whitened_mean(), dense.solve_lower(pair.chol_p, step)


def _bures_move(mean: Array, chol: Array, _: Array, step: Array) -> Arrays:
    """The mean starts where it belongs."""
    return mean, dense.matmul(chol, dense.gram_factor(dense.identity(step) + step))


def _bures_inner(chol: Array, u: Arrays, v: Arrays) -> Array:
    a, b = (jnp.matmul(chol, x[1], precision=lax.Precision.HIGHEST) for x in (u, v))
    return (a * b).sum((-2, -1))


_GEOMETRIES: dict[Metric, Geometry | None] = {
    shortest.fisher_rao: Geometry(
        _fisher_pull, batched(travel, PAIR_RANKS), lambda _, u, v: _dot(u, v)
    ),
    divergences.wasserstein: Geometry(
        batched(_bures_pull, PAIR_RANKS), batched(_bures_move, PAIR_RANKS), _bures_inner
    ),
    divergences.kl: None,
}


def check_metric(metric: Metric) -> Metric:
    if not any(function_of(metric) is known for known in _GEOMETRIES):
        raise ValueError("`metric` must be gm.fisher_rao, gm.wasserstein or gm.kl.")
    return function_of(metric)


class Groups(NamedTuple):
    """Items [n] with a share each in one of `number` groups. A group's shares sum to 1, or to 0."""

    items: Gaussian
    shares: Array
    labels: Array
    number: int

    def pull(self, geometry: Geometry, centres: Arrays) -> tuple[Array, Arrays]:
        """Each group's mean squared distance, and its mean vector."""
        terms = geometry.pull(*(x[self.labels] for x in centres), *self.items._leaves)
        # An item of no weight may be too far to solve.
        ignored = (self.shares == 0) & jnp.isnan(terms[0])
        terms = tuple(_select(ignored, jnp.zeros_like(x), x) for x in terms)
        value, *vector = (
            moments.group_means(x, self.shares, self.labels, self.number) for x in terms
        )
        return value, (vector[0], vector[1])


def _select(mask: Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(lax.expand_dims(mask, range(1, x.ndim)), x, y), a, b)


def _scaled(factor: Array, v: Arrays) -> Arrays:
    return factor[:, None] * v[0], factor[:, None, None] * v[1]


def descend(
    metric: Metric, groups: Groups, start: Arrays, max_steps: Array | int
) -> tuple[Arrays, Array]:
    """Each group's centre, and whether it is reached, by gradient descent on the manifold.

    Unit steps diverge where the items are widely spread. These have Barzilai and Borwein's length,
    and one that raises the mean squared distance is taken back and quartered.
    """
    geometry = _GEOMETRIES[metric]
    if geometry is None:
        centres = moments.matched(*groups)
        return centres, jnp.isfinite(centres[1]).all((-2, -1))
    eps, moves_mean = epsilon(groups.shares), metric is shortest.fisher_rao
    if not moves_mean:
        start = moments.group_means(groups.items.mean, *groups[1:]), start[1]

    def size(v: Arrays) -> Array:
        return jnp.sqrt(_dot((float(moves_mean) * v[0], v[1]), v))

    def step(state: tuple) -> tuple:
        centres, value, v, rate, least, idle, count = state
        if moves_mean:
            rate = jnp.minimum(rate, _LONGEST_STEP / size(v))
        trial = geometry.move(*centres, *_scaled(rate, v))
        new_value, new_v = groups.pull(geometry, trial)
        gains = new_value < value * (1 - 4 * eps)
        # Near the minimum the value is flat to rounding, and only the gradient shows progress.
        flat = (new_value <= value * (1 + error_limit(value))) & (size(new_v) < 2 * least)
        taken = (gains | flat | (count == 0)) & (idle < _PATIENCE)
        change = jax.tree.map(jnp.subtract, v, new_v)
        bend = geometry.inner(centres[1], v, change)
        quotient = rate * bend / geometry.inner(centres[1], change, change)
        rate = jnp.where(taken, jnp.where(bend > 0, quotient, 1), rate / 4)
        centres, value, v = _select(taken, (trial, new_value, new_v), (centres, value, v))
        idle = jnp.where(taken & (gains | (size(v) < 0.9 * least)), 0, idle + 1)
        idle = jnp.where(size(v) > 8 * eps, idle, _PATIENCE)
        return centres, value, v, rate, jnp.minimum(least, size(v)), idle, count + 1

    # The first step has no length: it only measures the start, with the same compiled solver.
    never = jnp.full(groups.number, jnp.inf, groups.shares.dtype)
    still = jax.tree.map(jnp.zeros_like, start)
    state = start, never, still, jnp.ones_like(never), never, jnp.zeros(groups.number, jnp.int32), 0
    centres, _, v, *_ = lax.while_loop(
        lambda state: (state[5] < _PATIENCE).any() & (state[6] <= max_steps), step, state
    )
    # The mean cannot come nearer than its own rounding.
    grain = eps * (abs(centres[0]) / abs(jnp.diagonal(centres[1], axis1=1, axis2=2))).sum(1)
    return centres, size(v) <= error_limit(never) + moves_mean * 4 * grain


def _as_one_group(items: Gaussian, weights: Array) -> Groups:
    return Groups(items, shares(weights), jnp.zeros(len(items), jnp.int32), 1)


def _found(metric: Metric, items: Gaussian, weights: Array) -> Arrays:
    """The centre by descent, as a batch of one. It has no derivative."""
    group = _as_one_group(*lax.stop_gradient((items, weights)))
    start = group.items[group.shares.argmax()[None]]._leaves
    if metric is shortest.fisher_rao:
        # From one of two items, the descent follows the shortest geodesic to the other.
        start = _select(((group.shares > 0).sum() <= 2)[None], start, moments.matched(*group))
    (mean, chol), reached = descend(metric, group, start, MAX_STEPS)
    ok = reached[0] & jnp.isfinite(items.mean).all() & jnp.isfinite(items.chol).all()
    return nan_unless(ok, mean), nan_unless(ok, chol)


def _balanced(metric: Metric, geometry: Geometry, items: Gaussian, weights: Array) -> Arrays:
    """`_found`, moving so that the pulls stay in balance: the implicit function theorem."""
    (mean, chol), k = _found(metric, items, weights), items.dim
    below = np.tril_indices(k)
    product = partial(jnp.matmul, precision=lax.Precision.HIGHEST)

    def near(x: Array) -> Arrays:
        shear = jnp.eye(k, dtype=x.dtype).at[below].add(x[k:])
        return mean + product(chol, x[:k]), product(chol, shear[None])

    def imbalance(x: Array) -> Array:
        _, (vector, matrix) = _as_one_group(items, weights).pull(geometry, near(x))
        return jnp.concatenate([vector[0], matrix[0][below]])

    def solve_linear(linear: Callable[[Array], Array], y: Array) -> Array:
        columns = lax.map(linear, jnp.eye(len(y), dtype=y.dtype))
        return product(jnp.linalg.inv(columns.T), y)

    origin = jnp.zeros(k + len(below[0]), mean.dtype)
    return near(lax.custom_root(imbalance, origin, lambda _, x: x, solve_linear))


def _one(metric: Metric, items: Gaussian, weights: Array) -> Gaussian:
    geometry = _GEOMETRIES[metric]
    if geometry is None:
        centre = moments.matched(*_as_one_group(items, weights))
    else:
        find = differentiated_as(partial(_balanced, metric, geometry), partial(_found, metric))
        centre = find(items, weights)
    return Gaussian._unchecked(*(leaf[0] for leaf in centre))


@partial(jax.jit, static_argnums=0)
def _barycenter(metric: Metric, items: Gaussian, weights: Array) -> Gaussian:
    *batch, n = jnp.broadcast_shapes(items.batch_shape, weights.shape)
    depth, run = len(items.batch_shape), partial(_one, metric)
    items = jax.tree.map(lambda x: jnp.broadcast_to(x, (*batch, n, *x.shape[depth:])), items)
    for _ in batch:
        run = jax.vmap(run)
    return run(items, jnp.broadcast_to(weights, (*batch, n)))


def checked_weights(gaussians: Gaussian, weights: ArrayLike | None) -> Any:
    """[..., n], in the Gaussians' dtype."""
    if not isinstance(gaussians, Gaussian):
        raise TypeError(f"`gaussians` must be a gm.Gaussian, not {type(gaussians).__name__}.")
    if gaussians.batch_shape[-1:] in ((), (0,)):
        raise ValueError(
            f"`gaussians` must be a batch of at least one, not {gaussians.batch_shape}."
        )
    n = gaussians.batch_shape[-1]
    mass = check.as_array("weights", np.ones(n) if weights is None else weights)
    if mass.shape[-1:] != (n,):
        raise ValueError(f"`weights` must have shape [..., {n}], not {mass.shape}.")
    check.broadcast_batches(gaussians=gaussians.batch_shape, weights=mass.shape)
    mass = check.cast(mass, gaussians.dtype)
    return check.checked(
        lambda w: (w, [check.bad_weights(w)]), [mass], [("weights", check.BAD_WEIGHTS)]
    )


def barycenter(
    gaussians: Gaussian, weights: ArrayLike | None = None, *, metric: Metric = shortest.fisher_rao
) -> Gaussian:
    """The c that minimises Σ weights[i] metric(gaussians[i], c)², over the last batch axis.

    `weights` [..., n] are non-negative and in any units. `metric` is `fisher_rao`, `wasserstein` or
    `kl`. `kl` is not squared, and gives the mean and covariance of the mixture. The result is
    differentiable in both arguments, and is NaN if the descent fails.

    Under `fisher_rao`, items that are far apart can leave several local minima, and this is one.

    >>> c = gm.barycenter(gm.Gaussian([[0], [0]], [[[1]], [[16]]]))
    >>> round(float(c.cov[0, 0]), 6)
    4.0
    """
    metric, mass = check_metric(metric), checked_weights(gaussians, weights)
    return _barycenter(metric, check.in_one_dtype(gaussians), mass)
