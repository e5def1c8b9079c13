from itertools import combinations

import jax
import numpy as np
import pytest

import jaxgm as gm
from experiments import families
from tests.helpers import close, mixture, slope


def merged(*parts):
    w, means, covariances = map(np.array, zip(*parts, strict=True))
    mean = w @ means / w.sum()
    spread = covariances + (means - mean)[:, :, None] * (means - mean)[:, None]
    return w.sum(), mean, np.tensordot(w, spread, 1) / w.sum()


def runnalls(parts, n):
    """The published rule, looking at every pair each time."""

    def size(part):
        return part[0] * np.linalg.slogdet(part[2])[1]

    while len(parts) > n:
        i, j = min(
            combinations(range(len(parts)), 2),
            key=lambda ij: size(merged(*(parts[i] for i in ij))) - sum(size(parts[i]) for i in ij),
        )
        parts[i] = merged(parts[i], parts.pop(j))
    return mixture(*map(np.array, zip(*parts, strict=True)))


ARRAYS = families.mixtures(np.random.default_rng(0), 6, 9, 2)


def test_runnalls_rule_and_the_moments():
    reduced = gm.mixtures.reduce(mixture(*ARRAYS), 3)
    for a, arrays in zip(reduced, zip(*ARRAYS, strict=True), strict=True):
        parts = list(zip(*arrays, strict=True))
        kept = zip(a.weights, a.components.mean, a.components.cov, strict=True)
        close(merged(*kept), merged(*parts), atol=1e-14)
        close(a, runnalls(parts, 3), atol=1e-14)


def test_zero_weights_duplicates_and_bad_items():
    w, means, covariances = (x.copy() for x in ARRAYS)
    w[0], means[1], covariances[1] = np.eye(9)[4], 1, np.eye(2)
    a = jax.tree.map(np.array, mixture(w, means, covariances))
    a.components.mean[2, 8] = np.nan
    reduced = gm.mixtures.reduce(a, 3)
    assert np.isnan(reduced.weights[2]).all()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(reduced[[0, 1, 3]]))
    close(reduced.components[0, int(reduced.weights[0].argmax())], a.components[0, 4])
    close(reduced.components.cov[1], np.tile(np.eye(2), (3, 1, 1)), atol=1e-14)
    for n in 0, 10:
        with pytest.raises(ValueError, match="from 1 to a's 9"):
            gm.mixtures.reduce(a, n)


def test_derivative_at_a_zero_weight():
    w, means, covariances = (x[0].copy() for x in ARRAYS)
    w[3] = 0

    @jax.jit
    def loss(w, means):
        return gm.mixtures.reduce(mixture(w, means, covariances), 1).components.cov.sum()

    of_weights, of_means = jax.grad(loss, (0, 1))(w, means)
    close(of_weights[3], (loss(w + 1e-8 * np.eye(9)[3], means) - loss(w, means)) / 1e-8, 1e-5)
    close((of_means * means).sum(), slope(lambda m: loss(w, m), means, means), 1e-8)


def test_far_components_keep_the_narrow_direction_in_float32():
    a = mixture([1, 1], np.float32([[0, 0], [1e4, 1e4]]), np.eye(2, dtype="f"))
    close(np.prod(np.diag(gm.mixtures.reduce(a, 1).components.chol[0])), (1 + 5e7) ** 0.5, 1e-3)
