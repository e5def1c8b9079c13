"""The nearest items of a database to each query."""

import operator
from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxgm._distances.traits import Metric, traits_of
from jaxgm._linalg import loops
from jaxgm._linalg.derivatives import with_derivative_of
from jaxgm._runtime.chunks import rows_of
from jaxgm._runtime.compiling import is_staging, is_traced
from jaxgm._runtime.devices import by_rows, mesh_of, to_host
from jaxgm._runtime.host import beside
from jaxgm._runtime.progress import progress_bar
from jaxgm._runtime.sizes import even_split
from jaxgm._runtime.threads import on_devices
from . import arguments
from .arguments import Items, crossing
from .pairwise import window
from .search import reach, search
from .shortlist import NONE, Shortlist
from .tiles import pairs_per_tile


def _every_pair(metric: Metric, k: int, queries: Any, database: Any) -> tuple[Array, Array]:
    """The search as one compiled loop."""
    n, pairs = len(database), pairs_per_tile(queries, database)
    width, blocks = even_split(n, max(k, pairs))

    def one(query: Any) -> Shortlist:
        def table(start: Array) -> Array:
            return crossing(metric, query[None], window(database, start, width))[0]

        def step(best: Shortlist, block: Array) -> tuple[Shortlist, None]:
            start = jnp.minimum(block * width, n - width)  # The last block is moved back to fit.
            index = start + jnp.arange(width, dtype=jnp.int32)
            new = index >= block * width
            distances = jnp.where(new, table(start), np.nan)
            return best.offered(distances, jnp.where(new, index, NONE)), None

        empty = Shortlist.empty((k,), jax.eval_shape(table, jnp.int32(0)).dtype)
        numbers = loops.varying(jnp.arange(blocks, dtype=jnp.int32), query, database)
        return loops.scan(step, empty, numbers)[0]

    return lax.map(one, queries, batch_size=max(1, pairs // width)).result()


@jax.jit(static_argnums=0)
def _differentiable(metric: Metric, queries: Any, database: Any, found: Any) -> tuple[Array, Array]:
    again = jax.vmap(jax.vmap(metric, (None, 0)))(queries, database[found[1]])
    return with_derivative_of(again, found[0]), found[1]


@jax.jit(static_argnums=(0, 1, 2))
def _compiled(
    metric: Metric, k: int, mesh: Any, queries: Any, database: Any
) -> tuple[Array, Array]:
    def run(queries: Any, database: Any) -> tuple[Array, Array]:
        found = _every_pair(metric, k, *lax.stop_gradient((queries, database)))
        return _differentiable(metric, queries, database, lax.stop_gradient(found))

    return by_rows(run, mesh, queries, database, add=False)


def _from_the_host(
    metric: Metric, k: int, mesh: Mesh | None, queries: Any, database: Any, progress: Any
) -> tuple[Any, Any]:
    """Each device searches its own share of the database."""
    devices = [None] if mesh is None else list(mesh.devices.flat)
    edges = np.linspace(0, len(database), len(devices) + 1).astype(int)
    own = [i for i, d in enumerate(devices) if d is None or d.process_index == jax.process_index()]
    total = len(queries) * int(sum(edges[i + 1] - edges[i] for i in own))
    with progress_bar(progress, total, "pairs") as count:

        def share(i: int) -> Shortlist:
            return search(metric, queries, database, range(edges[i], edges[i + 1]), k, count)

        lists = on_devices(share, {i: devices[i] for i in own}, traits_of(metric).declared)
    best = reduce(Shortlist.joined, lists)
    if len(own) < len(devices):
        from jax.experimental import multihost_utils

        gathered = multihost_utils.process_allgather(best)
        best = reduce(Shortlist.joined, (rows_of(gathered, i) for i in range(jax.process_count())))
    distances, indices = best.result(reach(best, metric))
    return distances, indices.astype(np.int32)


def nearest(
    metric: Metric,
    queries: Items,
    database: Items,
    k: int,
    *,
    progress: bool | Callable[[int, int], None] = True,
    mesh: Mesh | None = None,
) -> tuple[Array, Array]:
    """For each query, the `k` least of metric(query, database[j]), in order, and their indices j.

    The result is that of sorting `pairwise`'s table, with ties in order of index, but the table is
    never held. For `fisher_rao`, lower bounds rule out most pairs unsolved, except under `jit` or
    `vmap`. The distances are differentiable.

    A pair that gives NaN is never passed over in silence. Unless a bound shows that it is too far
    to matter, it takes the last place, with the distance NaN. In the first place, its index is -1.

    Args:
        metric: as for `pairwise`.
        queries: Gaussians or mixtures, in any batch shape. The results are [*batch_shape, k].
        database: a batch of at least `k`.
        k: how many to find. Under `jit` it is static.
        progress: as for `pairwise`.
        mesh: devices to share the work among. The default is those that the inputs are spread over.

    >>> database = gm.Gaussian([[0], [5], [1], [5]], [[1]])
    >>> gm.nearest(gm.fisher_rao, gm.Gaussian([4], [[1]]), database, 3)[1].tolist()
    [1, 3, 2]
    """
    metric, k = arguments.as_metric(metric), operator.index(k)
    queries = arguments.for_metric(metric, "queries", queries)
    database = arguments.for_metric(metric, "database", database)
    arguments.check_collection("database", database)
    batch = getattr(queries, "batch_shape", (0,))
    if len(batch) != 1:
        queries = jax.tree.map(lambda x: x.reshape(prod(batch), *x.shape[len(batch) :]), queries)
    arguments.check_collection("queries", queries)
    if not 1 <= k <= len(database):
        raise ValueError(f"`k` must be from 1 to the database's {len(database)} items, not {k}.")
    mesh, traced = mesh_of(mesh, database, queries), is_traced(queries, database)
    values = lax.stop_gradient((queries, database)) if traced else (queries, database)
    staged = is_traced(values) or is_staging() or not len(queries)
    if staged or arguments.holds_tracers(metric, *values):
        found = _compiled(metric, k, mesh, queries, database)
    else:
        found = _from_the_host(metric, k, mesh, to_host(values[0]), to_host(values[1]), progress)
        found = beside(values if mesh is None else (), found)
        if traced:
            found = _differentiable(metric, queries, database, found)
    return found if len(batch) == 1 else jax.tree.map(lambda x: x.reshape(*batch, k), found)
