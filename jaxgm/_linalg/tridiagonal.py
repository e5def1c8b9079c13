"""Symmetric eigenvalues by way of a tridiagonal matrix, on lanes. No derivatives.

This is several times as fast as Jacobi's method, but every value errs by a rounding of the largest.
A tridiagonal matrix is held as its diagonal and the squares of the entries beside it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from . import dense, loops
from .decompose import eigh
from .fusion import stored
from .methods import REFLECTIONS, UNROLLED, on_cpu
from .scalars import epsilon

_MAX_SWEEPS = 30  # For each value. Two or three are usual, and lanes past this are NaN.
_MANY_LANES = 32  # With these, reflections on lanes beat LAPACK up to a higher order.

_row = partial(lax.dynamic_index_in_dim, axis=0, keepdims=False, allow_negative_indices=False)
_set_row = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def _reflected(a: Array, x: Array, axis: Array, along: Array) -> tuple[Array, Array]:
    """H a H and ‖x‖². Householder's H takes x to the `axis`, where its entry is `along`."""
    squared = dense.squared_norm(x)
    length = jnp.sqrt(squared)
    v = stored(x + jnp.where(axis, jnp.where(along < 0, -length, length)[None], 0))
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

    places = jnp.arange(len(a))[:, None]

    def clear(a: Array, i: Array) -> tuple[Array, Array]:
        """Row and column i, past the entry beside the diagonal."""
        return _reflected(a, stored(jnp.where(places > i, a[i], 0)), places == i + 1, a[i, i + 1])

    a, off = loops.scan(clear, a, places[:-2, 0])
    return dense.diagonal(a), jnp.concatenate([off, a[-1:, -2] ** 2])


class _Rows(NamedTuple):
    diagonal: Array
    before: Array  # The entry before the diagonal.
    first: Array  # The first entry of each axis of the present basis.

    def at(self, i: Array) -> "_Rows":
        return _Rows(*(_row(a, i) for a in self))


def _sweep(rows: _Rows, last: Array) -> _Rows:
    """T - shift = QR, and then RQ + shift, for the block of T that ends with row `last`."""
    corner, off, _ = rows.at(last)
    gap = (rows.at(last - 1).diagonal - corner) / 2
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
    return loops.fori_loop(0, last + 1, rotate, start)[0]


def with_vectors(diagonal: Array, off: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors."""
    beside = jnp.pad(dense.from_diagonal(jnp.sqrt(off)), ((1, 0), (0, 1), (0, 0)))
    return eigh(dense.from_diagonal(diagonal) + beside + dense.transpose(beside))


def spectrum(diagonal: Array, off: Array) -> tuple[Array, Array]:
    """The eigenvalues, in no particular order, and the first entry of each eigenvector.

    The QR method finds them from the last row up. A lane that has its value waits, unchanged.
    """
    if not on_cpu():  # The rotations follow one another, and each would be a kernel.
        values, vectors = with_vectors(diagonal, off)
        return values, vectors[0]
    order, before = len(diagonal), jnp.pad(jnp.sqrt(off), ((1, 1), (0, 0)))
    diagonal = jnp.pad(diagonal, ((0, 1), (0, 0)))
    negligible = epsilon(diagonal) * (abs(diagonal) + before).max(0)

    def step(state: tuple[_Rows, Array, Array]) -> tuple[_Rows, Array, Array]:
        rows, last, sweeps = state
        rows = dense.select(abs(rows.at(last).before) > negligible, _sweep(rows, last), rows)
        active = abs(off := rows.at(last).before) > negligible
        rows = rows._replace(before=_set_row(rows.before, jnp.where(active, off, 0), last))
        again = active.any() & (sweeps < _MAX_SWEEPS)
        return rows, jnp.where(again, last, last - 1), jnp.where(again, sweeps + 1, 0)

    rows = _Rows(diagonal, before, jnp.broadcast_to(dense.identity(diagonal)[0], diagonal.shape))
    rows = loops.while_loop(lambda s: s[1] > 0, step, (rows, jnp.int32(order - 1), jnp.int32(0)))[0]
    found = dense.add_up(abs(rows.before)) <= order * negligible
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
    unit, first_axis = vector / jnp.where(size > 0, size, 1), dense.identity(a)[0] > 0
    turned, squared = _reflected(a - centre[None] * dense.identity(a), unit, first_axis, unit[0])
    values, first = spectrum(*reduce(turned))
    return values + centre, first * (size * jnp.sqrt(squared)[None])
