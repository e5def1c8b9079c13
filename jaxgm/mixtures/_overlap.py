"""Inner products of mixtures, from Avrithis and Kalantidis' Theorem 1. All are formed in logs."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm._distances import divergences
from jaxgm._distances.formula import each_item
from jaxgm._distances.traits import declare
from jaxgm._linalg.scalars import log_weighted_sum, non_negative, root_unless, weighted_terms
from jaxgm._types import Gaussian, Mixture, check
from ._arguments import crossed, in_one_space, zero_if_same


def _log_overlap(a: Mixture, b: Mixture) -> Array:
    table = divergences.log_overlap(*crossed(a, b))
    return log_weighted_sum(a.weights, log_weighted_sum(b.weights[..., None, :], table))


def _three_overlaps(a: Mixture, b: Mixture) -> tuple[Array, ...]:
    return jnp.broadcast_arrays(_log_overlap(a, a), _log_overlap(b, b), _log_overlap(a, b))


@declare(symmetric=True, similarity=True)
@each_item()
def log_overlap(a: Mixture, b: Mixture) -> Array:
    """log ⟨a, b⟩ = log ∫ a b = log Σᵢⱼ wᵢ vⱼ N(μᵢ | μⱼ, Σᵢ + Σⱼ)."""
    return _log_overlap(*in_one_space("log_overlap", a=a, b=b))


@declare(symmetric=True)
@each_item("squared")
def l2(a: Mixture, b: Mixture, squared: bool = False) -> Array:
    """‖a - b‖ = √(∫ (a - b)²): a metric between the densities.

    It is a difference of overlaps, so a distance under about √eps ‖a‖ is lost to rounding. It has
    the units of a root of a density, which in high dimensions can be out of the range of floats.
    `cauchy_schwarz` has no units.
    """
    a, b = in_one_space("l2", a=a, b=b)
    aa, bb, ab = _three_overlaps(a, b)
    top = lax.stop_gradient(jnp.maximum(aa, bb))
    relative = jnp.expm1(aa - top) + jnp.expm1(bb - top) - 2 * jnp.expm1(ab - top)
    relative = zero_if_same(a, b, non_negative(relative))
    return jnp.exp(top if squared else top / 2) * root_unless(squared, relative)


@declare(symmetric=True, squared=True)
@each_item()
def cauchy_schwarz(a: Mixture, b: Mixture) -> Array:
    """-log (⟨a, b⟩ / (‖a‖ ‖b‖)): symmetric, affine invariant, and 0 only for equal densities.

    It grows like a squared distance, so it keeps a useful gradient between far mixtures.
    """
    a, b = in_one_space("cauchy_schwarz", a=a, b=b)
    aa, bb, ab = _three_overlaps(a, b)
    return zero_if_same(a, b, non_negative((aa + bb) / 2 - ab))


@each_item()
def _responsibility(a: Mixture, q: Gaussian | Array) -> Array:
    if isinstance(q, Gaussian):
        check.broadcast_batches(a=a.batch_shape, q=q.batch_shape)
        logs = divergences.log_overlap(a.components, q[..., None])
    else:
        logs = a.components.log_prob(q[..., None, :])
    terms, _ = weighted_terms(a.weights, logs)
    return terms / terms.sum(-1, keepdims=True)


def responsibility(a: Mixture, q: Gaussian | ArrayLike) -> Array:
    """[..., m]: each component's generalized responsibility for `q`, wᵢ ⟨q, pᵢ⟩ / Σⱼ wⱼ ⟨q, pⱼ⟩.

    `q` is a Gaussian, or points [..., k]. A point is the limit of a shrinking Gaussian, and gives
    the ordinary responsibility. Leading axes broadcast against the batch.
    """
    (a,) = in_one_space("responsibility", a=a)
    if isinstance(q, Gaussian):
        return _responsibility(a, q)
    return _responsibility(a, check.as_points(q, a.dtype, a.dims[:1], a.batch_shape))
