"""What every distance between two mixtures promises."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgm as gm
from jaxgm._distances.traits import traits_of
from tests.helpers import close, mixture, mixtures, slope

mx = gm.mixtures


class Entry(NamedTuple):
    f: Callable
    symmetric: bool = True
    triangle: bool = False
    vanishes: bool = True
    units: int | None = 0  # The power of the data's scale that it carries, if it has one.
    paired: bool = False


def variational(a, b):
    return mx.kl(a, b, method="variational")


def unscented(a, b):
    return mx.kl(a, b, method="unscented")


def monte_carlo(a, b):
    return mx.kl(a, b, method="monte_carlo", key=jax.random.key(0), samples=100)


TABLE = [
    Entry(mx.mean_distance, paired=True),
    Entry(mx.covariance_distance, paired=True),
    Entry(mx.dodson, paired=True),
    Entry(mx.paired_distance, triangle=True),
    Entry(mx.hellinger, triangle=True),
    Entry(mx.projected_distance, triangle=True, units=None),
    Entry(mx.log_overlap, vanishes=False, units=None),
    Entry(mx.l2, triangle=True, units=-1),
    Entry(mx.cauchy_schwarz),
    Entry(mx.kl, symmetric=False),
    Entry(variational, symmetric=False),
    Entry(unscented, symmetric=False),
    Entry(monte_carlo, symmetric=False),
    Entry(mx.transport, triangle=True, units=1),
]
N, M, K = 12, 3, 2
A, B = mixtures(0, N, M, K), mixtures(1, N, M, K)

each = pytest.mark.parametrize(
    "entry",
    [
        pytest.param(e, id=e.f.__name__, marks=pytest.mark.xdist_group(f"mixture {e.f.__name__}"))
        for e in TABLE
    ],
)


def test_every_public_distance_is_listed():
    public = {f for f in map(partial(getattr, mx), mx.__all__) if "b" in f.__annotations__}
    others = {mx.transport_plan, mx.interpolate, mx.bounds, mx.fisher_rao, mx.solve, mx.geodesic}
    assert public - others == {e.f for e in TABLE} - {variational, unscented, monte_carlo}


def arrays(a):
    return [np.array(x) for x in (a.weights, a.components.mean, a.components.cov)]


@each
def test_geometry(entry):
    f, d = entry.f, entry.f(A, B)
    assert (d.shape, d.dtype) == ((N,), np.float64)
    assert np.allclose(f(B, A), d, rtol=1e-10, atol=0) == entry.symmetric
    if f not in (variational, unscented, monte_carlo):
        assert traits_of(f).symmetric == entry.symmetric
    if entry.vanishes:
        assert (f(A, A) == 0).all()
    if entry.triangle:
        via = mixtures(2, N, M, K)
        assert (d <= f(A, via) + f(via, B) + 1e-12).all()
    if entry.units is not None:
        for s in 1e-30, 1e30:
            moved = (mixture(w, s * (m + 5), s * s * c) for w, m, c in map(arrays, (A, B)))
            close(f(*moved), d * s**entry.units, 1e-10)
    if not entry.paired:
        close(f(mixture(*(x[:, ::-1] for x in arrays(A))), B), d, 1e-10)


@each
def test_pairwise_in_float32_far_from_the_origin(entry):
    shift = 0 if entry.f is mx.projected_distance else 1e4
    narrow = [[x.astype("f") for x in (w, m + shift, c)] for w, m, c in map(arrays, (A, B))]
    wide = [mixture(w.astype("d"), m.astype("d") - shift, c.astype("d")) for w, m, c in narrow]
    table = gm.pairwise(entry.f, *(mixture(*x) for x in narrow))
    assert table.dtype == np.float32
    close(np.diag(table), entry.f(*wide), 2e-5, 1e-6)
    close(table[7, 3], entry.f(wide[0][np.full(N, 7)], wide[1])[3], 2e-5, 1e-6)
    assert jax.eval_shape(entry.f, A[:0, None], B).shape == (0, N)


@cache
def derivatives(entry):
    def value(x, b):
        w, mean, chol = x[:M], x[M : M + M * K], x[M + M * K :].reshape(M, K, K)
        p = gm.Gaussian.from_cholesky(mean.reshape(M, K), jnp.tril(chol))
        return entry.f(gm.Mixture(w, p), b)

    return jax.jit(lambda x, u, b: jax.jvp(partial(jax.value_and_grad(value), b=b), (x,), (u,)))


def flat(a):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(a)])


@each
def test_derivatives_to_second_order(entry):
    run, x, b = derivatives(entry), flat(A[0]), B[0]
    u = np.random.default_rng(0).standard_normal(x.shape)
    (value, gradient), (forward, hessian) = run(x, u, b)
    close(value, entry.f(A, B)[0])
    close(gradient @ u, forward, 1e-10)
    close(forward, slope(lambda x: run(x, u, b)[0][0], x, u, 1e-5), 1e-7)
    close(hessian, slope(lambda x: run(x, u, b)[0][1], x, u, 1e-5), 1e-6, 1e-8)


@each
def test_derivatives_at_zero_weights_and_equal_arguments(entry):
    run, x = derivatives(entry), flat(A[0])
    x[:M], u = (0.75, 0.25, 0), np.eye(len(x))[M - 1]
    b = gm.Mixture([0.4, 0.6, 0], B[0].components)
    (value, gradient), (_, hessian) = run(x, u, b)
    assert np.isfinite(np.r_[gradient, hessian]).all()
    close(gradient[M - 1], (run(x + 1e-9 * u, u, b)[0][0] - value) / 1e-9, 1e-4, 1e-6)
    assert np.isfinite(run(x, u, B[0])[0][1]).all()

    (_, gradient), (_, hessian) = run(flat(A[0]), u, A[0])
    assert np.isfinite(np.r_[gradient, hessian]).all()
    if entry.vanishes and entry.symmetric:
        close(gradient, np.zeros_like(x), atol=1e-14)


@each
def test_a_bad_item_is_nan_alone(entry):
    spoilt = jax.tree.map(np.array, A)  # As an optimizer's step could leave it.
    spoilt.weights[3, 0], spoilt.components.mean[5, 1], spoilt.components.chol[5, 1] = (
        -1,
        *[np.nan] * 2,
    )
    spoilt.weights[6] *= 2
    d, bad = np.asarray(entry.f(spoilt, B)), np.isin(np.arange(N), [3, 5])
    assert np.isnan(d[bad]).all()
    close(d[~bad], entry.f(A, B)[~bad])


@each
def test_wrong_arguments_raise(entry):
    with pytest.raises(TypeError, match=r"`b` must be a gm\.Mixture"):
        entry.f(A, B.components)
    with pytest.raises(ValueError, match="do not broadcast"):
        entry.f(A, B[:5])
    if entry.f is not mx.projected_distance:
        with pytest.raises(ValueError, match="`projected_distance`"):
            entry.f(A, mixtures(0, N, M, K + 1))
    if entry.paired:
        with pytest.raises(ValueError, match=r"has 3 components and `b` has 4\. Use `transport`"):
            entry.f(A, mixtures(0, N, M + 1, K))
