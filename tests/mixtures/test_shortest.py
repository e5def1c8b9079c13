"""The Fisher-Rao distance between mixtures. Each shape compiles a search, so few are used."""

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxgm as gm
from experiments.mixture_distance import REFERENCES, embedded, length_on_a_grid, univariate
from tests.helpers import close, mixture, mixtures

mx = gm.mixtures
pytestmark = pytest.mark.xdist_group("shortest mixtures")

A, B = mixtures(0, 4, 2, 1), mixtures(1, 4, 2, 1)


@pytest.mark.parametrize("row", REFERENCES)
def test_the_length_of_the_path_on_a_grid(row):
    a, b = univariate(*row.a), univariate(*row.b)
    found = mx.solve(a, b)
    close(found.distance, row.distance, 0, 1e-3)
    close(mx.bounds(a, b), (row.lower, row.upper), 0, 5e-4)
    path = mx.geodesic(a, b, np.linspace(0, 1, 201))
    steps = length_on_a_grid(path)
    close(steps.sum(), found.distance, 0, 1e-3)
    close(steps.cumsum(), np.arange(1, 201) / 200 * found.distance, 0, 2e-3)
    x = np.linspace(-4, 4, 9)[:, None]
    close((path[0].log_prob(x), path[-1].log_prob(x)), (a.log_prob(x), b.log_prob(x)), 1e-9)


def test_traced_in_float32_with_more_variables_in_other_units():
    pairs = [embedded(row, 3, np.random.default_rng(0), "f", unit=1e-12) for row in REFERENCES]
    a, b = jax.tree.map(lambda *x: np.stack(x)[[0, 1, 2, 0, 0]], *pairs)
    a.weights[3, 0], b.components.mean[4, 1] = -1, np.nan
    found = jax.jit(jax.vmap(mx.solve))(a, b)
    assert found.distance.dtype == np.float32
    close(found.distance[:3], [row.distance for row in REFERENCES], 1e-2)
    assert found.status.tolist() == [0] * 3 + [gm.Status.INVALID_INPUT] * 2
    assert np.isnan([found.distance[3:], found.error[3:]]).all()


def test_it_is_a_metric_between_its_bounds():
    found = mx.solve(A[:, None], A)
    lower, upper = np.transpose([[mx.bounds(a, b) for a in A] for b in A])
    d, error = np.asarray(found.distance), np.asarray(found.error)
    assert found.converged.all()
    assert not np.diag(d).any()
    assert not np.diag(found.steps).any()
    assert ((lower - 1e-12 <= d) & (d <= upper + 1e-12) & (error <= 0.05 * d)).all()
    assert (abs(d - d.T) <= error).all()
    assert (d[:, None] - error[:, None] <= d[:, :, None] + d[None]).all()
    reversal = jax.tree.map(lambda x: x[:, ::-1], A)
    assert (abs(mx.fisher_rao(reversal[0], A) - d[0]) <= error[0] + 1e-7).all()


def test_far_components_that_move_little_have_the_closed_form():
    a = univariate([0.3, 0.7], [0, 40], [1, 2])
    for step, searches in (1e-3, False), (1, True):
        b = univariate([0.3 + step / 5, 0.7], [step, 40 - step], [1, 2 + step])
        found = mx.solve(a, b)
        assert (found.steps > 0) == searches
        close(found.distance, mx.bounds(a, b)[1], 1e-4)


def test_far_mixtures_cross_one_component_at_a_time():
    near, far = (univariate([1, 1], [x, x + 1], [1, 1]) for x in (0, 40))
    apart = [univariate([1, 1], [x, x + 80], [1, 1]) for x in (0, 40)]
    # Merge the two, fade across, and split.
    merging = mx.fisher_rao(near, univariate([1, 1], [0.5, 0.5], [1.25**0.5] * 2))
    assert np.pi <= mx.fisher_rao(near, far) <= np.pi + 2 * merging + 0.05
    close(mx.fisher_rao(*apart), 2 * np.pi, 1e-2)
    for a, b in (near, far), apart:
        steps = length_on_a_grid(mx.geodesic(a, b, np.linspace(0, 1, 201)))
        close(steps.sum(), mx.fisher_rao(a, b), 2e-2)


def test_unequal_counts_and_other_lists_of_the_same_density():
    one, b = univariate([1], [0.2], [1.1]), B[0]
    found = mx.solve(one, b)
    for same in univariate([1, 3], [0.2, 0.2], [1.1, 1.1]), univariate([0, 1], [9, 0.2], [3, 1.1]):
        close(mx.fisher_rao(same, b), found.distance, 0, float(found.error))
        assert mx.fisher_rao(one, same) < 1e-7
    steps = length_on_a_grid(mx.geodesic(one, b, np.linspace(0, 1, 201)))
    close(steps.sum(), found.distance, 0, float(found.error))


def test_a_far_component_with_no_partner_fades():
    one, b = univariate([1], [0], [1]), univariate([1, 3], [0, 90], [1, 1])
    close(mx.fisher_rao(one, b), 2 * np.arccos(0.5), 1e-9)
    far = univariate([1], [-90], [1])
    assert np.pi <= mx.fisher_rao(far, b) <= 2 * np.arccos(-0.5) + 1e-9


def test_dimensions_that_do_not_overlap_are_joined_in_closed_form():
    p, q = (mixtures(seed, 1, 1, 2)[0].components[0] for seed in (2, 3))
    close(mx.fisher_rao(gm.Mixture([1], [p]), gm.Mixture([1], [q])), gm.fisher_rao(p, q))
    a = gm.Mixture([*A[0].weights, 1], [*A[0].components, p])
    b = gm.Mixture([3, *B[0].weights], [q, *B[0].components])
    d, inner = mx.fisher_rao(a, b), np.array([mx.fisher_rao(A[0], B[0]), gm.fisher_rao(p, q)])
    close(np.cos(d / 2), np.sqrt([1 / 8, 3 / 8]) @ np.cos(inner / 2), 1e-6)
    close(mx.fisher_rao(a, mx.geodesic(a, b, 0.3)), 0.3 * d, 2e-3)


def test_first_derivatives():
    def value(x, b):
        return mx.fisher_rao(mixture(x[:2], x[2:4, None], x[4:, None, None] ** 2), b)

    x, b = np.array([0.5, 0.5, -1, 1, 1, 1.1]), univariate(*REFERENCES[0].b)
    slopes = [(value(x + u, b) - value(x - u, b)) / 0.02 for u in 0.01 * np.eye(6)]
    close(jax.grad(value)(x, b), slopes, 0, 3e-3)
    assert not np.any(jax.tree.leaves(jax.grad(lambda a: mx.fisher_rao(a, b))(b).components.mean))
    with pytest.raises(NotImplementedError, match="first derivatives"):
        jax.eval_shape(jax.hessian(value), x, b)
    with pytest.raises(NotImplementedError, match="in `t` only"):
        jax.eval_shape(jax.jacfwd(lambda a: mx.geodesic(a, b, 0.5)), b)


def test_strict_promotion():
    def total(a, b):
        return mx.fisher_rao(a, b).sum() + sum(mx.bounds(a, b)).sum()

    narrow = mixtures(0, 2, 2, 1, "f")
    with jax.numpy_dtype_promotion("strict"):
        results = jax.eval_shape(lambda a: (jax.grad(total)(a, a), mx.geodesic(a, a, 0.5)), narrow)
    assert {x.dtype.name for x in jax.tree.leaves(results)} == {"float32"}


def test_a_bad_pair_has_no_path():
    spoilt = jax.tree.map(np.array, A[0])
    spoilt.weights[0] = -1
    assert all(np.isnan(x).all() for x in jax.tree.leaves(mx.geodesic(spoilt, B[0], 0.5)))


def test_wrong_arguments_raise():
    with pytest.raises(TypeError, match=r"`b` must be a gm\.Mixture"):
        mx.fisher_rao(A, B.components)
    with pytest.raises(ValueError, match="do not broadcast"):
        mx.solve(A, B[:3])
    with pytest.raises(ValueError, match="`projected_distance`"):
        mx.fisher_rao(A, mixtures(0, 4, 2, 2))
    with pytest.raises(ValueError, match="`t` must be from 0 to 1"):
        mx.geodesic(A, B, 1.5)


def test_the_picture_of_a_path():
    ax = gm.plot.mixture_path(A[0], B[0], ax=Figure().subplots(), steps=3)
    x, density = ax.lines[-1].get_data()
    close(density, np.exp(B[0].log_prob(x[:, None])), 1e-9)
    a, b = mixtures(0, 2, 2, 2)
    ax = gm.plot.mixture_path(a, b, ax=Figure().subplots(), path=mx.interpolate, steps=3)
    assert len(ax.collections[0].get_paths()) == 3 * 3
    assert np.isclose(ax.lines[-1].get_xydata()[:1], np.asarray(a.components.mean)).all(1).any()
