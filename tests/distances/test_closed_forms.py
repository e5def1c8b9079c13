from functools import partial

import jax
import numpy as np
import pytest

import jaxgm as gm
from experiments import families, reference
from tests import textbook
from tests.helpers import S, centred, close, pair, slope, standard, two_gaussians


@pytest.mark.parametrize(("k", "n"), [(1, 4), (3, 12), (17, 2)])
def test_against_mpmath(k, n):
    rng = np.random.default_rng(k)
    arrays = families.nearby(rng, n, k, np.geomspace(0.1, 6, n), np.geomspace(1, 1e3, n))
    expected = [reference.closed_forms(*one) for one in zip(*arrays, strict=True)]
    for name in expected[0]:
        close(getattr(gm, name)(*pair(arrays)), [e[name] for e in expected], 1e-10)


def test_close_gaussians_lose_nothing_to_cancellation():
    arrays = families.nearby(np.random.default_rng(0), 12, 3, 1e-9, 10.0)
    expected = [reference.closed_forms(*one) for one in zip(*arrays, strict=True)]
    for name in expected[0]:
        close(
            getattr(gm, name)(*pair(arrays)),
            [e[name] for e in expected],
            1e-4,
            1e-14 * ("distance" in name),
        )


@pytest.mark.parametrize("k", [2, 6, 32])
@pytest.mark.parametrize("f", [gm.arc, gm.chord, gm.bhattacharyya], ids=lambda f: f.__name__)
def test_a_shortcut_agrees_with_its_formula_on_both_sides_of_its_limits(f, k):
    rng, n = np.random.default_rng(k), 60
    p, q = pair(families.nearby(rng, n, k, np.geomspace(0.03, 20, n), 10.0))
    value = partial(f, q=q)
    by_formula = jax.jit(lambda p: jax.jvp(value, (p,), (p,))[0])  # A derivative takes no shortcut.
    close(value(p), by_formula(p), 1e-12)


@pytest.mark.parametrize("f", [gm.wasserstein, gm.calvo_oller], ids=lambda f: f.__name__)
def test_values_alone_for_covariances_of_any_condition(f):
    """From those that a polynomial can take, to those of real data."""
    rng = np.random.default_rng(0)
    sets = [families.unrelated(rng, 4, 17, condition, 1)[:4] for condition in (3, 1e3, 1e6)]
    arrays = [np.concatenate(x) for x in zip(*sets, strict=True)]
    close(f(*pair(arrays)), textbook.closed_forms(*arrays)[f.__name__], 1e-6)
    value = partial(f, q=pair(arrays)[1])
    by_formula = jax.jit(lambda p: jax.jvp(value, (p,), (p,))[0])
    close(f(*pair(arrays)), by_formula(pair(arrays)[0]), 1e-11)


def test_chord_of_far_pairs_in_float32():
    mean, chol = np.array([3e3, 4e3], "f"), np.array([[6e2, 0], [8e2, 1]], "f")
    exact = reference.closed_forms(np.zeros(2), np.eye(2), mean, chol @ chol.T)
    p, q = centred(np.eye(2, dtype="f")), gm.Gaussian.from_cholesky(mean, chol)
    close(gm.chord(p, q), exact["chord"], 1e-5)


def test_arc_is_far_closer_than_chord():
    p, q = pair(families.nearby(np.random.default_rng(0), 600, 3, 5, 100.0))
    d = np.asarray(gm.fisher_rao(p, q))
    arc, chord = (np.asarray(f(p, q)) / d - 1 for f in (gm.arc, gm.chord))
    assert ((arc > -1e-10) & (arc < 1e-3)).all()
    assert np.median(arc) < np.median(chord) / 1000


@pytest.mark.parametrize(
    "variances", [(4, 4, 0.3), (4, 0.25, 2), (4, 0.25001, 2), (1, 1, 9), (1e-3, 1, 1e3)]
)
def test_derivatives_of_arc_where_scales_repeat_or_cancel(variances):
    x = np.r_[np.zeros(3), np.eye(3).ravel(), 1.5, -2, 1, np.diag(variances).ravel()]
    u = np.random.default_rng(0).standard_normal(len(x)) * min(1, *variances)
    _, (forward, hessian) = arc_to_second_order(x, u)
    close(forward, slope(lambda x: arc_to_second_order(x, u)[0][0], x, u), 1e-8)
    expected = slope(lambda x: arc_to_second_order(x, u)[0][1], x, u, 1e-3)
    close(hessian, expected, 0, 1e-6 * abs(expected).max())


@jax.jit
def arc_to_second_order(x, u):
    return jax.jvp(jax.value_and_grad(lambda x: gm.arc(*two_gaussians(x, 3))), (x,), (u,))


def test_wasserstein():
    close(gm.wasserstein(centred(S), centred((1 + 1e-9) ** 2 * S)), 2e-9, 1e-6)
    close(gm.wasserstein(centred(S), centred(np.diag([1.0, 4]))), 0.878192, 1e-6)


def test_float32_does_not_underflow_in_64_dimensions():
    unit = np.eye(64, dtype=np.float32)
    close(gm.kl(centred(0.01 * unit), centred(0.02 * unit)), 6.180710, 1e-5)


def test_mean_norm():
    p = gm.Gaussian([1, 2], S)
    close(gm.mean_norm(p), np.sqrt([1, 2] @ np.linalg.solve(S, [1, 2])))
    assert (jax.grad(lambda m: gm.mean_norm(gm.Gaussian(m, S)))(np.zeros(2)) == 0).all()


def test_gradient_at_repeated_eigenvalues():
    gradient = jax.grad(lambda b: gm.covariance_distance(standard(2), gm.Gaussian([0, 0], b), True))
    close(gradient(2 * np.eye(2)), np.log(2) / 2 * np.eye(2), atol=1e-16)


@pytest.mark.parametrize("k", [3, 17])
def test_a_spectrum_too_wide_for_the_precision_is_right_or_nan(k):
    rng, mp = np.random.default_rng(0), reference.mp
    spread = np.linspace(0, 12, 12)[:, None, None]
    rows = families.rotations(rng, 12, k) * 10 ** (spread * np.linspace(-1, 1, k))
    chol = np.linalg.qr(rows.mT)[1].mT + np.finfo(float).eps * np.eye(k)
    d = gm.covariance_distance(standard(k), gm.Gaussian.from_cholesky(np.zeros(k), chol))
    spectra = [mp.svd_r(mp.matrix(c.tolist()), compute_uv=False) for c in chol]
    exact = np.array([float(mp.sqrt(2 * mp.fsum(mp.log(x) ** 2 for x in s))) for s in spectra])
    known = np.isfinite(d)
    assert known[:4].all()
    close(d[known], exact[known], 3e-6, 1e-14)
