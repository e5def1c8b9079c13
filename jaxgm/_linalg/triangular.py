"""Triangular solves and triangular factors, on lanes."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import loops
from .dense import (
    add_up,
    diagonal,
    flipped,
    identity,
    library_matmul,
    lower,
    matvec,
    outer,
    per_matrix,
    squared_norm,
    sum_of_products,
    symmetric_part,
    transpose,
    unrolls,
)
from .derivatives import differentiated_as
from .fusion import stored
from .methods import ELIMINATION, ROW_LOOPS, on_cpu
from .scalars import log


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


def qr_factor(a: Array) -> Array:
    """A lower-triangular L with L Lᵀ = a aᵀ, of any rank, by LAPACK's QR."""
    factor = transpose(per_matrix(lambda m: jnp.linalg.qr(m)[1], transpose(a)))
    return jnp.where(diagonal(factor)[None] < 0, -factor, factor)


@jax.custom_jvp
def gram_factor(a: Array) -> Array:
    """The Cholesky factor of a aᵀ, by orthogonalising the rows of `a`.

    Forming a aᵀ would square the condition number.
    """
    if not unrolls(a, most=ELIMINATION):
        return qr_factor(a)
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
