"""Three estimates of the Kullback-Leibler divergence between mixtures."""

from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._distances import divergences
from jaxgm._distances.formula import each_item
from jaxgm._distances.pair import PAIR, whiten
from jaxgm._distances.traits import declare
from jaxgm._linalg import loops
from jaxgm._linalg.methods import precise_einsum
from jaxgm._linalg.scalars import log_weighted_sum
from jaxgm._runtime.batching import batched
from jaxgm._runtime.sizes import even_split
from jaxgm._types import Mixture, check
from jaxgm._types.density import log_normal
from ._arguments import crossed, in_one_space, zero_if_same

Method = Literal["variational", "unscented", "monte_carlo"]
# Draws are made this many at a time, so that memory does not grow with their number.
_BLOCK = 32

_whiten = batched(whiten, PAIR)


def _variational(a: Mixture, b: Mixture) -> Array:
    def affinity(other: Mixture) -> Array:
        return log_weighted_sum(other.weights[..., None, :], -divergences.kl(*crossed(a, other)))

    return affinity(a) - affinity(b)


def _log_ratio(a: Mixture, b: Mixture) -> Callable[[Array], Array]:
    """log (a / b) at μᵢ ± Lᵢ z, averaged over the signs: a function from z [s, k] to [..., m, s].

    The points are never formed, because an offset from the origin would round them.
    """

    def log_density(other: Mixture) -> Callable[[Array], Array]:
        p, q = crossed(a, other)
        mean, chol = _whiten(q, p)
        # The determinant is relative to that of Lᵢ, which cancels in the ratio.
        log_scale = -jnp.log(abs(jnp.linalg.diagonal(chol))).sum(-1)[..., None, :]

        def at(z: Array) -> Array:
            steps = precise_einsum("...jab,sb->...sja", chol, z)
            logs = log_normal(((mean[..., None, :, :] + steps) ** 2).sum(-1), log_scale, p.dim)
            return log_weighted_sum(other.weights[..., None, None, :], logs)

        return at

    own, other = log_density(a), log_density(b)

    def ratio(z: Array) -> Array:
        signed = jnp.concatenate([z, -z])
        plus, minus = jnp.split(own(signed) - other(signed), 2, -1)
        return (plus + minus) / 2

    return ratio


def _unscented(a: Mixture, b: Mixture) -> Array:
    k = a.dims[0]
    return _log_ratio(a, b)(k**0.5 * jnp.eye(k, dtype=a.dtype)).mean(-1)


def _monte_carlo(a: Mixture, b: Mixture, key: Array, samples: int) -> Array:
    ratio, (size, blocks) = _log_ratio(a, b), even_split(-(-samples // 2), _BLOCK)

    @partial(jax.checkpoint, prevent_cse=False)
    def add_block(total: Array, key: Array) -> tuple[Array, None]:
        z = jax.random.normal(key, (size, a.dims[0]), jnp.float32)  # The same in either precision.
        return total + ratio(z.astype(a.dtype)).mean(-1), None

    start = jnp.zeros_like(a.weights + b.weights[..., :1])
    return loops.scan(add_block, start, jax.random.split(key, blocks))[0] / blocks


@declare(symmetric=False, squared=True)
@each_item("method", "samples")
def kl(
    a: Mixture,
    b: Mixture,
    *,
    method: Method = "variational",
    key: Array | None = None,
    samples: int = 4096,
) -> Array:
    """An estimate of KL(a‖b), in nats. Each can be slightly negative between close mixtures.

    Args:
        a: the mixture that the expectation is under.
        b: the other.
        method: one of three.
            "variational" (Hershey and Olsen, 2007) needs only the divergences between components.
            It is exact for single Gaussians, and never too low by more than the entropy of a's
            weights. It can be far too high where several components of `b` share one of `a`.
            "unscented" (Goldberger, Gordon and Greenspan, 2003) averages log (a / b) over the
            points μ ± √k L eᵢ of each component of `a`. It is exact for single Gaussians.
            "monte_carlo" averages it over random draws, and has no bias.
        key: a `jax.random` key, for "monte_carlo". Every pair of a batch uses the same draws.
        samples: the least number of draws for each component of `a`, in opposite pairs. The
            standard error is at most σ √(2 / samples), where σ is the deviation of log (a / b).
    """
    a, b = in_one_space("kl", a=a, b=b)
    if check.one_of("method", method, get_args(Method)) == "variational":
        terms = _variational(a, b)
    elif method == "unscented":
        terms = _unscented(a, b)
    elif key is None or samples < 1:
        raise ValueError('"monte_carlo" needs a `key`, such as jax.random.key(0), and samples ≥ 1.')
    else:
        terms = _monte_carlo(a, b, key, samples)
    return zero_if_same(a, b, (a.weights * terms).sum(-1))
