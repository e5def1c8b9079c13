import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from experiments import families
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.spectral import expm
from tests.helpers import close


@pytest.mark.parametrize("k", [1, 2, 3, 4, 7, 16, 17])
def test_svd_matches_lapack_and_isolates_nan(k):
    a = np.random.default_rng(k).standard_normal((20, k, k))
    a[1], a[2], a[3] = np.eye(k), 1e100 * a[2], 1e-60 * a[3]
    a[0, 0, 0] = np.nan
    u, s, v = (np.moveaxis(x, -1, 0) for x in jax.jit(svd)(np.moveaxis(a, 0, -1)))
    assert np.isnan(s[0]).all()
    close(-np.sort(-s[1:]), np.linalg.svd(a[1:], compute_uv=False), 1e-11)
    size = s[1:].max(1)[:, None, None]
    close((u * s[:, None] @ v.mT)[1:] / size, a[1:] / size, atol=1e-14)
    close((v @ v.mT)[1:], np.tile(np.eye(k), (19, 1, 1)), atol=1e-13)


def test_a_lane_does_not_depend_on_its_neighbours():
    a = np.random.default_rng(0).standard_normal((4, 4, 20))
    easy = np.where(np.arange(20) == 5, a, np.eye(4)[..., None])
    assert (jax.jit(svd)(a).s[:, 5] == jax.jit(svd)(easy).s[:, 5]).all()


def test_exponential_and_its_derivatives_as_eigenvalues_merge():
    """The top row of blocks of exp [[A, E, 0], [0, A, E], [0, 0, A]] is the Taylor series in E."""
    rng = np.random.default_rng(0)
    rotation, e = families.rotations(rng, 1, 3)[0], rng.standard_normal((3, 3))
    e += e.T

    @jax.jit
    def taylor(a):
        def along(f):
            return lambda t: jax.jvp(f, (t,), (1.0,))[1]

        def f(t):
            return expm((a + t * e)[..., None])[..., 0]

        return jnp.hstack([f(0.0), along(f)(0.0), along(along(f))(0.0) / 2])

    for gap in 0, 1e-12, 1e-8, 1e-5, 1e-4, 2e-4, 1e-3, 1:
        a = rotation * np.array([0.5, 0.5 + gap, 0.5 - gap / 2]) @ rotation.T
        expected = scipy.linalg.expm(np.kron(np.eye(3), a) + np.kron(np.eye(3, k=1), e))[:3]
        close(taylor(a)[:, :6], expected[:, :6], atol=1e-10)
        close(taylor(a)[:, 6:], expected[:, 6:], atol=1e-6)


def test_the_exponential_from_tiny_norms_to_overflow():
    rng = np.random.default_rng(0)
    rotation, values = families.rotations(rng, 40, 5), rng.uniform(-1, 1, (40, 5))
    values *= np.r_[0, np.geomspace(1e-200, 1e-3, 9), np.geomspace(0.1, 600, 28), 1e9, np.nan][
        :, None
    ]
    a = rotation * values[:, None] @ rotation.mT
    found = np.moveaxis(jax.jit(expm)(np.moveaxis(a, 0, -1)), -1, 0)
    expected = rotation[:38] * np.exp(values[:38, None]) @ rotation[:38].mT
    # Rounding `a` alone moves the result by eps times its norm.
    allowed = 2e-15 * (1 + abs(values[:38]).max(1)) * np.exp(values[:38].max(1))
    assert (abs(found[:38] - expected).max((1, 2)) < allowed).all()
    assert np.isnan(found[38:]).all()


def test_a_third_derivative_is_refused():
    with pytest.raises(NotImplementedError, match="twice at most"):
        jax.eval_shape(jax.jacfwd(jax.hessian(lambda t: expm(t * jnp.ones((2, 2, 1))).sum())), 1.0)
