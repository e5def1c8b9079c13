"""Dodson's measures for two Gaussians: equations 2, 3 and 4, and their sum."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.scalars import root, root_unless
from jaxgm._linalg.spectral import singular_sum
from jaxgm._types import Gaussian
from . import shortcuts
from .diagonal import also_diagonal, as_written, summed
from .formula import formula, unbatched
from .pair import whiten
from .supports import finite_unless
from .traits import declare


@also_diagonal(summed)
def squared_mahalanobis(p: Gaussian, q: Gaussian) -> Array:
    """Equation 2, squared, under p's covariance L Lᵀ: δᵀ Σp⁻¹ δ = ‖L⁻¹ δ‖², on lanes."""
    return dense.squared_norm(triangular.solve_lower(p.chol, q.mean - p.mean))


@declare(symmetric=True)
@formula(diagonal=as_written, singular=finite_unless("means"))
def mean_distance(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """Dµ: the Mahalanobis distance between the means, averaged over the two covariances.

    Dµ = ½ (√(δᵀ Σp⁻¹ δ) + √(δᵀ Σq⁻¹ δ)) with δ = μq - μp: Dodson's equation 2, averaged as in 13.

    >>> float(gm.mean_distance(gm.Gaussian([0], [[1]]), gm.Gaussian([2], [[4]])))
    1.5
    """
    a, b = squared_mahalanobis(p, q), squared_mahalanobis(q, p)
    # At equal means both forms are 0, but only the first has the right second derivative at p = q.
    product = jnp.where(a + b == 0, (a + b) / 2, root(a) * root(b))
    return root_unless(squared, (a + b + 2 * product) / 4)


@formula(diagonal=summed)
def mean_norm(p: Gaussian, squared: bool = False) -> Array:
    """‖μ‖ = √(μᵀ Σ⁻¹ μ): Dodson's equation 3."""
    return root_unless(squared, dense.squared_norm(triangular.solve_lower(p.chol, p.mean)))


@declare(symmetric=True)
@formula(shortcuts.covariance_distance, diagonal=summed, singular=finite_unless("spans"))
def covariance_distance(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """DΣ = √(½ Σ log² λ) over the eigenvalues of Σp⁻¹ Σq: Dodson's equation 4.

    It is the Fisher-Rao distance when the means are equal, and pyRiemann's `distance_riemann`
    divided by √2.
    """
    _, chol = whiten(p, q)  # Its singular values have s² = λ, so ½ log² λ = 2 log² s.
    return root_unless(squared, singular_sum(lambda s: 2 * jnp.log(s) ** 2, chol))


def _plus_mean_distance(
    d_sigma: Callable[..., Array], p: Gaussian, q: Gaussian, squared: bool = False
) -> Array:
    """Dµ + DΣ, from their squares, which have derivatives at 0."""
    a, b = unbatched(mean_distance)(p, q, squared=True), d_sigma(p, q, squared=True)
    return root_unless(squared, a + b + 2 * root(a) * root(b))


@declare(symmetric=True)
@formula(partial(_plus_mean_distance, shortcuts.covariance_distance), diagonal=as_written)
def dodson(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """Dodson's D = Dµ + DΣ. It bounds `fisher_rao` from above, but is not monotone in it."""
    return _plus_mean_distance(unbatched(covariance_distance), p, q, squared)
