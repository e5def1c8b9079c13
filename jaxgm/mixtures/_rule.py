"""One rule for integrating over a mixture: the same fixed points, drawn through each component."""

import itertools
from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._distances.pair import PAIR, whiten
from jaxgm._linalg.methods import precise_einsum
from jaxgm._linalg.scalars import log_weighted_sum
from jaxgm._runtime.batching import batched
from jaxgm._types import Mixture
from jaxgm._types.density import log_normal
from ._arguments import crossed

_COPIES, _POINTS = 4, 64

_whiten = batched(whiten, PAIR)


@cache
def points(k: int) -> np.ndarray:
    """[copies, s, k]. With their negatives, each copy integrates cubics under N(0, I) exactly.

    They are even along the first axis, and multiples of the roots of primes along the rest
    (Richtmyer's sequence). The copies interleave, so their scatter estimates the error.
    """
    primes = (p for p in itertools.count(2) if all(p % q for q in range(2, int(p**0.5) + 1)))
    total = _COPIES * max(_POINTS, 2 * k)
    places = np.arange(total)[:, None] + 0.5
    steps = np.sqrt(list(itertools.islice(primes, k - 1)))
    cube = np.c_[(1 + places / total) / 2, places * steps % 1]
    z = np.vectorize(NormalDist().inv_cdf)(cube).reshape(-1, _COPIES, k).swapaxes(0, 1)
    # The nearest points whose second moments are exact.
    u, _, v = np.linalg.svd(z, full_matrices=False)
    return u @ v * z.shape[1] ** 0.5


def log_ratio(a: Mixture, b: Mixture) -> Callable[[Array], Array]:
    """log (a / b) at μᵢ ± Lᵢ z, for a's components: a function from z [s, k] to [..., m, 2s].

    The points are never formed, because an offset from the origin would round them.
    """

    def log_density(other: Mixture) -> Callable[[Array], Array]:
        p, q = crossed(a, other)
        mean, chol = _whiten(q, p)
        # The determinant is relative to that of Lᵢ, which cancels in the ratio.
        log_scale = -jnp.log(abs(jnp.linalg.diagonal(chol))).sum(-1)[..., None]

        def at(z: Array) -> Array:
            offsets = mean[..., None] + precise_einsum("...ab,sb->...as", chol, z)
            logs = log_normal((offsets**2).sum(-2), log_scale, p.dim)
            return log_weighted_sum(other.weights[..., None, None, :], logs.mT)

        return at

    own, other = log_density(a), log_density(b)

    def ratio(z: Array) -> Array:
        signed = jnp.concatenate([z, -z])
        return own(signed) - other(signed)

    return ratio
