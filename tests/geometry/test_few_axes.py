"""The pair with a few axes, on geodesics that SciPy makes from their velocities."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxgm as gm
from experiments import families, tolerance
from jaxgm._distances import few_axes
from jaxgm._geometry.fisher_rao import multistart, plans, values
from jaxgm._geometry.fisher_rao.geodesics import find
from tests import textbook
from tests.helpers import CASES, close, pair, repeated

K, N = 33, 6
pytestmark = pytest.mark.xdist_group("few axes")


def geodesics(lengths, k=K):
    """The arrays of pairs that are these distances apart, and their velocities."""
    rng = np.random.default_rng(0)
    mean, cov = families.wishart(rng, len(lengths), k)
    v, b = textbook.random_velocity(rng, cov, 1 + 0 * lengths)
    v *= 4  # Most of the length would be in the covariance.
    lengths = lengths / np.asarray(gm.norm(gm.Gaussian(mean, cov), gm.Tangent(v, b)))
    velocity = v * lengths[:, None], b * lengths[:, None, None]
    return (mean, cov, *textbook.exp(mean, cov, *velocity)), velocity


def test_the_rule_keeps_ten_moments():
    rng = np.random.default_rng(0)
    mean, x = rng.standard_normal((K, N)), rng.uniform(-2, 2, (K, N))
    small = jax.jit(few_axes.compress, static_argnums=2)(mean, np.exp(x), 5)

    def moments(mean, x):
        return [(mean**2 * 2 * x / np.expm1(2 * x) * x**n).sum(0) for n in range(10)]

    close(moments(np.asarray(small.mean), np.log(small.scales)), moments(mean, x), 1e-10)


def with_few_scales(k):
    """Pairs with at most three distinct scales, and the pairs with three axes that they merge to.

    xᵢ + xⱼ = 0 and xᵢ = xⱼ are where the twist's and the velocity's quotients are 0 / 0.
    """
    x = np.array([[0, 0, 0], [1, 1, 1], [-1, 0, 1], [-1, 1e-9, 1 + 1e-9], [-2, 2, 2], [-2, 0, 3]])
    sizes = np.array([1, 9, 1, 1, 0.1, 1e-9])[:, None]
    mean, scales = np.random.default_rng(0).standard_normal((N, k)) * sizes, x.repeat(k // 3, 1)

    def ends(mean, x):
        unit = np.eye(x.shape[1]) + 0 * x[:, None]
        return 0 * mean, unit, mean, np.exp(2 * x)[:, None] * unit

    merged = ends(np.linalg.norm(mean.reshape(N, 3, -1), axis=2), x)
    small = gm.solve(*pair([np.resize(a, (600, *a.shape[1:])) for a in merged])).distance[:N]
    return ends(mean, scales), np.sqrt(small**2 + 2 * (k // 3 - 1) * (x**2).sum(1))


@pytest.fixture
def _as_a_large_job(monkeypatch):
    """So that a small table takes the shortcut."""
    monkeypatch.setattr(plans, "on_the_host", lambda *args: plans._in_full(*args[:3]))


@pytest.mark.usefixtures("_as_a_large_job")
def test_few_distinct_scales_in_a_table():
    arrays, distances = with_few_scales(15)
    close(np.diag(gm.pairwise(gm.fisher_rao, *pair(arrays))), distances, 1e-11)


def test_few_distinct_scales_in_a_large_pair():
    arrays, distances = with_few_scales(K)
    d, tangent, *_ = gm.solve(*pair(arrays))
    close(d, distances, 1e-11)
    mean, cov = textbook.exp(*arrays[:2], *map(np.asarray, (tangent.mean, tangent.cov)))
    close((mean, cov), arrays[2:], 0, 1e-7)


@pytest.mark.usefixtures("_as_a_large_job")
def test_a_table_gives_each_pair_the_axes_that_it_needs():
    """Near pairs get six and far ones all. One is not a Gaussian, and one has two geodesics."""
    lengths, k = np.geomspace(1e-3, 11, 24), 15
    arrays, _ = geodesics(lengths, k)
    case = next(c for c in CASES if "longer_geodesic" in c)
    arrays[0][0], arrays[1][0], arrays[2][0], arrays[3][0] = 0, np.eye(k), 0, np.eye(k)
    arrays[2][0, :2], arrays[3][0, :2, :2], lengths[0] = (
        case["mean_b"],
        case["cov_b"],
        case["distance"],
    )
    p, q = pair(arrays)
    q = gm.Gaussian._unchecked(q.mean.at[1].set(np.nan), q.chol)
    table = np.asarray(gm.pairwise(gm.fisher_rao, p, q))
    assert (np.isnan(table) == (np.arange(24) == 1)).all()
    close(np.delete(np.diag(table), 1), np.delete(lengths, 1), 1e-10)
    with jax.debug_nans(True):
        assert (np.diag(gm.pairwise(gm.fisher_rao, p)) == 0).all()
    assert gm.pairwise(gm.fisher_rao, p[5:6], q[5:6]) == table[5, 5]
    repeated(gm.fisher_rao(p[2:], q[2:]), np.diag(table)[2:])


def test_an_empty_batch_of_large_pairs():
    p = gm.Gaussian(np.zeros((0, K)), np.eye(K))
    assert jax.eval_shape(gm.fisher_rao, p, p).shape == (0,)


def awkward_pairs():
    """The first was bred against a simpler estimate for the rule, and the rest for the shortcut."""
    x, logs = tolerance.draw(np.random.default_rng(0), 256, 8)
    x[0] = -7, -4.37932, -4.37333, 1.41777, 1.48748, 1.50864, 0, 0
    logs[0] = 2.64802, 2.76145, -3.55404, 0.66093, 12, 1.99008, -40, -40
    x[1] = -1.47, -0.192, 1.333, 1.347, 1.741, 3.919, 4.185, 5.854
    logs[1] = np.log([4.265, 0.472, 0.129, 11.657, 0.975, 0.463, 2.645, 5.738])
    x[2] = -0.469, -0.42, -0.318, -0.275, -0.108, -0.078, 0.098, 0.203
    logs[2] = np.log([0.001, 0.118, 0.002, 1.49, 129.721, 0.101, 0.043, 0.515])
    return tolerance.as_pairs(x, logs)


def test_the_estimate_bounds_the_error():
    ratios = tolerance.over_the_estimate(3, awkward_pairs())
    assert (ratios > 1e-4).sum() > 64
    assert ratios.max() < 1


def test_the_shortcut_vouches_for_most_pairs_and_is_right_for_those():
    ratios = tolerance.by_the_shortcut(4, 1e-10, awkward_pairs())
    assert 0.75 < np.isfinite(ratios).mean() < 1
    assert np.nanmax(ratios) < 0.5


def test_a_small_pair_vouches_for_most_velocities_and_is_right_for_those():
    """Among these are far pairs, for which its formula cancels to six digits."""
    pairs = tolerance.as_pairs(*tolerance.draw(np.random.default_rng(0), 1024, 14))
    ratios = tolerance.by_velocities(8, 1e-10, pairs)
    assert 0.8 < np.isfinite(ratios).mean() < 1
    assert np.nanmax(ratios) < 20


def test_gradients_of_a_large_batch_with_near_and_far_pairs():
    """Nine axes serve the near ones. The gradient of d² in μ is -2 Σ⁻¹ times its velocity."""
    lengths = np.linspace(0.5, 12, 256)
    arrays, (velocity, _) = geodesics(lengths, 16)
    p, q = pair(arrays)
    assert plans.for_velocities(16, 1e-10, float, 256) == (9, 0)
    value, gradient = jax.value_and_grad(lambda p: gm.fisher_rao(p, q, True).sum())(p)
    close(value, (lengths**2).sum(), 1e-10)
    found = -(arrays[1] @ gradient.mean[..., None])[..., 0] / 2
    # Further out, q's condition number nears 1e8, and rounding moves it by up to 1e-7.
    close(found[:150], velocity[:150], 0, 1e-9)
    close(found[150:], gm.log(p[150:], q[150:], rtol=0).mean, 0, 1e-9)


def test_a_large_batch_is_compiled_whole_with_the_shortcut(monkeypatch):
    axes, shortcut = [], values.by_shortcut
    monkeypatch.setattr(
        values, "by_shortcut", lambda *args: axes.append(args[1]) or shortcut(*args)
    )
    p = jax.eval_shape(lambda: gm.Gaussian(np.zeros(8), np.eye(8))._broadcast_to((2, 10**4)))
    assert jax.eval_shape(gm.fisher_rao, p, p).shape == (2, 10**4)
    assert set(axes) == {4}


def test_the_plan_for_a_gradient_sees_the_batch_of_vmap(monkeypatch):
    pairs, plan = [], plans.for_velocities
    monkeypatch.setattr(plans, "for_velocities", lambda *args: pairs.append(args[3]) or plan(*args))
    p = jax.eval_shape(lambda: gm.Gaussian(np.zeros(2), np.eye(2))._broadcast_to((307,)))
    jax.eval_shape(jax.vmap(jax.grad(gm.fisher_rao)), p, p)
    assert 307 in pairs


@pytest.mark.parametrize("rtol", [1e-2, 1e-4, 1e-6, 1e-10, 1e-12, 2e-16])
def test_every_stage_has_fewer_axes_than_the_next(rtol):
    for k in range(1, 300):
        for plan in (
            plans.on_the_host(k, rtol, float, 10**6),
            plans.compiled_whole(k, rtol, float, 10**6),
        ):
            assert (np.diff([plan.shortcut, *plan.sizes, k]) > 0).all()
        first, second = plans.for_velocities(k, rtol, float, 10**6)
        assert first < (second or k)


def test_a_table_follows_rtol():
    lengths = np.linspace(0.5, 4, 8)
    table = gm.pairwise(partial(gm.fisher_rao, rtol=1e-3), *pair(geodesics(lengths, 5)[0]))
    assert 1e-9 < abs(np.diag(table) / lengths - 1).max() < 1e-3


def test_a_large_pair_has_the_velocity_that_made_it():
    lengths = np.linspace(0.5, 8, N)
    arrays, velocity = geodesics(lengths)
    p, q = pair(arrays)
    d, tangent, *_ = gm.solve(p, q)
    close(d, lengths, 1e-11)
    close(tangent, gm.Tangent(*velocity), 0, 1e-9)
    there, back = (find(*ends, 1e-10).geodesic for ends in ((p, q), (q, p)))
    close(there.at_q, back.at_p, 0, 1e-9)
    # With `single` there is no solve at full size. Only the farthest pair needs one.
    alone = np.asarray(find(p, q, 1e-10, multistart.single).value)
    close(alone[:-1], lengths[:-1] ** 2, 1e-11)
    assert np.isnan(alone[-1])
