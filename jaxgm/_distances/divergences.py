"""Divergences and overlaps of two Gaussians. δ is the difference of their means."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.scalars import exp_remainder, log, root_unless
from jaxgm._linalg.spectral import singular_sum
from jaxgm._types import Gaussian
from jaxgm._types.density import log_density
from . import shortcuts, supports
from .diagonal import as_written, summed
from .formula import formula, unbatched
from .merging import merge_groups
from .pair import sum_factor, whiten
from .traits import declare


@declare(symmetric=False, squared=True, centre=merge_groups)
@formula(diagonal=summed)
def kl(p: Gaussian, q: Gaussian) -> Array:
    """KL(p‖q) = ½ (tr Σq⁻¹Σp - k + δᵀ Σq⁻¹ δ + log det Σq - log det Σp), in nats.

    >>> round(float(gm.kl(gm.Gaussian([0], [[1]]), gm.Gaussian([0], [[4]]))), 5)
    0.31815
    """
    mean, chol = whiten(q, p)
    # The trace and the determinants, as terms that are each non-negative, so that nothing cancels.
    s = abs(dense.diagonal(chol))
    diagonal = dense.add_up(exp_remainder(2 * log(s), (s - 1) * (s + 1)))
    below = dense.squared_norm(chol * (1 - dense.identity(chol)))
    return (diagonal + below + dense.squared_norm(mean)) / 2


@declare(symmetric=True, squared=True)
@formula(diagonal=as_written)
def jeffreys(p: Gaussian, q: Gaussian) -> Array:
    """J = KL(p‖q) + KL(q‖p). √J bounds `fisher_rao` from above."""
    return unbatched(kl)(p, q) + unbatched(kl)(q, p)


@declare(symmetric=True, squared=True)
@formula(shortcuts.bhattacharyya, diagonal=summed)
def bhattacharyya(p: Gaussian, q: Gaussian) -> Array:
    """-log ∫ √(p q) = ⅛ δᵀ S⁻¹ δ + ½ log (det S / √(det Σp det Σq)), with S = (Σp + Σq) / 2."""
    offset = triangular.solve_lower(sum_factor(p.chol, q.chol), q.mean - p.mean)
    # The ratio of determinants is Π (1 + s²) / 2s, over the singular values of the whitened factor.
    spread = singular_sum(lambda s: jnp.log1p((s - 1) * ((s - 1) / (2 * s))) / 2, whiten(p, q)[1])
    return dense.squared_norm(offset) / 4 + spread


def _from_bhattacharyya(
    divergence: Callable[..., Array], p: Gaussian, q: Gaussian, squared: bool = False
) -> Array:
    return root_unless(squared, -jnp.expm1(-divergence(p, q)))


@declare(symmetric=True)
@formula(
    partial(_from_bhattacharyya, shortcuts.bhattacharyya),
    diagonal=as_written,
    singular=supports.finite_unless("spans", "means", limit=1),
)
def hellinger(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """√(1 - exp(-bhattacharyya)): a metric with values in [0, 1]."""
    return _from_bhattacharyya(unbatched(bhattacharyya), p, q, squared)


@declare(symmetric=True, similarity=True)
@formula(diagonal=summed, singular=supports.log_overlap)
def log_overlap(p: Gaussian, q: Gaussian) -> Array:
    """log ∫ p q = log N(μp | μq, Σp + Σq): Avrithis and Kalantidis' Theorem 1."""
    return log_density(q.mean - p.mean, sum_factor(p.chol, q.chol))
