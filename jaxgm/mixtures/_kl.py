"""Estimates of the Kullback-Leibler divergence between mixtures."""

from functools import partial
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._distances import divergences
from jaxgm._distances.formula import each_item
from jaxgm._distances.traits import declare
from jaxgm._linalg import loops
from jaxgm._linalg.scalars import epsilon, exp_remainder, log_weighted_sum, non_negative
from jaxgm._runtime.sizes import even_split
from jaxgm._types import Mixture, check
from ._arguments import crossed, in_one_space, zero_if_same
from ._rule import Rule, error_of, expectation, log_ratio, over_copies, rule

Method = Literal["quadrature", "variational", "unscented", "monte_carlo"]
# Draws are made this many at a time, so that memory does not grow with their number.
_BLOCK = 32
_POINTS = 64  # In each copy of the rule.
_LEAST_DOUBT = 1e-3  # As a share. In many dimensions the copies can agree on a biased value.
_LOG_RANGE = 50  # Past this a ratio changes nothing more, and would overflow.


def _variational(a: Mixture, b: Mixture) -> Array:
    def affinity(other: Mixture) -> Array:
        return log_weighted_sum(other.weights[..., None, :], -divergences.kl(*crossed(a, other)))

    return affinity(a) - affinity(b)


def _quadrature(a: Mixture, b: Mixture) -> tuple[Array, Array]:
    """A blend of two integrals, in inverse proportion to their scatter over the rule's copies.

    With r = log (a / b), the first is ∫ a r, which is exact where r is quadratic. The second is
    ∫ (a r - a + b). That integrand is never negative, and is of second order for close mixtures.
    The blend comes with its error.
    """
    in_a, in_b = log_ratio(a, b), log_ratio(b, a)

    def over_both(r: Array) -> Array:
        """(a r - a + b) / (a + b)."""
        r = jnp.maximum(r, -_LOG_RANGE)
        return jax.nn.sigmoid(r) * exp_remainder(-r)

    def integrals(copy: Rule) -> tuple[Array, Array]:
        r, mean = in_a(copy.points), partial(expectation, copy=copy)
        return mean(a, r), mean(a, over_both(r)) + mean(b, over_both(-in_b(copy.points)))

    direct, balanced = over_copies(integrals, rule(a.dims[0], _POINTS, a.dtype))
    size = balanced.mean(0) + epsilon(direct)
    doubt, other_doubt = ((x / size[None]).var(0) for x in (direct, balanced))
    other_doubt += (_LEAST_DOUBT * balanced.mean(0) / size) ** 2
    share = other_doubt / (doubt + other_doubt + epsilon(direct) ** 2)
    blend = share[None] * direct + (1 - share[None]) * balanced
    return zero_if_same(a, b, non_negative(blend.mean(0))), error_of(blend)


def _unscented(a: Mixture, b: Mixture) -> Array:
    k = a.dims[0]
    return log_ratio(a, b)(k**0.5 * jnp.eye(k, dtype=a.dtype)).mean(-1)


def _monte_carlo(a: Mixture, b: Mixture, key: Array, samples: int) -> Array:
    ratio, (size, blocks) = log_ratio(a, b), even_split(-(-samples // 2), _BLOCK)

    @partial(jax.checkpoint, prevent_cse=False)
    def add_block(total: Array, key: Array) -> tuple[Array, None]:
        z = jax.random.normal(key, (size, a.dims[0]), jnp.float32)  # The same in either precision.
        return total + ratio(z.astype(a.dtype)).mean(-1), None

    start = jnp.zeros_like(a.weights + b.weights[..., :1])
    return loops.scan(add_block, start, jax.random.split(key, blocks))[0] / blocks


@declare(symmetric=False, squared=True)
@each_item("method", "samples", "return_error")
def kl(
    a: Mixture,
    b: Mixture,
    *,
    method: Method = "quadrature",
    key: Array | None = None,
    samples: int = 4096,
    return_error: bool = False,
) -> Any:
    """An estimate of KL(a‖b), in nats.

    Args:
        a: the mixture that the expectation is under.
        b: the other.
        method: one of four. All but the first can be negative.
            "quadrature" integrates over 512 fixed points in each component of both mixtures, or
            32k points if that is more. It is exact for single Gaussians, and 0 for equal densities.
            "variational" (Hershey and Olsen, 2007) is far quicker, as it needs only the divergences
            between components. It is exact for single Gaussians, and never too low by more than
            the entropy of a's weights. It can be far too high where several components of `b`
            share one of `a`.
            "unscented" (Goldberger, Gordon and Greenspan, 2003) averages log (a / b) over the
            points μ ± √k L eᵢ of each component of `a`. It is exact for single Gaussians.
            "monte_carlo" averages it over random draws, and has no bias.
        key: a `jax.random` key, for "monte_carlo". Every pair of a batch uses the same draws.
        samples: the least number of draws for each component of `a`, in opposite pairs. The
            standard error is at most σ √(2 / samples), where σ is the deviation of log (a / b).
        return_error: for "quadrature", give the value and an estimate of its error.
    """
    a, b = in_one_space("kl", a=a, b=b)
    if check.one_of("method", method, get_args(Method)) == "quadrature":
        value, error = _quadrature(a, b)
        return (value, error) if return_error else value
    if return_error:
        raise ValueError(f'Only "quadrature" estimates its error, not "{method}".')
    if method == "variational":
        terms = _variational(a, b)
    elif method == "unscented":
        terms = _unscented(a, b)
    elif key is None or samples < 1:
        raise ValueError('"monte_carlo" needs a `key`, such as jax.random.key(0), and samples ≥ 1.')
    else:
        terms = _monte_carlo(a, b, key, samples)
    return zero_if_same(a, b, (a.weights * terms).sum(-1))
