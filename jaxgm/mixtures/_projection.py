"""Dodson's projection of mixtures onto the complex plane: equations 15 to 17."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.dodson import mean_norm
from jaxgm._distances.formula import each_item
from jaxgm._distances.traits import declare
from jaxgm._linalg.scalars import root
from jaxgm._types import Gaussian, Mixture
from ._arguments import aligned, by_component


def _length(x: Array, weights: Array | float = 1.0) -> Array:
    """√(∑ weights x²) over the last axis, in units of the largest x, so no square overflows."""
    unit = lax.stop_gradient(jnp.where(weights > 0, abs(x), 0).max(-1, keepdims=True))
    unit = jnp.where(unit > 0, unit, 1)
    return unit[..., 0] * root((weights * (x / unit) ** 2).sum(-1))


def _frobenius(p: Gaussian) -> Array:
    return _length(p.cov.reshape(*p.batch_shape, p.dim**2))


def _coordinates(a: Mixture) -> Array:
    """[..., 2]: equation 15, then equation 16."""
    of_means = root((a.weights * by_component(partial(mean_norm, squared=True), a)).sum(-1))
    return jnp.stack([of_means, _length(by_component(_frobenius, a), a.weights)], -1)


@each_item()
def project(a: Mixture) -> Array:
    """φ = √(∑ w μᵀ Σ⁻¹ μ) + i √(∑ w ‖Σ‖²), with the Frobenius norm: Dodson's equations 15 and 16.

    >>> complex(gm.mixtures.project(gm.Mixture([1], [gm.Gaussian([6], [[4]])])))
    (3+4j)
    """
    return lax.complex(*jnp.unstack(_coordinates(*aligned(a=a)), axis=-1))


@declare(symmetric=True)
@each_item("squared")
def projected_distance(a: Mixture, b: Mixture, squared: bool = False) -> Array:
    """|φᵇ - φᵃ|: Dodson's equation 17. The mixtures may have any components, of any dimensions.

    It depends on the origin and the units of the data, and is 0 for many unequal mixtures.
    """
    a, b = aligned(a=a, b=b)
    step = _coordinates(b) - _coordinates(a)
    return (step * step).sum(-1) if squared else _length(step)
