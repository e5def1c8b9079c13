"""Inner products of mixtures, from Avrithis and Kalantidis' Theorem 1. All are formed in logs."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm._distances import divergences
from jaxgm._distances.formula import each_item
from jaxgm._distances.traits import declare
from jaxgm._linalg.derivatives import with_derivative_of
from jaxgm._linalg.scalars import (
    log_weighted_sum,
    nan_unless,
    non_negative,
    root_unless,
)
from jaxgm._runtime.batching import batched
from jaxgm._types import Gaussian, Mixture, check
from jaxgm._types.mixture import MIXTURE, posterior
from ._arguments import aligned, crossed, in_one_space, zero_if_same


def _log_overlap(a: Mixture, b: Mixture) -> Array:
    table = divergences.log_overlap(*crossed(a, b))
    return log_weighted_sum(a.weights, log_weighted_sum(b.weights[..., None, :], table))


@declare(symmetric=True, similarity=True)
@each_item()
def log_overlap(a: Mixture, b: Mixture) -> Array:
    """log ⟨a, b⟩ = log ∫ a b = log Σᵢⱼ wᵢ vⱼ N(μᵢ | μⱼ, Σᵢ + Σⱼ)."""
    return _log_overlap(*in_one_space("log_overlap", a=a, b=b))


def _gaps(a: Mixture, b: Mixture) -> tuple[Array, ...]:
    """log max(‖a‖², ‖b‖²), ‖a - b‖² as a share of that maximum, and `cauchy_schwarz`."""
    aa, bb, ab = jnp.broadcast_arrays(_log_overlap(a, a), _log_overlap(b, b), _log_overlap(a, b))
    top = lax.stop_gradient(jnp.maximum(aa, bb))
    share = jnp.expm1(aa - top) + jnp.expm1(bb - top) - 2 * jnp.expm1(ab - top)
    return top, *(zero_if_same(a, b, non_negative(x)) for x in (share, (aa + bb) / 2 - ab))


def _gaps_on_lanes(*lanes: Mixture) -> tuple[Array, ...]:
    """Of float32 mixtures, worked in float64. JAX must not transform the inside of this."""
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0).astype(jnp.float64), lanes)
        # In float32 their weights sum to 1 only to rounding.
        return tuple(x.astype(jnp.float32) for x in _gaps(*aligned(a=wide[0], b=wide[1])))


_gaps_in_float64 = batched(_gaps_on_lanes, (MIXTURE, MIXTURE))


def _accurate_gaps(a: Mixture, b: Mixture) -> tuple[Array, ...]:
    """For close mixtures these differences cancel more digits than float32 has."""
    if a.dtype == jnp.float64:
        return _gaps(a, b)
    values = _gaps_in_float64(*lax.stop_gradient((a, b)))
    return tuple(map(with_derivative_of, _gaps(a, b), values))


@declare(symmetric=True)
@each_item("squared", "log")
def l2(a: Mixture, b: Mixture, squared: bool = False, *, log: bool = False) -> Array:
    """‖a - b‖ = √(∫ (a - b)²): a metric between the densities.

    It has the units of a root of a density, which in high dimensions can be out of the range of
    floats. Then it is NaN, and `log=True` gives its logarithm. `cauchy_schwarz` has no units.

    It is a difference of overlaps, worked in float64. A distance under about 1e-7 ‖a‖ is lost to
    rounding.
    """
    top, share, _ = _accurate_gaps(*in_one_space("l2", a=a, b=b))
    power = 1 if squared else 1 / 2
    if log:
        return power * (top + jnp.log(share))
    limits = jnp.finfo(top.dtype)
    # In two factors, each of which is in range if the result is.
    factor = jnp.minimum(jnp.exp(power * top / 2), limits.max)
    value = factor * root_unless(squared, share) * factor
    return nan_unless((share == 0) | ((value >= limits.tiny) & (value <= limits.max)), value)


@declare(symmetric=True, squared=True)
@each_item()
def cauchy_schwarz(a: Mixture, b: Mixture) -> Array:
    """-log (⟨a, b⟩ / (‖a‖ ‖b‖)): symmetric, affine invariant, and 0 only for equal densities.

    It grows like a squared distance, so it keeps a useful gradient between far mixtures.
    """
    return _accurate_gaps(*in_one_space("cauchy_schwarz", a=a, b=b))[2]


@each_item()
def _responsibility(a: Mixture, q: Gaussian | Array) -> Array:
    if isinstance(q, Gaussian):
        check.broadcast_batches(a=a.batch_shape, q=q.batch_shape)
        logs = divergences.log_overlap(a.components, q[..., None])
    else:
        logs = a.components.log_prob(q[..., None, :])
    return posterior(a.weights, logs)


def responsibility(a: Mixture, q: Gaussian | ArrayLike) -> Array:
    """[..., m]: each component's generalized responsibility for `q`, wᵢ ⟨q, pᵢ⟩ / Σⱼ wⱼ ⟨q, pⱼ⟩.

    `q` is a Gaussian, or points [..., k]. A point is the limit of a shrinking Gaussian, and gives
    the ordinary responsibility. Leading axes broadcast against the batch.
    """
    (a,) = in_one_space("responsibility", a=a)
    if isinstance(q, Gaussian):
        return _responsibility(a, q)
    return _responsibility(a, check.as_points(q, a.dtype, a.dims[:1], a.batch_shape))
