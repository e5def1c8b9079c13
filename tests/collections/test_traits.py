"""What a distance declares is all that tables, search and barycentres know of it."""

from functools import partial, wraps

import jax
import numpy as np
import pytest

import jaxgm as gm
from jaxgm._distances.formula import formula
from jaxgm._distances.traits import Traits, traits_of
from tests.helpers import close, wishart

pytestmark = pytest.mark.xdist_group("traits")


def test_a_partial_keeps_them():
    squared = partial(gm.fisher_rao, squared=True)
    assert traits_of(squared) == traits_of(gm.fisher_rao)._replace(squared=True)
    assert traits_of(partial(squared, squared=False)) == traits_of(gm.fisher_rao)
    assert traits_of(partial(gm.mixtures.transport, ground=squared)).symmetric
    assert not traits_of(partial(gm.mixtures.transport, ground=gm.kl)).symmetric
    assert traits_of(partial(gm.fisher_rao, wishart(0, 1, 2))) == Traits()


def test_a_partial_has_barycentres_and_clusters():
    xs, key = wishart(0, 30, 2), jax.random.key(0)
    squared = partial(gm.wasserstein, squared=True)
    close(gm.barycenter(xs, metric=squared), gm.barycenter(xs, metric=gm.wasserstein))
    found = gm.kmeans(key, xs, 3, metric=squared)
    assert (found.labels == gm.kmeans(key, xs, 3, metric=gm.wasserstein).labels).all()
    close(found.inertia, squared(xs, found.centers[found.labels]).sum())


def test_a_wrapper_inherits_none():
    @wraps(gm.jeffreys)
    def lopsided(p, q):
        return gm.jeffreys(p, q) + p.mean[0]

    xs = wishart(0, 5, 2)
    close(gm.pairwise(lopsided, xs), gm.jeffreys(xs[:, None], xs) + np.asarray(xs.mean)[:, :1])
    with pytest.raises(ValueError, match=r"one of .*gm\.fisher_rao, gm\.kl, gm\.wasserstein"):
        gm.barycenter(xs, metric=lopsided)


def test_a_formula_for_full_matrices_takes_diagonal_gaussians():
    @formula()
    def corner(p: gm.Gaussian, q: gm.Gaussian):
        return p.chol[-1, -1] + q.chol[0, 0] + p.chol[-1, 0]

    p = gm.DiagonalGaussian([0, 0], [[1, 4], [9, 16]])
    assert corner(p[:, None], p).tolist() == [[3, 5], [5, 7]]
