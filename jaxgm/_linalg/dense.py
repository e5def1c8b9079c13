"""Sums and products of small matrices, on lanes."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .fusion import disguised, stored
from .methods import FUSED_SUMS, UNROLLED, WRITTEN_SUMS, on_cpu, precise_matmul


def per_matrix(routine: Callable[..., Any], *matrices: Array) -> Any:
    """Call a routine that wants the batch first, such as LAPACK's."""
    out = routine(*(jnp.moveaxis(m, -1, 0) for m in matrices))
    return jax.tree.map(lambda o: jnp.moveaxis(o, 0, -1), out)


def unrolls(*arrays: Array, most: int = UNROLLED) -> bool:
    """Whether to write out the steps along the first axis, each as a loop over the lanes.

    Otherwise one library operation does them all. For a single lane it compiles much sooner.
    """
    return len(arrays[0]) <= most and any(a.shape[-1] > 1 for a in arrays)


def _writes_out(*arrays: Array) -> bool:
    return unrolls(*arrays, most=WRITTEN_SUMS)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _reduction(a: Array, axis: int) -> Array:
    # XLA hands a plain sum to a library, which is slower on a chunk.
    return lax.reduce(a, np.zeros((), a.dtype), lambda total, x: total + disguised(x), (axis,))


_reduction.defjvp(lambda axis, a, da: (_reduction(*a, axis), da[0].sum(axis)))


def row_sums(a: Array) -> Array:
    """For a matrix with a row for each lane."""
    return _reduction(a, 1) if on_cpu() else a.sum(1)


def add_up(a: Array) -> Array:
    """The sum over the first axis."""
    if _writes_out(a):
        return reduce(operator.add, list(a))
    if a.shape[-1] == 1 or not on_cpu():
        return a.sum(0)
    step = FUSED_SUMS if len(a) <= 4 * FUSED_SUMS else len(a)
    return reduce(
        operator.add, (_reduction(a[i : i + step], 0) for i in range(0, len(a) or 1, step))
    )


@jax.custom_jvp
def _unrolled_products(a: Array, b: Array) -> Array:
    return stored(reduce(operator.add, map(operator.mul, a, b)))


@_unrolled_products.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # Transposing the unrolled sum would pad and add each term, and take long to compile.
    (a, b), (da, db) = primals, tangents
    return _unrolled_products(a, b), (da * b + a * db).sum(0)


def sum_of_products(a: Array, b: Array) -> Array:
    """Σᵢ a[i] b[i]."""
    if len(a) == len(b) == 1:
        return a[0] * b[0]
    return _unrolled_products(a, b) if _writes_out(a, b) else add_up(a * b)


def dot(a: Array, b: Array) -> Array:
    """The inner product of two vectors, or the Frobenius product of two matrices."""
    total = sum_of_products(a, b)
    if total.ndim == 1:
        return total
    return add_up(total if _writes_out(a, b) else stored(total))


def squared_norm(a: Array) -> Array:
    return dot(a, a)


def transpose(a: Array) -> Array:
    return a.swapaxes(0, 1)


def symmetric_part(a: Array) -> Array:
    return (a + transpose(a)) / 2


def skew_part(a: Array) -> Array:
    return (a - transpose(a)) / 2


def outer(x: Array, y: Array) -> Array:
    return x[:, None] * y[None]


def identity(a: Array) -> Array:
    """The identity whose order is the length of `a`, with one lane."""
    return jnp.asarray(np.eye(len(a), dtype=a.dtype)[..., None])


def flipped(a: Array) -> Array:
    """The transpose about the other diagonal, which keeps a lower triangle lower."""
    return transpose(a)[::-1, ::-1]


def diagonal(a: Array) -> Array:
    if _writes_out(a):
        return jnp.stack([a[i, i] for i in range(len(a))])
    return a.reshape(len(a) ** 2, a.shape[-1])[:: len(a) + 1]


def from_diagonal(x: Array) -> Array:
    return identity(x) * x[None]


def lower(a: Array) -> Array:
    return jnp.where(np.tri(len(a), dtype=bool)[..., None], a, 0)


def every(condition: Array) -> Array:
    """Whether `condition` holds for all the entries of each lane."""
    while condition.ndim > 1:
        small = _writes_out(condition)
        condition = reduce(operator.and_, list(condition)) if small else condition.all(0)
    return condition


def equal(a: Array, b: Array) -> Array:
    """Whether two matrices are the same, in each lane."""
    return stored(add_up(add_up(abs(a - b)))) == 0


def select(lanes: Array, a: Any, b: Any) -> Any:
    """`a` in the lanes that are set, and `b` in the others. Both may be pytrees."""
    return jax.tree.map(
        lambda x, y: jnp.where(lax.expand_dims(lanes, range(x.ndim - 1)), x, y), a, b
    )


def library_matmul(a: Array, b: Array) -> Array:
    """The product as one operation: for large matrices, and where reverse mode transposes it."""
    return per_matrix(precise_matmul, a, b)


def matmul(a: Array, b: Array) -> Array:
    if not unrolls(b, a):
        return library_matmul(a, b)
    if _writes_out(a, b):
        return sum_of_products(transpose(a)[:, :, None], b[:, None])
    return stored(sum_of_products(transpose(stored(a))[:, :, None], stored(b)[:, None]))


def inner_products(a: Array, b: Array, most: int = UNROLLED) -> Array:
    """a bᵀ. Unlike `matmul`, it keeps long rows on lanes, if there are at `most` of them."""
    if not unrolls(a, b, most=most):
        return library_matmul(a, transpose(b))
    columns = stored(transpose(a)), stored(transpose(b))
    return stored(sum_of_products(columns[0][:, :, None], columns[1][:, None]))


def matvec(a: Array, x: Array) -> Array:
    return sum_of_products(transpose(a), x[:, None])


def congruence(a: Array, b: Array, product: Callable[[Array, Array], Array] = matmul) -> Array:
    """a b aᵀ."""
    return product(product(a, b), transpose(a))


def reflection(unit: Array) -> Array:
    """Householder's symmetric orthogonal matrix, which takes a unit vector to the first axis."""
    sign = jnp.where(unit[0] < 0, -1, 1).astype(unit.dtype)
    normal = sign[None] * unit + identity(unit)[0]
    return sign[None, None] * (outer(normal, normal / normal[:1]) - identity(unit))
