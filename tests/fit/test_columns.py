"""Columns that are rounded, or constant."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxgm as gm
from experiments import families
from jaxgm.fit._columns import recorded_steps
from tests.helpers import close

pytestmark = pytest.mark.xdist_group("egm")
KEY = jax.random.key(0)
HEIGHTS = np.random.default_rng(0).normal([160, 190], 5, (500, 2)).round().reshape(-1, 1)


def test_the_step_is_read_from_the_values():
    rng = np.random.default_rng(0)
    z = rng.standard_normal(400)
    filled = np.where(np.arange(400) < 30, 0.37, z.round())
    columns = z, z.round(1), 1e-6 * (z.round() + 1000.3), filled, 3.0 * (z > 0), 0 * z
    for steps in recorded_steps, jax.jit(recorded_steps):
        close(steps(np.transpose(columns), None), [0, 0.1, 1e-6, 1, 3, 0], 1e-9)
    for exact in np.repeat(z, 3), np.array([0.0, 1, 2, 10, 11, 12]), np.repeat([5.0, 6], 9):
        assert recorded_steps(exact[:, None], None) == 0
    values, counts = np.unique(HEIGHTS, return_counts=True)
    assert recorded_steps(values[:, None], counts) == 1


@pytest.mark.parametrize("method", [gm.fit.egm, gm.fit.agm, gm.fit.auto])
def test_heights_in_whole_units_are_two_clusters(method):
    for x in HEIGHTS, HEIGHTS / 2.54, 5 * (HEIGHTS / 5).round():
        assert method(KEY, x).n_components == 2


def test_no_component_gains_by_shrinking_onto_a_rounded_value():
    x = 5 * (HEIGHTS / 5).round()
    fit = gm.fit.em(KEY, x, 6, restarts=3)
    assert fit.covariances.min() >= 5**2 / 12
    histogram = -stats.entropy(np.unique(x, return_counts=True)[1]) - np.log(5)
    assert fit.log_likelihood < histogram + 0.01
    close(fit.log_likelihood, np.mean(fit.log_prob(x)))
    assert gm.fit.em(KEY, x, 6, restarts=3, resolution=0).log_likelihood > histogram + 0.5


def test_a_variance_gains_that_of_its_step():
    """As if each point were spread evenly over it."""
    for resolution, gain in (None, 1 / 12), (0, 0), ([3], 9 / 12):
        fit = gm.fit.em(KEY, HEIGHTS, 1, covariance="spherical", resolution=resolution)
        close(fit.covariances, [HEIGHTS.var() + gain], 1e-7)
    state, _ = gm.fit.step(gm.fit.init(KEY, HEIGHTS, 1, covariance="spherical"), HEIGHTS)
    close(state.covariances, [HEIGHTS.var() + 1 / 12], 1e-7)


@pytest.mark.parametrize(
    "method", [gm.fit.egm, gm.fit.auto, partial(gm.fit.em, n_components=3, covariance="spherical")]
)
def test_a_constant_column_changes_nothing(method):
    x, labels = families.clusters(np.random.default_rng(0), np.zeros((3, 2)), 200)
    x = x * np.array([1, 2, 3])[labels, None] + np.array([[0, 0], [9, 0], [0, 20]])[labels]
    wide = np.c_[x, np.full(len(x), 7.0)]
    base, fit = method(KEY, x), method(KEY, wide)
    assert fit.n_components == 3
    close(fit.means, jnp.c_[base.means, [7, 7, 7]], 1e-8, 1e-8)
    close(fit.mixture.components.cov[:, :2, :2], base.mixture.components.cov, 1e-8, 1e-8)
    strayed = wide + np.array([0, 0, 1e6])
    close(fit.predict_proba(strayed), base.predict_proba(x), atol=1e-8)
    flat = stats.norm(7, gm.interop.to_sklearn(fit).precisions_.ravel()[-1] ** -0.5)
    for points in wide, strayed:
        close(fit.log_prob(points), base.log_prob(x) + flat.logpdf(points[:, 2]), 1e-8, 1e-8)
    close(fit.log_likelihood, np.mean(fit.log_prob(wide)))
