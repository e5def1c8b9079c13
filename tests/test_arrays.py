"""Masks, byte order, half precision and overflow, wherever an array or a leaf comes in."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgm as gm
from tests.helpers import close, mixtures, wishart

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, W = RNG.standard_normal((40, 2)) + 500, RNG.random(40)
P, Q, A = wishart(0, 40, 2), wishart(1, 40, 2), mixtures(0, 40, 3, 2)
V = gm.Tangent(Q.mean, Q.cov / 9)

# Each has a function of one array, and that array.
ARRAYS = {
    "mean": (lambda x: gm.Gaussian(x, P.cov), X),
    "cov": (lambda x: gm.Gaussian(X, x), P.cov),
    "chol": (lambda x: gm.Gaussian.from_cholesky(X, x), P.chol),
    "samples": (gm.Gaussian.from_samples, X),
    "a list of samples": (lambda x: gm.Gaussian.from_samples(list(x)), X),
    "samples' weights": (lambda w: gm.Gaussian.from_samples(X, weights=w), W),
    "a leaf": (lambda x: gm.kl(jax.tree.unflatten(jax.tree.structure(P), [x, P.chol]), Q), X),
    "log_prob": (P.log_prob, X),
    "t": (lambda t: gm.geodesic(P, Q, t), W),
    "a tangent's factor": (lambda w: V * w, W),
    "a tangent's divisor": (lambda w: V / w, W),
    "mixture weights": (lambda w: gm.Mixture(w, P), W),
    "mixture log_prob": (A.log_prob, X),
    "responsibility": (lambda x: gm.mixtures.responsibility(A, x), X),
    "barycenter": (lambda w: gm.barycenter(P, w, metric=gm.kl), W),
    "em": (lambda x: gm.fit.em(KEY, x, 2).mixture, X),
    "em's weights": (lambda w: gm.fit.em(KEY, X, 2, weights=w).mixture, W),
    "a fit's log_prob": (lambda x: gm.fit.em(KEY, X, 2).log_prob(x), X),
    "init": (lambda x: gm.fit.init(KEY, x, 2).means, X),
    "init's weights": (lambda w: gm.fit.init(KEY, X, 2, weights=w).means, W),
    "step": (lambda x: gm.fit.step(gm.fit.init(KEY, X, 2), x)[1], X),
    "step's weights": (lambda w: gm.fit.step(gm.fit.init(KEY, X, 2), X, w)[1], W),
    "compare": (lambda w: gm.study.compare(w, X[:, 0]).spearman, W),
    "patches": (lambda x: gm.study.patches(x, 2), X),
}
pytestmark = pytest.mark.xdist_group("arrays")


@pytest.mark.parametrize("name", ARRAYS)
def test_byte_order_and_masks(name):
    f, x = ARRAYS[name]
    x = np.asarray(x)
    expected = f(x)
    close(f(x.astype(x.dtype.newbyteorder())), expected, 0)
    close(f(np.ma.array(x, mask=False)), expected, 0)
    with pytest.raises(ValueError, match="masked entries"):
        f(np.ma.masked_greater(x, np.quantile(x, 0.95)))


def test_a_mask_that_appears_when_an_object_is_read():
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return np.ma.masked_greater(X, 501)

    with pytest.raises(ValueError, match="`x` has masked entries"):
        gm.Gaussian.from_samples(Variable())
    with pytest.raises(ValueError, match="`X` has masked entries"):
        gm.interop.EGM().fit(Variable().__array__())


OF_LEAVES = {
    "kl": lambda p, q, v, a: gm.kl(p, q),
    "fisher_rao": lambda p, q, v, a: gm.fisher_rao(p, q),
    "its own methods": lambda p, q, v, a: (p.cov, p.log_prob(q.mean), p.sample(KEY), p.marginal(1)),
    "tangents": lambda p, q, v, a: (gm.norm(p, v), v + v, v / 3),
    "pairwise": lambda p, q, v, a: gm.pairwise(gm.kl, p, q),
    "nearest": lambda p, q, v, a: gm.nearest(gm.kl, p, q, 2)[0],
    "barycenter": lambda p, q, v, a: gm.barycenter(p, metric=gm.kl),
    "kmeans": lambda p, q, v, a: gm.kmeans(KEY, p, 2, metric=gm.kl).centers,
    "a mixture's methods": lambda p, q, v, a: (a.log_prob(p.mean), a.sample(KEY)),
    "a new mixture": lambda p, q, v, a: gm.Mixture(np.ones(40, int), p),
    "mixture distances": lambda p, q, v, a: (gm.mixtures.l2(a, a[::-1]), gm.mixtures.project(a)),
    "reduce": lambda p, q, v, a: gm.mixtures.reduce(a, 2),
}


@pytest.mark.parametrize("name", OF_LEAVES)
def test_half_precision_leaves_are_computed_in_float32(name):
    half = jnp.bfloat16 if len(name) % 2 else jnp.float16
    narrow = jax.tree.map(lambda x: x.astype(half), (P, Q, V, A))
    found = OF_LEAVES[name](*narrow)
    assert {x.dtype.name for x in jax.tree.leaves(found)} <= {"float32", "complex64"}
    close(found, OF_LEAVES[name](*jax.tree.map(lambda x: x.astype("f"), narrow)), 1e-5, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_largest_variances(dtype):
    top = np.finfo(dtype).max
    p, q = (
        gm.Gaussian(np.zeros(2, dtype), top * np.array([[1, c], [c, 1]], dtype)) for c in (0, 0.6)
    )
    close(p.chol, top**0.5 * np.eye(2), 1e-6)
    close(gm.kl(q, p), -np.log(0.64) / 2, 1e-5)
    with pytest.raises(ValueError, match=f"overflows {dtype}"):
        gm.Gaussian.from_samples((X - 500).astype(dtype) * 4 * top**0.5)
