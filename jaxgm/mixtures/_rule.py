"""One rule for integrating over a mixture: the same fixed points, drawn through each component."""

import itertools
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._distances.pair import PAIR, whiten
from jaxgm._linalg import loops
from jaxgm._linalg.methods import precise_einsum
from jaxgm._linalg.scalars import log_weighted_sum, root
from jaxgm._runtime.batching import batched
from jaxgm._types import Mixture
from jaxgm._types.density import log_normal
from ._arguments import crossed

COPIES = 8
_STANDARD_ERRORS = 3  # In an estimate of the error.

_whiten = batched(whiten, PAIR)


class Rule(NamedTuple):
    """Copies of a rule for N(0, I). Each integrates cubics exactly.

    Attributes:
        points: [copies, s, k]. The rule takes these, and then their negatives.
        masses: [copies, 2s], which sum to 1 in each copy.
    """

    points: Any
    masses: Any


@cache
def rule(k: int, size: int, dtype: np.dtype, copies: int = COPIES) -> Rule:
    """With `size` points in each copy, or 4k if that is more.

    They are even along the first axis, and multiples of the roots of primes along the rest
    (Richtmyer's sequence). The copies interleave, so their scatter estimates the error.
    """
    primes = (p for p in itertools.count(2) if all(p % q for q in range(2, int(p**0.5) + 1)))
    total = copies * max(size // 2, 2 * k)
    places = np.arange(total)[:, None] + 0.5
    steps = np.sqrt(list(itertools.islice(primes, k - 1)))
    # On a line, each copy is the trapezoid rule, and its negatives fall between its points.
    first = (places - 0.25) / total if k == 1 else (1 + places / total) / 2
    cube = np.c_[first, places * steps % 1]
    z = np.vectorize(NormalDist().inv_cdf)(cube).reshape(-1, copies, k).swapaxes(0, 1)
    # Drawn with a variance of 1 + 2/k and weighted back, they reach the tails that squares weigh.
    masses = np.exp(-(z * z).mean(-1, keepdims=True))
    masses /= masses.sum(1, keepdims=True)
    # The nearest points whose second moments are exact.
    u, _, v = np.linalg.svd(z * masses**0.5, full_matrices=False)
    return Rule((u @ v / masses**0.5).astype(dtype), np.tile(masses[..., 0] / 2, 2).astype(dtype))


def over_copies(integral: Callable[[Rule], Any], copies: Rule) -> Any:
    """The `integral` by each copy, along a new first axis. One copy is in memory at a time."""
    one = jax.checkpoint(lambda _, copy: (None, integral(copy)), prevent_cse=False)
    return loops.scan(one, None, copies)[1]


def error_of(by_copy: Array) -> Array:
    """An estimate of the error in the mean over the copies."""
    return _STANDARD_ERRORS * root(by_copy.var(0, ddof=1) / len(by_copy))


def expectation(a: Mixture, values: Array, copy: Rule) -> Array:
    """Under `a`, from the values [..., m, 2s] at the points of each component."""
    return (a.weights * precise_einsum("...s,s->...", values, copy.masses)).sum(-1)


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
