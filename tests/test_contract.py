"""What every distance between two Gaussians promises. A new one joins by being listed in TABLE."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jaxgm as gm
from experiments import families
from jaxgm._distances.traits import traits_of
from jaxgm._geometry.fisher_rao.preconditioner import FEW_UNKNOWNS
from jaxgm._linalg import methods
from tests import textbook
from tests.helpers import awkward_points, close, past_a_chunk, slope, two_gaussians, wishart


class Entry(NamedTuple):
    f: Callable
    symmetric: bool = True
    affine: bool = True  # Unchanged by any invertible affine map; otherwise only by rigid motions.
    triangle: bool = False
    squared: bool = True  # Takes `squared`.
    vanishes: bool = True  # Zero at p = q.
    fisher: float | None = None  # Its square is this multiple of the Fisher metric near p = q.
    units: int = 0  # The power of the data's scale that it carries.


def lower_bound(p, q, squared=False):
    return gm.bounds(p, q, squared)[0]


def upper_bound(p, q, squared=False):
    return gm.bounds(p, q, squared)[1]


TABLE = [
    Entry(gm.fisher_rao, triangle=True, fisher=1),
    Entry(gm.dodson),
    Entry(gm.mean_distance),
    Entry(gm.covariance_distance, triangle=True),
    Entry(gm.arc, fisher=1),
    Entry(gm.chord, fisher=1),
    Entry(gm.calvo_oller, triangle=True, fisher=1),
    Entry(lower_bound, fisher=1),
    Entry(upper_bound, fisher=1),
    Entry(gm.kl, symmetric=False, squared=False, fisher=1 / 2),
    Entry(gm.jeffreys, squared=False, fisher=1),
    Entry(gm.bhattacharyya, squared=False, fisher=1 / 8),
    Entry(gm.hellinger, triangle=True, fisher=1 / 8),
    Entry(gm.wasserstein, affine=False, triangle=True, units=1),
    Entry(gm.log_overlap, affine=False, squared=False, vanishes=False),
]
K = 2
N = past_a_chunk(K)
P, Q = wishart(0, N, K), wishart(1, N, K)
# The first k of each method.
LAST = "JACOBI_SUMS", "WRITTEN_SUMS", "ELIMINATION", "UNROLLED", "POLYNOMIAL"
ORDERS = sorted({K, 3, FEW_UNKNOWNS + 1, *(getattr(methods, name) + 1 for name in LAST)})

# These are made of others in the table, so one k is enough for their derivatives.
COMPOSITE = lower_bound, upper_bound, gm.dodson, gm.jeffreys, gm.hellinger
IN_BOUNDS = lower_bound, upper_bound, gm.arc, gm.chord, gm.calvo_oller, gm.covariance_distance


def case(entry, *k):
    """Tests that share compiled code are sent to one worker."""
    group = pytest.mark.xdist_group("bounds" if entry.f in IN_BOUNDS else entry.f.__name__)
    return pytest.param(entry, *k, id="-".join([*map(str, k), entry.f.__name__]), marks=group)


def orders(entry):
    """Only the solver treats the k at `FEW_UNKNOWNS` differently from the next."""
    return [k for k in ORDERS if k != FEW_UNKNOWNS or entry.f is gm.fisher_rao]


each = pytest.mark.parametrize("entry", [case(e) for e in TABLE])
each_method = pytest.mark.parametrize(
    ("entry", "k"), [case(e, k) for e in TABLE for k in orders(e)]
)


def test_every_public_distance_is_listed():
    def takes_two_gaussians(f):
        hints = getattr(f, "__annotations__", {})
        return hints.get("q") is gm.Gaussian and hints.get("return") is jax.Array

    public = {f for f in map(partial(getattr, gm), gm.__all__) if takes_two_gaussians(f)}
    assert public == {entry.f for entry in TABLE} - {lower_bound, upper_bound} | {
        gm.diagonal_fisher_rao
    }


def moved(p, matrix, shift):
    return gm.Gaussian(np.asarray(p.mean) @ matrix.T + shift, matrix @ np.asarray(p.cov) @ matrix.T)


class Geodesics(NamedTuple):
    p: gm.Gaussian
    v: gm.Tangent
    halfway: gm.Gaussian
    q: gm.Gaussian
    lengths: np.ndarray


@cache
def geodesics(k):
    """More than a chunk of them, by SciPy. The short ones are too short for the shortcuts."""
    rng, n = np.random.default_rng(k), past_a_chunk(k)
    (mean, cov), lengths = families.wishart(rng, n, k), np.geomspace(0.02, 3 + k**0.5 / 2, n)
    velocity = textbook.random_velocity(rng, cov, lengths)
    halfway, q = (textbook.exp(mean, cov, *(t * x for x in velocity)) for t in (0.5, 1))
    return Geodesics(
        gm.Gaussian(mean, cov),
        gm.Tangent(*velocity),
        *(gm.Gaussian(*x) for x in (halfway, q)),
        lengths,
    )


@each_method
def test_values_for_each_method(entry, k):
    p, _, _, q, lengths = geodesics(k)
    d = np.asarray(entry.f(p, q))
    known = textbook.closed_forms(*map(np.asarray, (p.mean, p.cov, q.mean, q.cov)))
    if entry.f is lower_bound:
        assert ((known["calvo_oller"] <= d + 1e-9) & (d <= lengths + 1e-9)).all()
    elif entry.f is upper_bound:
        assert (
            (lengths <= d + 1e-9) & (d <= np.minimum(known["arc"], known["chord"]) + 1e-9)
        ).all()
    else:
        close(d, (known | {"fisher_rao": lengths})[entry.f.__name__], 1e-8)


def derivative_orders(entry):
    """A derivative takes no shortcut, and each method at k = 13 is also used at 7 or at 17."""
    own = [k for k in orders(entry)[1:-1] if k != methods.ELIMINATION + 1]
    return [3] if entry.f in COMPOSITE else own


@pytest.mark.parametrize(("entry", "k"), [case(e, k) for e in TABLE for k in derivative_orders(e)])
def test_derivatives_for_each_method(entry, k):
    p, v, _, q, _ = geodesics(k)
    moves = gm.Gaussian._unchecked(v.mean, np.tril(v.cov)), jax.tree.map(np.subtract, q, p)

    def along(t):
        return entry.f(*jax.tree.map(lambda x, u: np.asarray(x) + t * np.asarray(u), (p, q), moves))

    value, change = jax.jit(partial(jax.jvp, entry.f))((p, q), moves)
    close(value, along(0.0), 1e-9)
    close(change, slope(along, 0.0, 1.0), 1e-5, 1e-8)


@pytest.mark.xdist_group("fisher_rao")
@pytest.mark.parametrize("k", ORDERS)
def test_exp_and_log_for_each_method(k):
    p, v, _, q, _ = geodesics(k)
    close(gm.log(p, q), v, 0, 1e-9)
    close(gm.exp(p, v), q, 0, 1e-10)


@each_method
def test_geometry(entry, k):
    rng, f, (p, _, halfway, q, _) = np.random.default_rng(0), entry.f, geodesics(k)
    d = f(p, q)
    assert (d.shape, d.dtype) == (p.batch_shape, np.float64)
    assert np.allclose(f(q, p), d, rtol=1e-10, atol=0) == entry.symmetric
    if f not in (lower_bound, upper_bound):
        assert traits_of(f).symmetric == entry.symmetric
    matrix = families.rotations(rng, 1, k)[0] * (np.geomspace(0.3, 3, k) if entry.affine else 1)
    close(f(moved(p, matrix, 7.0), moved(q, matrix, 7.0)), d, 1e-9)
    if entry.vanishes:
        assert (d > 0).all()
        assert (f(p, p) == 0).all()
        for scale in 1e-30, 1e30:
            scaled = (moved(x, scale * np.eye(k), 0.0) for x in (p, q))
            close(f(*scaled), d * scale**entry.units, 1e-10)
    if entry.triangle:
        # Through the midpoint the inequality is tight for fisher_rao, and nearly so for the rest.
        for via in wishart(2, len(p), k), halfway:
            assert (d <= (f(p, via) + f(via, q)) * (1 + 1e-12)).all()


@each
def test_broadcasting_jit_and_vmap_agree(entry):
    f, d = entry.f, np.asarray(entry.f(P, Q))
    table = np.asarray(f(P[:30, None], Q[:20]))
    close(np.diag(table), d[:20])
    close(table[7, 3], f(P[7], Q[3]))
    nested = jax.jit(jax.vmap(jax.vmap(f, (None, 0)), (0, None)))
    close(nested(P[:30], Q[:20]), table)
    assert jax.eval_shape(f, P[:0, None], Q[:K]).shape == (0, K)
    assert f(P[:0], Q[0]).shape == (0,)


@each
@pytest.mark.parametrize("k", [3, methods.UNROLLED + 1])
def test_float32_with_x64_off(entry, k):
    n = len(geodesics(k).p)
    expected = np.asarray(entry.f(wishart(0, n, k), wishart(1, n, k)))
    with jax.enable_x64(False):
        d = entry.f(wishart(0, n, k, np.float32), wishart(1, n, k, np.float32))
    assert d.dtype == np.float32
    close(d, expected, 1e-4)


@each
def test_the_wider_dtype_wins(entry):
    narrow = wishart(0, N, K, np.float32)
    assert jax.eval_shape(entry.f, narrow, narrow).dtype == np.float32
    assert jax.eval_shape(entry.f, narrow, Q).dtype == np.float64


@each
def test_wrong_arguments_raise(entry):
    with pytest.raises(ValueError, match="Dimensions differ"):
        entry.f(P, wishart(0, N, K + 1))
    with pytest.raises(ValueError, match="do not broadcast"):
        entry.f(P, Q[:30])
    with pytest.raises(TypeError, match=r"`q` must be a gm\.Gaussian"):
        entry.f(P, (Q.mean, Q.cov))


@each
def test_gradients_in_a_batch_with_bad_and_equal_items(entry):
    def f(mean, cov, q):
        return entry.f(gm.Gaussian(mean, cov), q)

    mean, cov = np.array(P.mean), np.array(P.cov)
    cov[7], cov[8], cov[9, 0, 0], mean[10, 1] = [[1, 2], [2, 1]], [[2, 1], [0, 2]], np.nan, np.inf
    mean[11], cov[11] = 0, np.eye(K)
    q = gm.Gaussian.from_cholesky(Q.mean.at[11].set(0), Q.chol.at[11].set(np.eye(K)))
    value, gradients = jax.jit(jax.vmap(jax.value_and_grad(f, (0, 1, 2))))(mean, cov, q)

    bad = np.isin(np.arange(N), [7, 8, 9, 10])
    assert np.isnan(gradients[1][bad]).any((1, 2)).all()
    for leaf in value, *jax.tree.leaves(gradients):
        assert np.isfinite(leaf[~bad]).all()
        if entry.vanishes:
            assert (leaf[11] == 0).all()
    assert np.isnan(value[bad]).all()
    close(value[12:], entry.f(P, Q)[12:])

    direction = np.random.default_rng(0).standard_normal((N, K))
    expected = slope(lambda m: entry.f(gm.Gaussian(m, P.cov), Q), P.mean, direction, 1e-6)
    close((gradients[0] * direction).sum(1)[12:], expected[12:], 1e-5, 1e-7)


@cache
def derivatives(entry):
    f = partial(entry.f, squared=True) if entry.squared else entry.f

    def value(x):
        return f(*two_gaussians(x, K))

    def all_orders(x, u):
        (v, gradient), (forward, hessian) = jax.jvp(jax.value_and_grad(value), (x,), (u,))
        return v, gradient, forward, hessian

    return jax.jit(all_orders)


@each
def test_derivatives_to_second_order(entry):
    run, rng = derivatives(entry), np.random.default_rng(0)
    for name, x in awkward_points(K).items():
        u = rng.standard_normal(x.shape)
        value, gradient, forward, hessian = run(x, u)
        plain = entry.f(*two_gaussians(x, K))
        close(value, plain**2 if entry.squared else plain)
        close(gradient @ u, forward, 1e-10, 1e-13)
        assert np.isfinite(hessian).all()
        # Sums, minima and maxima of distances have corners where a term vanishes or two cross.
        cornered = entry.f in (gm.dodson, gm.mean_distance, lower_bound, upper_bound)
        if cornered and name not in ("ordinary", "repeated eigenvalues", "nearly repeated"):
            continue
        if entry.f in (lower_bound, upper_bound) and name != "ordinary":
            continue
        close(forward, slope(lambda x, u=u: run(x, u)[0], x, u), 1e-8, 1e-10)
        close(hessian, slope(lambda x, u=u: run(x, u)[1], x, u), 1e-7, 1e-8)


@each
def test_hessian_at_equal_arguments(entry):
    x = awkward_points(K)["equal"]
    p, _ = two_gaussians(x, K)
    precision = np.linalg.inv(p.cov)
    for u in np.random.default_rng(1).standard_normal((3, len(x))):
        change = u[: len(u) // 2] - u[len(u) // 2 :]
        mean, cov = change[:K], change[K:].reshape(K, K)
        relative = precision @ (cov + cov.T) / 2
        of_mean, of_cov = mean @ precision @ mean, np.trace(relative @ relative) / 2
        expected = {gm.mean_distance: of_mean, gm.covariance_distance: of_cov}.get(entry.f)
        if entry.fisher:
            expected = entry.fisher * (of_mean + of_cov)
        curvature = derivatives(entry)(x, u)[3] @ u
        assert np.isfinite(curvature)
        if expected is not None:
            close(curvature, 2 * expected, 1e-9)
