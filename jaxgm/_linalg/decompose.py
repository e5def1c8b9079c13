"""Singular value and symmetric eigenvalue decompositions, on lanes.

They carry no derivatives, which do not exist at repeated values: see `spectral`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import dense, loops
from .dense import add_up, every, identity, matmul, squared_norm, transpose
from .methods import JACOBI_EIGH, SWEEPS_IN_REGISTERS, UNROLLED, on_cpu
from .registers.marking import in_registers
from .scalars import epsilon, nan_unless

# Jacobi converges quadratically, in under 10 sweeps at these orders. Lanes past this are NaN.
_MAX_SWEEPS = 30


class SVD(NamedTuple):
    """a = u diag(s) vᵀ. The values are in any order. Past `UNROLLED`, a dominant one leads."""

    u: Array
    s: Array
    v: Array


def _next_round(order: int) -> np.ndarray:
    """The reordering that gives the next round of a round-robin tournament.

    In each round, seat i meets seat i + order // 2; an odd last seat rests.
    """
    half, players = order // 2, np.arange(order)
    seats = np.r_[players[:half], players[::-1][:half], players[half : order - half]]
    fixed = 1 - order % 2
    moved = np.r_[players[:fixed], np.roll(players[fixed:], -1)]
    return np.argsort(seats)[moved[seats]]


def _oblique(columns: Array, tolerance: Array | float) -> Array:
    """The lanes in which the cosine between two columns is past both `tolerance` and rounding."""
    most = jnp.maximum(tolerance, (len(columns) + 2) * epsilon(columns)).reshape(1, 1, -1)
    gram = matmul(transpose(columns), columns)
    squares = dense.diagonal(gram)
    apart = gram * (gram * (1 / squares)[:, None]) > most**2 * squares[None]
    return ~every(~apart | (identity(columns) > 0))


def _orthogonalise(columns: Array, active: Array, tolerance: Array | float) -> tuple[Array, Array]:
    """One-sided Jacobi: rotate the k columns until their first k entries are orthogonal.

    Also returns the lanes that did not get there. A lane that is finished, or not `active`, is left
    exactly as it is, so no result depends on its neighbours in the chunk.
    """
    order = columns.shape[1]
    half, reordering = order // 2, _next_round(order)
    limits = jnp.finfo(columns.dtype)
    top_of_range = float(limits.max) ** 0.5 / 4

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        columns, active, count = state
        # Angles come from fourth powers of the entries, which this puts at the top of the range.
        size = jnp.maximum(squared_norm(columns[:order]), 1 / top_of_range)
        scale = (jnp.where(active, top_of_range, 0).astype(size.dtype) / size)[None]

        def rotate(_: int, columns: Array) -> Array:
            a, b = columns[:, :half], columns[:, half : 2 * half]
            x, y = a[:order], b[:order]
            overlap, excess = 2 * scale * add_up(x * y), scale * add_up((y - x) * (y + x))
            hypotenuse = jnp.sqrt(overlap * overlap + excess * excess + limits.tiny)
            tangent = (overlap / (excess + jnp.where(excess < 0, -hypotenuse, hypotenuse)))[None]
            cosine = 1 / jnp.sqrt(1 + tangent * tangent)
            rotated = cosine * (a - tangent * b), cosine * (b + tangent * a)
            columns = jnp.concatenate([*rotated, columns[:, 2 * half :]], axis=1)
            return columns if order == 2 else columns[:, reordering]

        columns = loops.fori_loop(0, order - 1 + order % 2, rotate, columns)
        return columns, active & _oblique(columns[:order], tolerance), count + 1

    def sweeps() -> tuple[Array, Array]:
        start = columns, active, jnp.int32(0)
        return loops.while_loop(lambda s: s[1].any() & (s[2] < _MAX_SWEEPS), sweep, start)[:2]

    return in_registers(sweeps, columns[0], SWEEPS_IN_REGISTERS)


def _column_lengths(columns: Array, failed: Array) -> Array:
    """NaN in the lanes that failed, and where a product of two entries may have left the range."""
    limits, squares = jnp.finfo(columns.dtype), add_up(columns * columns)
    in_range = (squares > limits.tiny / limits.eps**2) & (squares < limits.max / 8)
    return jnp.sqrt(jnp.where(in_range & ~failed[None], squares, jnp.nan))


def jacobi(
    a: Array, rows: Array | None, active: Array | None = None, tolerance: Array | float = 0.0
) -> SVD:
    """`svd` by rotations. Lanes that are not `active` may hold anything.

    The columns of v are orthogonal to within `tolerance`, or rounding.
    """
    order, failed = len(a), jnp.zeros(a.shape[-1], bool)
    rows = jnp.broadcast_to(identity(a), a.shape) if rows is None else rows
    columns = jnp.concatenate([transpose(a), rows])
    if order > 1:
        columns, failed = _orthogonalise(columns, ~failed if active is None else active, tolerance)
    scaled, u = columns[:order], columns[order:]
    s = _column_lengths(scaled, failed)
    return SVD(u, s, scaled / s[None])


def _finite_or_zero(a: Array) -> tuple[Array, Array]:
    """LAPACK may not return on input that is not finite."""
    finite = every(jnp.isfinite(a))
    return jnp.where(finite[None, None], a, 0), finite


def _lapack(routine: Callable[[Array], Any], a: Array) -> Any:
    """On a CPU, one matrix a call, under `vmap` too.

    A batched call is no faster. Some releases of jaxlib have spread one over XLA's threads, where
    it could deadlock, or with many cores crash (JAX's issue 39292).
    """
    if not on_cpu():
        return dense.per_matrix(routine, a)
    # The lambda hides the routine's options, which `sequential_vmap` would trace.
    return dense.per_matrix(jax.vmap(jax.custom_batching.sequential_vmap(lambda m: routine(m))), a)


def _by_eigenvectors(a: Array, rows: Array | None, tolerance: Array | float) -> SVD:
    """cuSOLVER takes large SVDs one at a time, but symmetric matrices as a batch.

    Forming a aᵀ squares the condition number. Rotations then mend that, mostly in one sweep.
    """
    u = eigh(matmul(a, transpose(a)))[1][:, ::-1]
    turned = matmul(transpose(u), a)
    oblique = _oblique(transpose(turned), tolerance)
    return jacobi(turned, u if rows is None else matmul(rows, u), oblique, tolerance)


def library_svd(a: Array) -> SVD:
    """The thin decomposition of a matrix of any shape and rank, with the values falling."""
    a, finite = _finite_or_zero(lax.stop_gradient(a))
    u, s, vt = _lapack(partial(jnp.linalg.svd, full_matrices=False), a)
    return SVD(u, nan_unless(finite[None], s), transpose(vt))


def library_singular_values(a: Array) -> Array:
    """Its values alone."""
    a, finite = _finite_or_zero(lax.stop_gradient(a))
    return nan_unless(finite[None], _lapack(jnp.linalg.svdvals, a))


def svd(a: Array, rows: Array | None = None, tolerance: Array | float = 0.0) -> SVD:
    """The decomposition of a square, non-singular matrix. A failure gives NaN singular values.

    With `rows`, u comes multiplied by them on the left, which is sooner had if they are few. For
    `tolerance`, see `jacobi`.
    """
    a, rows = lax.stop_gradient((a, rows))
    if len(a) <= UNROLLED:
        return jacobi(a, rows, None, tolerance)
    if not on_cpu():
        return _by_eigenvectors(a, rows, tolerance)
    u, s, v = library_svd(a)
    return SVD(u if rows is None else matmul(rows, u), s, v)


def rough_left_vectors(a: Array, guess: Array, active: Array) -> Array:
    """An orthogonal matrix near the u of `svd`, in the `active` lanes. It is `guess` if that is."""
    turned, tolerance = matmul(transpose(guess), a), len(a) ** -0.5
    stale = active & _oblique(transpose(turned), tolerance)
    if len(a) <= UNROLLED:
        return jacobi(turned, guess, stale, tolerance).u

    def afresh() -> Array:
        u = eigh(matmul(a, transpose(a)))[1] if a.dtype == jnp.float64 else svd(a).u
        return dense.select(stale, u, guess)

    return loops.cond(stale.any(), afresh, lambda: guess)


def singular_values(a: Array) -> Array:
    """Of a square matrix, and accurate only in a sum of a smooth function of them.

    Such a sum errs by the square of the cosines between the columns, which saves a sweep.
    """
    a = lax.stop_gradient(a)
    if len(a) > UNROLLED and not on_cpu():
        return _by_eigenvectors(a, a[:1], epsilon(a) ** 0.5).s
    if len(a) > UNROLLED:
        return library_singular_values(a)
    failed = jnp.zeros(a.shape[-1], bool)
    if len(a) > 1:
        a, failed = _orthogonalise(a, ~failed, epsilon(a) ** 0.5)
    return _column_lengths(a, failed)


def jacobi_error(a: Array, v: Array) -> Array:
    """An estimate of the absolute rounding error in each singular value from `jacobi`.

    Rotating rows disturbs each column of `a` by a rounding error of that column's size, so a small
    singular value suffers only as far as its vector leans on the large columns.
    """
    return epsilon(a) * dense.matvec(transpose(jnp.abs(v)), jnp.sqrt(add_up(a * a)))


def library_error(s: Array) -> Array:
    """LAPACK promises only a rounding of the largest value, in each."""
    return epsilon(s) * jnp.broadcast_to(s.max(0, keepdims=True), s.shape)


def singular_value_error(a: Array, factors: SVD) -> Array:
    """An estimate for each value from `svd`."""
    if len(a) > UNROLLED:
        return library_error(factors.s)
    return jacobi_error(lax.stop_gradient(a), factors.v)


def eigh(a: Array) -> tuple[Array, Array]:
    """The eigenvalues, in no particular order, and the eigenvectors of a symmetric matrix."""
    a = lax.stop_gradient(a)
    if len(a) > JACOBI_EIGH or not dense.unrolls(a):
        a, finite = _finite_or_zero(a)
        values, vectors = _lapack(jnp.linalg.eigh, a)
        return nan_unless(finite[None], values), vectors
    # A shift past the spectral radius makes the singular vectors eigenvectors.
    scale = jnp.abs(a).max((0, 1), keepdims=True)
    unit = a / jnp.where(scale > 0, scale, 1)
    shift = 1 + jnp.sqrt(squared_norm(unit))
    vectors, s, _ = svd(unit + shift[None, None] * identity(a))
    vectors /= jnp.sqrt(add_up(vectors * vectors))[None]
    return nan_unless(s > 0, add_up(vectors * matmul(a, vectors))), vectors
