"""Optax steps on the manifold of Gaussians."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxgm._gaussian import Gaussian
from jaxgm._geodesics.eriksen import travel
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched

# In Fisher-Rao distance. A longer step is cut to this, where `exp` still holds in float32.
_LONGEST_STEP = 5


class RiemannianState(NamedTuple):
    """`path` is the parameters as `inner` sees them: for a Gaussian, the sum of its steps."""

    path: Any
    inner: optax.OptState


class _Step(NamedTuple):
    """A whitened velocity (v, B / √2), whose Euclidean length is its Fisher length."""

    vector: Array
    matrix: Array


def _natural(chol: Array, of_mean: Array, of_chol: Array) -> _Step:
    back = dense.transpose(dense.lower(chol))
    half = dense.lower(dense.matmul(back, dense.lower(of_chol))) * (1 - dense.identity(chol) / 2)
    return _Step(dense.matvec(back, of_mean), 2**0.5 * dense.symmetric_part(half))


def _stepped(mean: Array, chol: Array, vector: Array, matrix: Array) -> tuple[Array, Array]:
    matrix = dense.symmetric_part(matrix)
    largest = jnp.maximum(jnp.maximum(abs(vector).max(0), abs(matrix).max((0, 1))), _LONGEST_STEP)
    v, b = vector / largest[None], matrix / largest[None, None]  # Their squares cannot overflow.
    squared = jnp.maximum(
        dense.squared_norm(v) + dense.squared_norm(b), (_LONGEST_STEP / largest) ** 2
    )
    scale = _LONGEST_STEP / jnp.sqrt(squared)
    return travel(mean, chol, scale[None] * v, 2**0.5 * scale[None, None] * b)


_gradient, _step = jax.jit(batched(_natural, (2, 1, 2))), jax.jit(batched(_stepped, (1, 2, 1, 2)))


def _for_gaussians(on_gaussian: Any, otherwise: Any, params: Any, *rest: Any) -> Any:
    def visit(p: Any, *others: Any) -> Any:
        return (on_gaussian if isinstance(p, Gaussian) else otherwise)(p, *others)

    return jax.tree.map(visit, params, *rest, is_leaf=lambda x: isinstance(x, Gaussian))


def _gradients(params: Any, grads: Any) -> Any:
    return _for_gaussians(
        lambda p, g: _gradient(p.chol, g.mean, g.chol), lambda _, g: g, params, grads
    )


def _updates(params: Any, steps: Any) -> Any:
    def difference(p: Gaussian, step: _Step) -> Gaussian:
        mean, chol = _step(p.mean, p.chol, *step)
        return Gaussian._unchecked(mean - p.mean, chol - p.chol)

    return _for_gaussians(difference, lambda _, step: step, params, steps)


def riemannian(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """`optimizer`, with each Gaussian among the parameters moved along geodesics.

    The optimizer is given the Fisher-Rao (natural) gradient, in the frame where the Gaussian is
    N(0, I), and its step is taken by `exp`. So a learning rate has no units, and a covariance stays
    positive definite. No step is longer than 5. Other parameters get the optimizer's usual steps.

    `update` needs the parameters. Apply its result with `optax.apply_updates`, and put any clipping
    or scaling inside `optimizer`, not after this.

    >>> import jax, optax
    >>> p, q = gm.Gaussian([0], [[1]]), gm.Gaussian([3], [[4]])
    >>> optimizer = gm.riemannian(optax.sgd(0.5))
    >>> gradient = jax.grad(gm.fisher_rao)(p, q, squared=True)
    >>> updates, _ = optimizer.update(gradient, optimizer.init(p), p)
    >>> round(float(optax.apply_updates(p, updates).mean[0]), 6)
    3.0
    """
    inner = optax.with_extra_args_support(optimizer)

    def init(params: Any) -> RiemannianState:
        path = _for_gaussians(lambda p: _Step(*map(jnp.zeros_like, p._leaves)), lambda x: x, params)
        return RiemannianState(path, inner.init(path))

    def update(grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        if params is None:
            raise ValueError("gm.riemannian needs the parameters: update(grads, state, params).")
        path = _for_gaussians(lambda _, summed: summed, lambda x, _: x, params, state.path)
        if "grad" in extra:
            extra["grad"] = _gradients(params, extra["grad"])
        if value_fn := extra.get("value_fn"):  # A line search then follows the geodesic.

            def along(end: Any, **arguments: Any) -> Any:
                steps = jax.tree.map(jnp.subtract, end, path)
                return value_fn(optax.apply_updates(params, _updates(params, steps)), **arguments)

            extra["value_fn"] = functools.wraps(value_fn)(along)
        steps, memory = inner.update(_gradients(params, grads), state.inner, path, **extra)
        return _updates(params, steps), RiemannianState(optax.apply_updates(path, steps), memory)

    return optax.GradientTransformationExtraArgs(init, update)
