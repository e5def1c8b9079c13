from functools import partial

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

import jaxgm as gm
from experiments import conjugate_points, families, reference, search_for_shorter, within_bounds
from jaxgm._geometry.fisher_rao import frame
from jaxgm._linalg.methods import on_cpu
from tests.helpers import CASES, close, pair, wishart

N = 600
pytestmark = pytest.mark.xdist_group("shortest")


def padded(*arrays):
    """Repeated to the batch size that most of these tests share."""
    return [np.resize(a, (N, *np.shape(a)[1:])) for a in arrays]


def column_of(k, name):
    return np.array([case[name] for case in CASES if len(case["mean_a"]) == k])


@pytest.mark.parametrize("k", sorted({len(case["mean_a"]) for case in CASES}))
def test_reference_cases(k):
    column = partial(column_of, k)
    p, q = pair([column(name) for name in ("mean_a", "cov_a", "mean_b", "cov_b")])
    tolerance, solution = column("tolerance"), gm.solve(p, q)
    for d in gm.fisher_rao(p, q), gm.fisher_rao(q, p), solution.distance, gm.solve(q, p).distance:
        assert (abs(d - column("distance")) <= tolerance).all()
    assert solution.converged.all()
    error = gm.log(p, q) - gm.Tangent(column("velocity_mean"), column("velocity_cov"))
    assert (gm.norm(p, error) <= tolerance).all()


@pytest.mark.skipif(on_cpu(), reason="Only an accelerator traces a light kernel first.")
@pytest.mark.parametrize("f", [gm.fisher_rao, gm.log])
def test_reference_cases_in_millions_with_a_bad_item(f):
    def column(name):
        return np.resize(a := column_of(3, name), (2_500_001, *a.shape[1:]))

    p, q = pair([column(name) for name in ("mean_a", "cov_a", "mean_b", "cov_b")])
    found = jax.jit(f)(p, gm.Gaussian._unchecked(q.mean.at[0].set(np.nan), q.chol))
    if f is gm.log:
        error = gm.norm(p, found - gm.Tangent(column("velocity_mean"), column("velocity_cov")))
    else:
        error = abs(found - column("distance"))
    assert np.isnan(error[0])
    assert (error <= column("tolerance"))[1:].all()


def test_against_mpmath():
    arrays = families.nearby(np.random.default_rng(0), 6, 3, np.geomspace(0.01, 6, 6), 100.0)
    expected = [reference.fisher_rao(*one) for one in zip(*arrays, strict=True)]
    close(gm.fisher_rao(*pair(padded(*arrays)))[:6], expected, 1e-11)


def test_convention():
    close(gm.fisher_rao(*pair(padded([[0]], [[[1]]], [[0]], [[[4]]]))), 0.9802581435, 1e-10)


@pytest.mark.parametrize("k", [1, 2, 3, 8, 16, 17, 33])
def test_a_pair_embedded_in_any_dimension(k):
    """Extra variables that are the same in both change nothing, on either side of every method."""
    arrays = [
        np.zeros((2, k)),
        np.tile(np.eye(k), (2, 1, 1)),
        np.zeros((2, k)),
        np.tile(np.eye(k), (2, 1, 1)),
    ]
    arrays[2][0, 0] = 1000
    case = next(c for c in CASES if "longer_geodesic" in c) if k > 1 else CASES[3]
    m = len(case["mean_b"])
    arrays[2][1, :m], arrays[3][1, :m, :m] = case["mean_b"], case["cov_b"]
    rotation = families.rotations(np.random.default_rng(k), 1, k)[0]
    arrays = [a @ rotation.T if a.ndim == 2 else rotation @ a @ rotation.T for a in arrays]
    close(gm.fisher_rao(*pair(arrays)), [18.55782992, case["distance"]], 1e-9)


@pytest.mark.parametrize(("k", "n"), [(1, N), (2, N), (3, N), (16, 60)])
def test_between_the_bounds_across_the_range(k, n):
    d, excess = within_bounds.violations(families.across_the_range(np.random.default_rng(k), n, k))
    assert d.min() < 1e-7
    assert d.max() > 22
    assert (excess < 1e-8).all()


def test_no_twist_on_a_dense_grid_is_shorter():
    mean, scales = search_for_shorter.decode(
        search_for_shorter.fresh(np.random.default_rng(0), N, 2)
    )
    d = gm.fisher_rao(*pair(padded([[0, 0]], [np.eye(2)], mean, scales[:, None] ** 2 * np.eye(2))))
    scanned = search_for_shorter.lengths(search_for_shorter.scan(mean, scales))
    in_range = scanned < 30
    assert in_range.sum() > N / 2
    assert (d <= scanned * (1 + 1e-8))[in_range].all()
    close(d[in_range], scanned[in_range], 1e-3)


@pytest.mark.parametrize(
    ("mean", "scales", "timing"),
    [
        # Three stages: descent from any one cut ends 0.009 longer.
        (
            [5.0723220, 127.86709, 1919.1351],
            [0.0010557109, 1.9571858, 678.30505],
            [0.9824, 0.9991, 0.8646],
        ),
        # A valley so narrow that a tiny Newton step is still 1e-5 short.
        ([2.8080766, 292.24174, 4993.4950], [0.00066672546, 687.00678, 2364.8924], [1, 1, 0.008]),
    ],
)
def test_pairs_found_by_the_search_for_shorter_geodesics(mean, scales, timing):
    arrays = np.zeros(3), np.eye(3), np.array(mean), np.diag(scales) ** 2

    def length(entries):
        below = np.zeros((3, 3))
        below[np.tril_indices(3, -1)] = entries
        return search_for_shorter.lengths(
            search_for_shorter.lifts(arrays[2], np.array(scales), below - below.T)
        )

    found = minimize(
        length,
        timing,
        method="Nelder-Mead",
        options={"xatol": 1e-12, "fatol": 1e-12, "maxfev": 9000},
    )
    close(gm.fisher_rao(*pair(padded(*([a] for a in arrays)))), found.fun, 1e-9)


def test_axes_that_hardly_move_do_not_crowd_out_the_shortest_geodesic():
    """Cuts among the last six axes lead to a longer one. The reference starts at the right cut."""
    mean = np.array([16.12, 4.351, 2.787, 7.219, 4.229, 13, 2.595, 2.385, 54.29, 2275.7])
    scales = np.array([0.00202, 0.00574, 0.0569, 0.0606, 0.3017, 0.363, 0.43, 0.589, 3.306, 27.43])
    mean, scales = np.r_[mean, np.full(6, 0.3)], np.r_[scales, np.geomspace(30, 300, 6)]
    late = np.arange(16) > 3
    start = search_for_shorter.lifts(mean, scales, 1.0 * late[:, None] - late)
    expected = search_for_shorter.descent(mean[None], scales[None], start[None])[0]
    arrays = 0 * mean, np.eye(16), mean, np.diag(scales**2)
    close(gm.fisher_rao(*pair([np.stack([a, a]) for a in arrays])), expected, 1e-10)


def test_cuts_among_close_scales_do_not_crowd_out_the_one_at_a_wide_gap():
    """Those lead to a geodesic that is 1e-4 longer. The last three axes are idle."""
    mean = [13.50486, 1.09769, 43.18714, 11.22188, 1.75707, 8.70138, 18.71919, 3.5736, 4.60044]
    scales = [0.11491, 0.11494, 0.25496, 0.99331, 1.7438, 3.11077, 3.48557, 4.54463, 14.7362]
    mean = np.r_[mean, 9.80226, 3.36797, 251.40887, 2604.23449, 0, 0, 0]
    scales = np.r_[scales, 19.51417, 29.64, 45.32004, 1096.63316, 1, 1, 1]
    late = scales > 100
    start = search_for_shorter.lifts(mean, scales, 1.0 * late[:, None] - late)
    expected = search_for_shorter.descent(mean[None], scales[None], start[None])[0]
    close(expected, 20.81273, 1e-6)
    arrays = 0 * mean, np.eye(16), mean, np.diag(scales**2)
    close(gm.fisher_rao(*pair([np.stack([a, a]) for a in arrays])), expected, 1e-10)


def test_the_wider_search_begins_before_the_nearest_conjugate_point():
    nearest = conjugate_points.least_reach(np.random.default_rng(0), 2)
    close(nearest, 9402.68, 1e-4)
    mean, scales = search_for_shorter.decode(
        search_for_shorter.fresh(np.random.default_rng(1), N, 2)
    )
    reaches = np.linspace(800, 2.25 * nearest, N)
    mean *= np.sqrt(reaches / np.linalg.norm([mean, mean / scales], axis=2).prod(0))[:, None]
    searched = frame.nearness_to_rivals(mean.T, scales.T) > 1
    assert searched[(reaches > 0.8 * nearest) & (scales[:, 1] > 100 * scales[:, 0])].all()
    d = gm.fisher_rao(*pair(padded([[0, 0]], [np.eye(2)], mean, scales[:, None] ** 2 * np.eye(2))))
    scanned = search_for_shorter.lengths(search_for_shorter.scan(mean, scales))
    assert (d <= scanned * (1 + 1e-10)).all()


def test_float32_in_a_narrow_valley_short_of_several_geodesics():
    """Bred so that one descent stalls, by up to 5e-4 of d."""
    scales = np.array([5.005e-3, 5.565e-3, 17.9, 86.92, 1097])
    mean = np.array([3.555e-3, 9.977e-3, 80.13, 9.348, 226.9])
    mean = mean * np.random.default_rng(0).uniform(0.9, 1, (N, 5))
    unit = np.broadcast_to(np.eye(5), (N, 5, 5))
    arrays = [a.astype(np.float32) for a in (0 * mean, unit, mean, unit * scales**2)]
    exact = gm.fisher_rao(*pair([a.astype(float) for a in arrays]))
    close(gm.fisher_rao(*pair(arrays)), exact, 1e-5)


def test_special_cases_have_their_closed_forms():
    p, q = wishart(0, N, 3), wishart(1, N, 3)
    same_cov, same_mean = gm.Gaussian(q.mean, p.cov), gm.Gaussian(p.mean, q.cov)
    exact = np.sqrt(2) * np.arccosh(1 + gm.mean_distance(p, same_cov) ** 2 / 4)
    for d in gm.fisher_rao(p, same_cov), *gm.bounds(p, same_cov):
        close(d, exact, 1e-10)
    close(gm.fisher_rao(p, same_mean), gm.covariance_distance(p, q))


def test_a_far_pair_does_not_change_its_neighbours():
    arrays = [a for seed in (0, 1) for a in families.wishart(np.random.default_rng(seed), N, 2)]
    alone = gm.fisher_rao(*pair(arrays))
    case = next(c for c in CASES if "longer_geodesic" in c)
    for array, name in zip(arrays, ("mean_a", "cov_a", "mean_b", "cov_b"), strict=True):
        array[::100] = case[name]
    mixed, far = gm.fisher_rao(*pair(arrays)), np.arange(N) % 100 == 0
    close(mixed[far], case["distance"], 1e-9)
    assert (mixed[~far] == alone[~far]).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_past_the_range_it_is_right_or_nan_with_a_reason(dtype):
    direction = np.random.default_rng(0).standard_normal((N, 3))
    mean = (np.geomspace(1, 1e120 if dtype == np.float64 else 1e30, N)[:, None] * direction).astype(
        dtype
    )
    unit = np.tile(np.eye(3, dtype=dtype), (N, 1, 1))
    solution = gm.solve(gm.Gaussian(0 * mean, unit), gm.Gaussian(mean, unit))
    exact = np.sqrt(8) * np.arcsinh(np.linalg.norm(mean.astype(float), axis=1) / np.sqrt(8))
    ok = np.asarray(solution.converged)
    assert ok[exact < (200 if dtype == np.float64 else 45)].all()
    close(solution.distance[ok], exact[ok], 1e-13 if dtype == np.float64 else 1e-6)
    assert not ok.all()
    assert np.isnan(solution.distance[~ok]).all()
    assert np.isnan(solution.tangent.mean[~ok]).all()
    assert (solution.status[~ok] == gm.Status.OUT_OF_RANGE).all()
    assert "float64" in gm.Status.OUT_OF_RANGE.message


@pytest.mark.parametrize(
    ("dtype", "most", "k", "within"),
    [("d", 1e12, 3, 1e-10), ("f", 1e6, 3, 3e-3), ("d", 1e12, 17, 1e-10)],
)
def test_far_means_against_mpmath(dtype, most, k, within):
    """The velocity of the mean is tiny, and is held to its own size. A large k has idle axes."""
    arrays = families.far_means(np.random.default_rng(0), 7, 3, np.geomspace(1e4, most, 7), 1e4)
    ends = [
        (m.astype(dtype), np.linalg.cholesky(c).astype(dtype)) for m, c in (arrays[:2], arrays[2:])
    ]

    def embedded(mean, chol):
        large = np.tile(np.eye(k, dtype=dtype), (7, 1, 1))
        large[:, :3, :3] = chol
        both = np.pad(mean, ((0, 0), (0, k - 3))), large
        return gm.Gaussian.from_cholesky(*(padded(*both) if k == 3 else both))

    p, q = (embedded(*end) for end in ends)
    solution, d = gm.solve(p, q), gm.fisher_rao(p, q) if k == 3 else None
    if with_gradient := (dtype, k) == ("d", 3):
        gradient = jax.jit(jax.grad(lambda q: gm.fisher_rao(p, q, squared=True).sum()))(q)

    def near(found, expected):
        close(found, expected, 0, within * abs(expected).max())

    for i in range(7):
        a, chol, b, other = (x[i].astype(float) for end in ends for x in end)
        length, v, big_b = reference.log(a, chol @ chol.T, b, other @ other.T)
        close(solution.distance[i], length, within / 300)
        near(solution.tangent.mean[i, :3], chol @ v)
        near(solution.tangent.cov[i, :3, :3], chol @ big_b @ chol.T)
        if d is not None:
            close(d[i], length, within / 300)
        if with_gradient:
            _, v, big_b = reference.log(b, other @ other.T, a, chol @ chol.T)
            near(gradient.mean[i], -2 * np.linalg.solve(other.T, v))
            near(gradient.chol[i], -2 * np.tril(np.linalg.solve(other.T, big_b)))


def test_a_looser_rtol_is_met_in_fewer_steps():
    p, q = pair(families.nearby(np.random.default_rng(0), N, 2, 8, 100))
    exact, loose = gm.solve(p, q), gm.solve(p, q, rtol=1e-2)
    close(loose.distance, exact.distance, 1e-2)
    assert (gm.norm(p, loose.tangent - exact.tangent) < 1e-2 * exact.distance).all()
    close(gm.fisher_rao(p, q, rtol=1e-2), exact.distance, 1e-2)
    assert loose.steps.sum() < 0.9 * exact.steps.sum()


@pytest.mark.parametrize("rtol", [-1e-3, 0.5, np.nan, "1e-3"])
def test_a_wrong_rtol_is_refused(rtol):
    p = wishart(0, 2, 2)
    for f in (
        gm.fisher_rao,
        gm.log,
        partial(gm.geodesic, t=0.5),
        lambda p, _, **o: gm.barycenter(p, **o),
    ):
        with pytest.raises(ValueError, match="`rtol` must be"):
            f(p, p, rtol=rtol)


def test_pairs_bred_against_the_last_step():
    """Conjugate gradients seems done long before it is, or the model promises too much."""
    x = np.array([[-5.573439, 1.314989, 5.591580], [-3.866135, -0.127845, -0.009005]])
    mean = np.exp([[-1.048316, 3.542753, 3.445317], [2.849293, 1.410072, 1.253567]])
    arrays = 0 * mean, np.tile(np.eye(3), (2, 1, 1)), mean, np.exp(2 * x)[:, None] * np.eye(3)
    p, q = pair(padded(*arrays))
    close(gm.fisher_rao(p, q), gm.solve(p, q).distance, 1e-10)


def test_invalid_input_has_its_status():
    p = wishart(0, N, 3)
    q = jax.jit(gm.Gaussian)(p.mean, p.cov.at[7].multiply(-1))
    assert gm.solve(p, q).status.tolist() == [gm.Status.INVALID_INPUT * (i == 7) for i in range(N)]


@pytest.mark.parametrize("k", [2, 3, 5])
def test_float32_on_the_benchmarks_inputs(k):
    for shift in 0, 4096:
        rng = np.random.default_rng(k)
        arrays = [*families.wishart(rng, N, k), *families.wishart(rng, N, k)]
        arrays = [(a + shift * (a.ndim == 2)).astype(np.float32) for a in arrays]
        expected = np.asarray(gm.fisher_rao(*pair([a.astype(float) for a in arrays])))
        with jax.enable_x64(False):
            close(gm.fisher_rao(*pair(arrays)), expected, 1e-4)


def test_an_empty_batch():
    p = wishart(0, 0, 3)
    assert gm.solve(p, p).tangent.cov.shape == gm.geodesic(p, p, 0.5).cov.shape == (0, 3, 3)
    assert jax.grad(lambda q: gm.fisher_rao(p, q).sum())(p).chol.shape == (0, 3, 3)


def test_exp_undoes_log():
    p, q = wishart(0, N, 3), wishart(1, N, 3)
    close(gm.exp(p, gm.log(p, q)), q, 1e-9, 1e-10)


def test_the_geodesic_is_the_shortest_and_has_constant_speed():
    cases = [
        c
        for c in CASES
        if len(c["mean_a"]) == 2 and c["family"] in ("several_geodesics", "far", "ordinary")
    ]
    p, q = pair(
        padded(*([c[name] for c in cases] for name in ("mean_a", "cov_a", "mean_b", "cov_b")))
    )
    d, t = padded([c["distance"] for c in cases])[0], np.linspace(0, 1, N)
    along = gm.geodesic(p, q, t)
    close(gm.fisher_rao(p, along), t * d, 1e-7, 1e-12)
    close(gm.fisher_rao(along, q), (1 - t) * d, 1e-7, 1e-12)
    with pytest.raises(ValueError, match="`t`"):
        gm.geodesic(p, q, np.nan)
