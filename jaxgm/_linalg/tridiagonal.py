"""Symmetric eigenvalues by way of a tridiagonal matrix, on lanes. No derivatives.

This is several times as fast as Jacobi's method, but every value errs by a rounding of the largest.
A tridiagonal matrix is held as its diagonal and the squares of the entries beside it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import dense, loops
from .decompose import eigh
from .fusion import stored
from .methods import REFLECTIONS, UNROLLED, on_cpu
from .scalars import epsilon

_MAX_SWEEPS = 30  # For each value. Two are usual, and lanes past this are NaN.
_TRIMMED = 20  # From this order, a second loop on the rows that are left repays compiling it.
_MANY_LANES = 32  # With these, reflections on lanes beat LAPACK up to a higher order.

_row = partial(lax.dynamic_index_in_dim, axis=0, keepdims=False, allow_negative_indices=False)
_set_row = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def _cleared(a: Array, i: Array) -> tuple[Array, Array]:
    """H a H, for Householder's H that clears row i past the entry beside the diagonal.

    Also returns the square of that entry.
    """
    places, along = jnp.arange(len(a))[:, None], a[i, i + 1]
    x = stored(jnp.where(places > i, a[i], 0))
    squared = dense.squared_norm(x)
    length = jnp.sqrt(squared)
    v = stored(x + jnp.where(places == i + 1, jnp.where(along < 0, -length, length)[None], 0))
    scale = 1 / (squared + abs(along) * length + jnp.finfo(a.dtype).tiny ** 0.5)
    p = dense.sum_of_products(a, v[:, None])
    w = stored(scale[None] * (p - (scale / 2 * dense.dot(p, v))[None] * v))
    return a - dense.outer(v, w) - dense.outer(w, v), squared


def reduce(a: Array) -> tuple[Array, Array]:
    """A similar tridiagonal matrix, by reflections that leave the first axis alone."""
    most = REFLECTIONS if a.shape[-1] >= _MANY_LANES else UNROLLED
    if on_cpu() and not dense.unrolls(a, most=most):  # cuSOLVER takes one matrix at a time.
        _, diagonal, off, _ = dense.per_matrix(lax.linalg.tridiagonal, a)
        return diagonal, off * off

    if len(a) < _TRIMMED:
        a, off = loops.scan(_cleared, a, jnp.arange(len(a) - 2))
        return dense.diagonal(a), jnp.concatenate([off, a[-1:, -2] ** 2])
    done = len(a) // 3
    a, off = loops.scan(_cleared, a, jnp.arange(done))
    later = reduce(a[done:, done:])
    return jnp.concatenate([dense.diagonal(a)[:done], later[0]]), jnp.concatenate([off, later[1]])


class _Rows(NamedTuple):
    diagonal: Array
    before: Array  # The entry before the diagonal.
    first: Array  # The first entry of each axis of the present basis.

    def at(self, i: Array) -> "_Rows":
        return _Rows(*(_row(a, i) for a in self))


def _sweep(rows: _Rows, last: Array) -> _Rows:
    """T - shift = QR, and then RQ + shift, for each lane's block of T that ends with row `last`."""
    past = jnp.arange(len(rows.diagonal), dtype=last.dtype)[:, None] - last[None]
    corner, off, above = (
        dense.add_up(jnp.where(past == place, a, 0))
        for a, place in ((rows.diagonal, 0), (rows.before, 0), (rows.diagonal, -1))
    )
    gap = (above - corner) / 2
    radius = jnp.sqrt(gap * gap + off * off)
    shift = corner - off * off / (gap + jnp.where(gap < 0, -radius, radius))  # Wilkinson's.
    tiny = float(jnp.finfo(shift.dtype).tiny) ** 0.5

    def rotate(i: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        done, pivot, old_cosine, old_sine, first = state
        diagonal, off, next_first = done.at(i + 1)
        pivot = jnp.where(abs(pivot) < tiny, tiny, pivot)
        length = jnp.sqrt(pivot * pivot + off * off)
        cosine, sine = pivot * (1 / length), off * (1 / length)
        next_pivot = cosine * (diagonal - shift) - sine * old_cosine * off
        diagonal += old_cosine * pivot - cosine * next_pivot
        row = diagonal, old_sine * length, cosine * first + sine * next_first
        done = _Rows(*(_set_row(a, entry, i) for a, entry in zip(done, row, strict=True)))
        return done, next_pivot, cosine, sine, cosine * next_first - sine * first

    start = rows, rows.diagonal[0] - shift, jnp.ones_like(gap), jnp.zeros_like(gap), rows.first[0]
    swept = loops.fori_loop(0, last.max() + 1, rotate, start)[0]
    return jax.tree.map(partial(jnp.where, (past <= 0) & (last > 0)[None]), swept, rows)


def with_vectors(diagonal: Array, off: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors."""
    beside = jnp.pad(dense.from_diagonal(jnp.sqrt(off)), ((1, 0), (0, 1), (0, 0)))
    return eigh(dense.from_diagonal(diagonal) + beside + dense.transpose(beside))


def spectrum(diagonal: Array, off: Array) -> tuple[Array, Array]:
    """The eigenvalues, in no particular order, and the first entry of each eigenvector.

    The QR method finds them from the last row up. Each lane goes at its own pace.
    """
    if not on_cpu():  # The rotations follow one another, and each would be a kernel.
        values, vectors = with_vectors(diagonal, off)
        return values, vectors[0]
    order, before = len(diagonal), jnp.pad(jnp.sqrt(off), ((1, 1), (0, 0)))
    diagonal = jnp.pad(diagonal, ((0, 1), (0, 0)))
    negligible = epsilon(diagonal) * (abs(diagonal) + before).max(0)

    def deflated(rows: _Rows) -> tuple[_Rows, Array]:
        """With the last row that is still joined to the one above it."""
        places = jnp.arange(order + 1, dtype=jnp.int32)[:, None]
        last = jnp.where(abs(rows.before) > negligible[None], places, 0).max(0)
        return rows._replace(before=jnp.where(places <= last[None], rows.before, 0)), last

    rows = _Rows(diagonal, before, jnp.broadcast_to(dense.identity(diagonal)[0], diagonal.shape))
    rows, last, _ = loops.while_loop(
        lambda state: (state[1].max() > 0) & (state[2] < _MAX_SWEEPS * order),
        lambda state: (*deflated(_sweep(*state[:2])), state[2] + 1),
        (*deflated(rows), jnp.int32(0)),
    )
    found = (last == 0) & (negligible < jnp.inf)
    return jnp.where(found[None], rows.diagonal[:-1], jnp.nan), rows.first[:-1]


def eigenvalues(a: Array) -> Array:
    return spectrum(*reduce(stored(a)))[0] if on_cpu() else eigh(a)[0]


def measure(a: Array, vector: Array) -> tuple[Array, Array]:
    """The eigenvalues of `a`, and `vector` in the basis of its eigenvectors, up to signs."""
    if not on_cpu():
        values, vectors = eigh(a)
        return values, dense.matvec(dense.transpose(vectors), vector)
    centre = dense.diagonal(a).min(0)[None]  # With this taken out, a multiple of I stays exact.
    size = abs(vector).max(0)[None]
    unit = (vector / jnp.where(size > 0, size, 1))[:, None]
    # With the vector as a border, the first reflection takes it to an axis.
    border = jnp.pad(dense.transpose(unit), ((0, 0), (1, 0), (0, 0)))
    rest = jnp.concatenate([unit, a - centre[None] * dense.identity(a)], 1)
    diagonal, off = reduce(jnp.concatenate([border, rest]))
    values, first = spectrum(diagonal[1:], off[1:])
    return values + centre, first * (size * jnp.sqrt(off[:1]))
