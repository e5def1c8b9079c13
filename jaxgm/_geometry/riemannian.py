"""Optax steps on the manifold of Gaussians."""

import inspect
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxgm._linalg import dense
from jaxgm._linalg.derivatives import corrected
from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime.batching import batched
from jaxgm._types import DiagonalGaussian, Gaussian, Tangent, are_diagonal, by_axis, from_axes
from jaxgm._types.check import in_one_dtype
from .eriksen import travel
from .origin import depends_on_origin

# In Fisher-Rao distance. A longer step is cut to this, where `exp` still holds in float32.
_LONGEST_STEP = 5
_LEAST_STEP = 2  # In rounding errors.


class RiemannianState(NamedTuple):
    """`path` is the parameters as `inner` sees them: for a Gaussian, the sum of its steps."""

    path: Any
    inner: optax.OptState


def _natural(chol: Array, of_mean: Array, of_chol: Array) -> tuple[Array, Array]:
    """The gradient as a whitened (v, B / √2), whose Euclidean length is its Fisher length."""
    back = dense.transpose(dense.lower(chol))
    half = dense.lower(dense.matmul(back, dense.lower(of_chol))) * (1 - dense.identity(chol) / 2)
    return dense.matvec(back, of_mean), 2**0.5 * dense.symmetric_part(half)


def _stepped(mean: Array, chol: Array, vector: Array, matrix: Array) -> tuple[Array, Array]:
    matrix = dense.symmetric_part(matrix)
    largest = jnp.maximum(jnp.maximum(abs(vector).max(0), abs(matrix).max((0, 1))), _LONGEST_STEP)
    v, b = vector / largest[None], matrix / largest[None, None]  # Their squares cannot overflow.
    squared = dense.squared_norm(v) + dense.squared_norm(b)
    scale = _LONGEST_STEP / jnp.sqrt(jnp.maximum(squared, (_LONGEST_STEP / largest) ** 2))
    v, b = scale[None] * v, 2**0.5 * scale[None, None] * b
    end = travel(Gaussian._unchecked(mean, chol), Tangent._unchecked(v, b))
    # A part that gets no step, or one lost in rounding, stays exactly. The geodesic would bend a
    # frozen covariance, and L-BFGS would take the jitter of a converged one for curvature.
    shift, least = dense.matvec(dense.lower(chol), v), _LEAST_STEP * epsilon(v)
    mean_stays = dense.every(abs(shift) <= least * abs(mean))
    chol_stays = dense.every(abs(b) <= least)
    new_mean = dense.select(mean_stays, mean, dense.select(chol_stays, mean + shift, end.mean))
    new_chol = dense.select(chol_stays, chol, end.chol)
    return corrected(end.mean, new_mean), corrected(end.chol, new_chol)


_gradient, _step = jax.jit(batched(_natural, (2, 1, 2))), jax.jit(batched(_stepped, (1, 2, 1, 2)))


def _is_moved(x: Any) -> bool:
    """A partition of the parameters may leave out either leaf. With no factor there is no frame."""
    kinds = Gaussian, DiagonalGaussian  # The leaves of a singular one are free of constraints.
    return type(x) in kinds and getattr(x, x._fields[1]) is not None


def _for_gaussians(on_gaussian: Any, otherwise: Any, params: Any, *rest: Any) -> Any:
    def visit(p: Any, *others: Any) -> Any:
        return (on_gaussian if _is_moved(p) else otherwise)(p, *others)

    return jax.tree.map(visit, params, *rest, is_leaf=_is_moved)


def _on_leaves(function: Any, p: Gaussian, x: Gaussian) -> Gaussian:
    """function(mean, chol, vector, matrix) for `p` and `x`, where a leaf that is None counts as 0.

    Gradients and steps are held as Gaussians, so that optax's labels, masks and key paths fit them.
    """
    if are_diagonal(p):
        return from_axes(_on_leaves(function, by_axis(p), by_axis(x)))
    zeros = jnp.zeros_like(p.chol[..., 0]), jnp.zeros_like(p.chol)
    leaves = p.mean, p.chol, x.mean, x.chol
    given = [zero if a is None else a for a, zero in zip(leaves, zeros * 2, strict=True)]
    results = zip(leaves[2:], function(*in_one_dtype(given)), strict=True)
    return Gaussian._unchecked(*(a if a is None else new.astype(a.dtype) for a, new in results))


def _gradients(params: Any, grads: Any) -> Any:
    natural = partial(_on_leaves, lambda _, *arrays: _gradient(*arrays))
    return _for_gaussians(natural, lambda _, g: g, params, grads)


def _updates(params: Any, steps: Any) -> Any:
    def difference(*arrays: Array) -> Any:
        return map(jnp.subtract, _step(*arrays), arrays)

    return _for_gaussians(partial(_on_leaves, difference), lambda _, step: step, params, steps)


def _taken(params: Any, steps: Any, updates: Any) -> Any:
    """The steps, less the parts that moved nothing."""

    def of_gaussian(p: Gaussian, *both: Gaussian) -> Gaussian:
        def part(step: Array, update: Array) -> Array:
            core = tuple(range(step.ndim if are_diagonal(p) else p.chol.ndim - 2, step.ndim))
            return jnp.where((update != 0).any(core, keepdims=True), step, 0)

        return jax.tree.map(part, *both)

    return _for_gaussians(of_gaussian, lambda _, step, __: step, params, steps, updates)


def _with_plain_gradient(memory: Any, params: Any, value_fn: Any, extra: dict[str, Any]) -> Any:
    """A line search keeps its last gradient for the user to pass back, so that must be plain."""
    if all(kept is None for _, kept in optax.tree.get_all_with_path(memory, "grad")):
        return memory
    taken = inspect.signature(value_fn).parameters
    arguments = {name: x for name, x in extra.items() if name in taken}
    return optax.tree.set(memory, grad=jax.grad(value_fn)(params, **arguments))


def riemannian(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """`optimizer`, with each Gaussian among the parameters moved along geodesics.

    The optimizer is given the Fisher-Rao (natural) gradient, in the frame where the Gaussian is
    N(0, I), and its step is taken by `exp`. So a learning rate has no units, and a covariance stays
    positive definite. No step is longer than 5. Other parameters get the optimizer's usual steps.
    Labels, masks and partitions can freeze `mean` or `chol`. If the covariance gets no step, the
    mean moves in a straight line. A `DiagonalGaussian` stays diagonal: each axis is moved alone.

    A Gaussian has no origin and no size. So an optimizer that uses them, as weight decay and
    `adaptive_grad_clip` do, is refused unless it is masked to leave the Gaussians alone.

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
        path = _for_gaussians(optax.tree.zeros_like, lambda x: x, params)
        moved = _for_gaussians(partial(jax.tree.map, lambda _: True), lambda _: False, params)
        if any(jax.tree.leaves(moved)) and depends_on_origin(inner, path, moved):
            raise ValueError(
                "`optimizer` uses the size of the parameters, as weight decay, adaptive_grad_clip, "
                "adafactor and lamb do, but a Gaussian has none. Give the Gaussians another, such "
                "as optax.adam, by `mask=` or optax.multi_transform."
            )
        return RiemannianState(path, inner.init(path))

    def update(grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        if params is None:
            raise ValueError("gm.riemannian needs the parameters: update(grads, state, params).")
        path = _for_gaussians(lambda _, summed: summed, lambda x, _: x, params, state.path)
        seen = {"grad": _gradients(params, extra["grad"])} if "grad" in extra else {}
        if value_fn := extra.get("value_fn"):  # A line search then follows the geodesic.

            def along(end: Any, **arguments: Any) -> Any:
                steps = jax.tree.map(jnp.subtract, end, path)
                return value_fn(optax.apply_updates(params, _updates(params, steps)), **arguments)

            seen["value_fn"] = wraps(value_fn)(along)
        steps, memory = inner.update(_gradients(params, grads), state.inner, path, **extra | seen)
        updates = _updates(params, steps)
        if value_fn:
            end = optax.apply_updates(params, updates)
            memory = _with_plain_gradient(memory, end, value_fn, extra)
        path = optax.apply_updates(path, _taken(params, steps, updates))
        return updates, RiemannianState(path, memory)

    return optax.GradientTransformationExtraArgs(init, update)
