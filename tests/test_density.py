"""`log_prob` where many points meet each Gaussian, which takes matrix products."""

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import jaxgm as gm
from experiments import families, reference
from tests.helpers import close, wishart


def by_scipy(p, x):
    one = np.vectorize(multivariate_normal.logpdf, signature="(k),(k),(k,k)->()")
    return one(x, np.asarray(p.mean), np.asarray(p.cov))


@pytest.mark.parametrize(
    ("k", "gaussians", "points"),
    [
        (3, (), (40,)),
        (4, (2, 1), (50,)),
        (3, (2, 1), (7, 2, 5)),
        (17, (60,), (41, 1)),
        (3, (), (0,)),
    ],
)
def test_any_broadcast_against_scipy(k, gaussians, points):
    rng = np.random.default_rng(0)
    mean, cov = families.wishart(rng, int(np.prod(gaussians)), k)
    p = gm.Gaussian(mean.reshape(*gaussians, k), cov.reshape(*gaussians, k, k))
    x = rng.standard_normal((*points, k))
    found = p.log_prob(x)
    assert found.shape == np.broadcast_shapes(gaussians, points)
    if x.size:
        close(found, by_scipy(p, x))


def test_vmap_takes_the_same_way():
    p, x = wishart(0, 1, 5)[0], np.random.default_rng(0).standard_normal((100, 5))
    mapped = jax.jit(jax.vmap(p.log_prob))
    assert "dot_general" in mapped.lower(x).as_text()
    close(mapped(x), by_scipy(p, x))


def test_gradients_have_their_closed_forms():
    (mean,), (cov,) = families.wishart(np.random.default_rng(0), 1, 4)
    x = np.random.default_rng(1).standard_normal((20_000, 4))  # More than one block.
    total = jax.grad(lambda m, c, x: gm.Gaussian(m, c).log_prob(x).sum(), (0, 1, 2))
    precision = np.linalg.inv(cov)
    z = (x - mean) @ precision
    close(jax.jit(total)(mean, cov, x), (z.sum(0), (z.T @ z - len(x) * precision) / 2, -z), 1e-9)


def test_an_ill_conditioned_covariance_a_large_offset_and_a_bad_point():
    rng, mp = np.random.default_rng(0), reference.mp
    factor = families.factors(rng, 1, 4, 1e12)[0]
    p = gm.Gaussian(np.full(4, 1e4), factor @ factor.T)
    x = np.array(p.sample(jax.random.key(0), 40))
    chol = mp.matrix(np.asarray(p.chol).tolist())
    squares = [mp.norm(mp.lu_solve(chol, mp.matrix((one - 1e4).tolist()))) ** 2 for one in x]
    peak = -2 * np.log(2 * np.pi) - float(mp.log(mp.det(chol)))
    x[0, 1] = np.nan
    found = p.log_prob(x)
    assert np.isnan(found[0])
    close(found[1:], peak - np.array(squares[1:], float) / 2, atol=1e-9)
