"""Products, triangular solves and triangular factors, on lanes."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import loops
from .derivatives import differentiated_as
from .fusion import in_memory, stored
from .methods import (
    ELIMINATION,
    FUSED_SUMS,
    ROW_LOOPS,
    UNROLLED,
    WRITTEN_SUMS,
    on_cpu,
    precise_matmul,
)
from .scalars import log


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
    # XLA hands a plain sum to a library, which is slower on a chunk. `stored` disguises it.
    return lax.reduce(a, np.zeros((), a.dtype), lambda total, term: total + stored(term), (axis,))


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
    return add_up(total if _writes_out(a, b) else in_memory(total))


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
    return sum_of_products(transpose(a)[:, :, None], b[:, None])


def inner_products(a: Array, b: Array, most: int = UNROLLED) -> Array:
    """a bᵀ. Unlike `matmul`, it keeps long rows on lanes, if there are at `most` of them."""
    if not unrolls(a, b, most=most):
        return library_matmul(a, transpose(b))
    columns = in_memory(transpose(a)), in_memory(transpose(b))
    return in_memory(sum_of_products(columns[0][:, :, None], columns[1][:, None]))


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


def _loops_over_rows(a: Array) -> bool:
    """Whether one loop, with a turn for each row, beats both written-out steps and LAPACK."""
    return on_cpu() and len(a) > ELIMINATION and unrolls(a, most=ROW_LOOPS)


def _row_by_row(row: Callable[[Array, Array], Array], like: Array) -> Array:
    """The array whose i-th row is `row(rows, i)`, where the later `rows` are still zero."""

    def step(rows: Array, i: Array) -> tuple[Array, None]:
        return lax.dynamic_update_index_in_dim(rows, row(rows, i), i, 0), None

    places = jnp.arange(len(like), dtype=jnp.uint32)
    return loops.scan(step, loops.varying(jnp.zeros_like(like), like), places)[0]


def _library_solve(factor: Array, rhs: Array) -> Array:
    return per_matrix(partial(lax.linalg.triangular_solve, left_side=True, lower=True), factor, rhs)


def _substituted(factor: Array, rhs: Array) -> Array:
    def row(x: Array, i: Array) -> Array:
        known = jnp.where(jnp.arange(len(x), dtype=i.dtype)[:, None] < i, factor[i], 0)
        return (rhs[i] - sum_of_products(x, known[:, None])) / factor[i, i][None]

    return _row_by_row(row, loops.varying(rhs, factor))


def solve_lower(factor: Array, rhs: Array) -> Array:
    """factor⁻¹ rhs, for a vector or a matrix. Only the lower triangle of `factor` is read."""
    if rhs.ndim == 2:
        return solve_lower(factor, rhs[:, None])[:, 0]
    if not unrolls(factor, rhs, most=ELIMINATION):
        rhs = jnp.broadcast_to(rhs, (*rhs.shape[:2], factor.shape[-1]))
        if rhs.shape[1] == 1 and _loops_over_rows(factor):
            return differentiated_as(_library_solve, _substituted)(factor, rhs)
        return _library_solve(factor, rhs)
    rows = []
    for i in range(len(factor)):
        rows.append(rhs[0] / factor[i, i][None])
        rhs = rhs[1:] - outer(factor[i + 1 :, i], rows[-1])
    return jnp.stack(rows)


def solve_transposed(factor: Array, rhs: Array) -> Array:
    """factor⁻ᵀ rhs, for a lower-triangular `factor`."""
    return solve_lower(flipped(factor), rhs[::-1])[::-1]


def invert_lower(factor: Array) -> Array:
    """Solved by rows, so that the inverse times `factor` is near I, as whitening needs."""
    return flipped(solve_lower(flipped(factor), jnp.broadcast_to(identity(factor), factor.shape)))


def _from_columns(columns: list[Array]) -> Array:
    """A lower-triangular matrix from the parts of its columns on and below the diagonal."""
    return jnp.stack([jnp.pad(c, ((i, 0), (0, 0))) for i, c in enumerate(columns)], axis=1)


def _library_cholesky(a: Array) -> Array:
    return per_matrix(partial(lax.linalg.cholesky, symmetrize_input=False), a)


def _left_looking(a: Array) -> Array:
    def column(done: Array, i: Array) -> Array:
        rest = a[i] - sum_of_products(done, done[:, i, None])
        below = jnp.arange(len(a), dtype=i.dtype)[:, None] >= i
        return jnp.where(below, rest / jnp.sqrt(rest[i])[None], 0)

    return transpose(_row_by_row(column, a))


def cholesky(a: Array) -> Array:
    """The lower-triangular L with L Lᵀ = a, for a symmetric `a`. NaN unless positive definite."""
    if _loops_over_rows(a):
        return differentiated_as(_library_cholesky, _left_looking)(a)
    if not unrolls(a, most=ELIMINATION):
        return _library_cholesky(a)
    columns = []
    for _ in range(len(a)):
        pivot = jnp.sqrt(a[:1, 0])
        below = a[1:, 0] / pivot
        columns.append(jnp.concatenate([pivot, below]))
        a = a[1:, 1:] - outer(below, below)
    return _from_columns(columns)


def triangular_factor(a: Array) -> Array:
    """A lower-triangular L with L Lᵀ = a aᵀ, of any rank, by LAPACK's QR."""
    factor = transpose(per_matrix(lambda m: jnp.linalg.qr(m)[1], transpose(a)))
    return jnp.where(diagonal(factor)[None] < 0, -factor, factor)


@jax.custom_jvp
def gram_factor(a: Array) -> Array:
    """The Cholesky factor of a aᵀ, by orthogonalising the rows of `a`.

    Forming a aᵀ would square the condition number.
    """
    if not unrolls(a, most=ELIMINATION):
        return triangular_factor(a)
    columns = []
    for _ in range(len(a)):
        length = jnp.sqrt(squared_norm(a[0]))[None]
        direction = a[0] / length
        below = matvec(a[1:], direction)
        columns.append(jnp.concatenate([length, below]))
        a = a[1:] - outer(below, direction)
    return _from_columns(columns)


@gram_factor.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # JAX's rule for QR would multiply at the GPU's default, reduced precision.
    factor = gram_factor(*primals)
    inverse = invert_lower(factor)
    rows = transpose(solve_lower(factor, *primals))
    change = symmetric_part(library_matmul(inverse, library_matmul(*tangents, rows)))
    return factor, library_matmul(factor, lower(change) * (2 - identity(factor)))


def log_determinant(factor: Array) -> Array:
    """log |det| of a triangular matrix."""
    return add_up(stored(log(jnp.abs(diagonal(factor)))))
