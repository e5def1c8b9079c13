from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgm as gm
from experiments import families
from jaxgm._collections import search
from jaxgm._distances.search_bounds import SEARCH_BOUNDS
from jaxgm._geometry.fisher_rao import values
from tests.helpers import close, mixtures, pair, wishart

pytestmark = pytest.mark.xdist_group("nearest")


def brute_force(metric, queries, database, k):
    table = np.asarray(gm.pairwise(metric, queries, database))
    order = np.argsort(table, 1, kind="stable")[:, :k]
    return np.take_along_axis(table, order, 1), order


def collection(kind, n, rng):
    means, covariances = families.wishart(rng, n, 2)
    if kind == "clustered":
        centre = rng.integers(5, size=n)
        return means[centre] + 1e-4 * means, covariances[centre] + 1e-4 * covariances
    if kind == "duplicated":
        index = rng.integers(40, size=n)
        return means[index], covariances[index]
    if kind == "far apart":
        return families.unrelated(rng, n, 2, 1e3, 1e2)[:2]
    return means + 1e4 * (kind == "offset"), covariances


@pytest.mark.parametrize("dtype", "df")
@pytest.mark.parametrize("kind", ["ordinary", "clustered", "duplicated", "far apart", "offset"])
def test_exactly_brute_force(kind, dtype, monkeypatch):
    monkeypatch.setattr(search, "_BLOCK_ITEMS", 1024)
    items = gm.Gaussian(
        *(x.astype(dtype) for x in collection(kind, 3000, np.random.default_rng(0)))
    )
    found = gm.nearest(gm.fisher_rao, items[:16], items[8:], 10)
    assert found[0].dtype == dtype
    close(found, brute_force(gm.fisher_rao, items[:16], items[8:], 10), 0)


def test_the_bounds_of_a_search_are_lower_bounds():
    p, q = pair(families.across_the_range(np.random.default_rng(0), 3000, 3, 20, 1e4))
    rough, tight = SEARCH_BOUNDS.rough(p, q), np.asarray(SEARCH_BOUNDS.tight(p, q))
    close(rough, 2 * gm.jeffreys(p, q), 1e-3)
    assert (rough <= SEARCH_BOUNDS.rough_limit(tight * (1 + 1e-12))).all()
    assert (np.sqrt(tight) <= gm.calvo_oller(p, q) + 1e-10).all()


@pytest.mark.parametrize("metric", [gm.fisher_rao, partial(gm.fisher_rao, squared=True)])
def test_few_pairs_are_solved(metric, monkeypatch):
    solved, solve = [], values.of_piece

    def counting(piece, *args):
        solved.append(piece.size)
        return solve(piece, *args)

    monkeypatch.setattr(values, "of_piece", counting)
    gm.nearest(metric, wishart(0, 16, 2), wishart(1, 20_000, 2), 10)
    assert 16 * 10 <= sum(solved) < 16 * 30


def by_first_mean(p, q):
    gap = jnp.round(abs(p.mean[0] - q.mean[0]))
    return jnp.where(q.mean[1] > 100, jnp.nan, gap)


@pytest.mark.parametrize("compiled", [False, True])
def test_other_metrics_ties_and_failures(compiled):
    nearest = jax.jit(gm.nearest, static_argnums=(0, 3)) if compiled else gm.nearest
    queries, database = wishart(0, 3, 2), wishart(1, 70_001, 2)
    for metric in gm.kl, by_first_mean:
        close(
            nearest(metric, queries, database, 4), brute_force(metric, queries, database, 4), 1e-13
        )
    spoilt = gm.Gaussian(database.mean.at[0, 1].set(200), database.cov)
    distances, indices = nearest(by_first_mean, queries, spoilt, 4)
    close((distances[:, :3], indices[:, :3]), brute_force(by_first_mean, queries, spoilt, 3))
    assert np.isnan(distances[:, 3]).all()
    assert (indices[:, 3] == 0).all()
    distance, index = nearest(by_first_mean, queries[0], spoilt[:5], 1)
    assert (np.isnan(distance[0]), index.tolist()) == (True, [-1])


def test_a_failed_solve_counts_only_if_it_could_be_near():
    database = jax.tree.map(np.array, wishart(1, 50, 2))
    database.mean[0] = 1e150
    assert np.isnan(gm.pairwise(gm.fisher_rao, database[1:2], database)[0, 0])
    assert np.isfinite(gm.nearest(gm.fisher_rao, database[1], database, 49)[0]).all()
    database.chol[7] = np.nan
    distances, indices = gm.nearest(gm.fisher_rao, database[1], database, 3)
    assert (indices[0], indices[2], np.isnan(distances[2])) == (1, 7, True)


def test_squared_distances_mixtures_and_gradients():
    queries, database = wishart(0, 16, 2), wishart(1, 500, 2)
    distances, indices = gm.nearest(gm.fisher_rao, queries, database, 5)
    close(
        gm.nearest(partial(gm.fisher_rao, squared=True), queries, database, 5),
        (distances**2, indices),
    )
    a = mixtures(0, 30, 3, 2)
    close(gm.nearest(gm.mixtures.l2, a[:4], a, 3), brute_force(gm.mixtures.l2, a[:4], a, 3), 0)
    indices = gm.nearest(gm.kl, queries, database, 5)[1]
    expected = jax.grad(lambda x: gm.kl(x[:, None], database[indices]).sum())(queries)
    gradient = jax.grad(lambda x: gm.nearest(gm.kl, x, database, 5)[0].sum())
    close(gradient(queries), expected)
    close(jax.jit(gradient)(queries), expected)
    assert gm.nearest(gm.kl, queries[:0], database, 5)[1].shape == (0, 5)


def test_a_short_database():
    with pytest.raises(ValueError, match="the database's 3 items, not 5"):
        gm.nearest(gm.fisher_rao, wishart(0, 2, 2), wishart(1, 3, 2), 5)
