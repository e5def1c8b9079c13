"""Searches for the nearest component means."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg import loops
from jaxgm._linalg.methods import on_cpu, precise_matmul
from jaxgm._runtime.chunks import padded
from jaxgm._runtime.files import needing
from jaxgm._runtime.sizes import floor_power_of_two, table_entries
from jaxgm._runtime.threads import in_order
from jaxgm._types.check import one_of
from ._state import capacity

Finder = Callable[[np.ndarray], np.ndarray]
Search = Callable[[np.ndarray, int], Finder]
SearchName = Literal["exact", "faiss"]

_QUERIES = 2048  # In one call.
_BLOCK_ENTRIES = 2**17
_HOST_PRODUCTS = 2**18  # Past this, BLAS starts threads, which then spin against XLA's.


def _parts(x: np.ndarray, rows: int) -> list[np.ndarray]:
    return np.split(x, range(rows, len(x), rows))


def _least(table: Array, m: int) -> Array:
    """The places of the m least in each row.

    They lie in the m groups whose minima are least. Taking minima is far quicker than selecting.
    """
    rows, width = table.shape
    if table.dtype != jnp.float32:  # XLA's quick selection on a CPU is for float32 only.
        table = (table - table.min(1, keepdims=True)).astype(jnp.float32)
    groups = min(width, 1 << (width * m).bit_length() // 2)
    if groups < 2 * m or width % groups or not on_cpu():
        return lax.top_k(-table, m)[1]
    _, chosen = lax.top_k(-table.reshape(rows, -1, groups).min(1), m)
    members = jnp.arange(0, width, groups, chosen.dtype)
    places = (chosen[:, :, None] + members[None, None]).reshape(rows, -1)
    _, best = lax.top_k(-jnp.take_along_axis(table, places, 1, mode="promise_in_bounds"), m)
    return jnp.take_along_axis(places, best, 1)


@jax.jit(static_argnums=0)
def _nearest(m: int, columns: Array, lengths: Array, queries: Array, count: Array) -> Array:
    size = min(len(queries), floor_power_of_two(max(16, table_entries("search") // len(lengths))))

    def step(i: Array, found: Array) -> Array:
        x = lax.dynamic_slice_in_dim(queries, i * size, size)
        table = lengths[None] + precise_matmul(x, columns)
        best = _least(table, m).astype(jnp.int32)
        return lax.dynamic_update_slice_in_dim(found, best, i * size, 0)

    none = jnp.zeros((len(queries), m), jnp.int32)
    return loops.fori_loop(0, (count + size - 1) // size, step, none)


def exact(means: np.ndarray, m: int) -> Finder:
    """Every mean is looked at, a block of queries at a time."""
    size = capacity(len(means))
    lengths = padded((means**2).sum(1), size, np.inf)
    stored = jax.device_put((-2 * padded(means, size, 0).T, lengths))

    def find(queries: np.ndarray) -> np.ndarray:
        parts = _parts(queries, _QUERIES)
        found = (_nearest(m, *stored, padded(x, _QUERIES, 0), np.int32(len(x))) for x in parts)
        return np.concatenate(list(found))[: len(queries)]

    return find


def in_numpy(means: np.ndarray, m: int) -> Finder:
    """`exact` on the host and in float64: slower for many means, but with nothing to compile."""
    columns = np.ascontiguousarray(-2 * means.T, np.float64)
    lengths, rows = (columns**2).sum(0) / 4, max(16, _HOST_PRODUCTS // means.size)

    def nearest(queries: np.ndarray) -> np.ndarray:
        table = queries @ columns
        table += lengths
        return table.argmin(1)[:, None] if m == 1 else np.argpartition(table, m - 1, 1)[:, :m]

    return lambda queries: np.concatenate(list(map(nearest, _parts(queries, rows))))


def by_faiss(means: np.ndarray, m: int) -> Finder:
    """A graph of near means (HNSW), whose search time grows with the log of their number."""
    import faiss

    index = faiss.IndexHNSWFlat(means.shape[1], 16)
    index.hnsw.efConstruction, index.hnsw.efSearch = 24, max(16, m)
    index.add(np.ascontiguousarray(means, np.float32))

    def find(queries: np.ndarray) -> np.ndarray:
        return index.search(np.ascontiguousarray(queries, np.float32), m)[1]

    return find


def chosen(search: SearchName | Search) -> Search:
    if callable(search):
        return search
    if one_of("search", search, ("exact", "faiss"), "a function") == "faiss":
        needing("faiss", "faiss", 'search="faiss"')
    return exact if search == "exact" else by_faiss


def squared_gaps(centres: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """‖μᵢ - μⱼ‖² for each i of `rows` [r] and each j in its row of `others` [r, m]."""
    step = max(1, _BLOCK_ENTRIES // (others.shape[1] * centres.shape[1]))
    parts = (
        centres[others[i : i + step]] - centres[rows[i : i + step], None]
        for i in range(0, len(rows), step)
    )
    return np.concatenate([np.einsum("ijk,ijk->ij", x, x) for x in parts]).astype(np.float64)


def among_themselves(search: Search, means: np.ndarray, m: int) -> np.ndarray:
    """[K, m]: the nearest means to each mean, itself included. A gap is filled with itself."""
    find = search(means, m)
    parts = _parts(means, _QUERIES)
    near = np.concatenate(list((in_order if len(parts) > 1 else map)(find, parts)))
    return np.where(near < 0, np.arange(len(means))[:, None], near)
