"""Closed-form lower and upper bounds on the Fisher-Rao distance."""

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.derivatives import Operator, corrected
from jaxgm._linalg.scalars import root, root_unless
from jaxgm._linalg.spectral import singular_sum
from jaxgm._runtime import host
from jaxgm._runtime.batching import itemwise
from jaxgm._runtime.compiling import Bound
from jaxgm._types import Gaussian, are_diagonal
from . import one_axis, shortcuts
from .diagonal import as_written, coupled
from .divergences import jeffreys
from .dodson import covariance_distance, squared_mahalanobis
from .formula import formula
from .lift import length_slope, length_term, lift, squared_length
from .pair import affine_map, sum_factor, whiten
from .traits import declare


def _of_lift(mean: Array, chol: Array, twist: Array | float) -> Array:
    """The squared length of the curve with this twist."""
    lifted = lift(mean, chol, twist)
    factors = svd(lifted)
    accurate = squared_length(mean, chol, lifted, factors.s, length_slope(factors.s))
    return corrected(singular_sum(length_term, lifted, factors), accurate)


@declare(symmetric=True)
@formula(shortcuts.chord, diagonal=coupled)
def chord(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """An upper bound on `fisher_rao`, usually within 1%: the length of Eriksen's lift, untwisted.

    It is exact for k = 1, for equal means, for equal covariances, and when the means differ along
    an eigenvector of Σq Σp⁻¹. It is symmetric and affine invariant, but not a metric.
    """
    return root_unless(squared, _of_lift(*whiten(p, q), 0.0))


@declare(symmetric=True)
@formula(shortcuts.arc, diagonal=coupled)
def arc(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """An upper bound on `fisher_rao`, usually hundreds of times closer than `chord`.

    It is the length of Eriksen's lift, with the twist that the geodesic of a pair with one axis
    gives. It is exact wherever `chord` is said to be. It is symmetric and affine invariant, but not
    a metric.

    >>> p = gm.Gaussian([0, 0], [[1, 0], [0, 0.1]])
    >>> q = gm.Gaussian([1, 1], [[0.1, 0], [0, 1]])
    >>> [round(float(f(p, q)), 4) for f in (gm.fisher_rao, gm.arc, gm.chord)]
    [3.1329, 3.133, 3.2093]
    """
    mean, chol = whiten(p, q)
    return root_unless(squared, _of_lift(mean, chol, one_axis.twist(mean, chol)))


@declare(symmetric=True)
@formula(shortcuts.calvo_oller, diagonal=coupled)
def calvo_oller(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """A metric that bounds `fisher_rao` from below (Calvo and Oller, 1990).

    It is `covariance_distance` between the matrices [[Σ + μμᵀ, μ], [μᵀ, 1]].
    """
    return root_unless(squared, singular_sum(lambda s: 2 * jnp.log(s) ** 2, affine_map(p, q)))


def _univariate(squared_offset: Array, sigma_p: Array | float, sigma_q: Array | float) -> Array:
    """The Fisher-Rao distance in one dimension, where the manifold is a hyperbolic plane."""
    gap = (squared_offset / 2 + (sigma_p - sigma_q) ** 2) / (4 * sigma_p * sigma_q)
    return 8**0.5 * jnp.arcsinh(root(gap))


def _to_a_marginal(mean: Array, solve: Operator, transposed: Operator) -> Array:
    """For a whitened pair. `solve` applies (I + L Lᵀ)⁻¹, and `transposed` applies Lᵀ."""
    direction = solve(jnp.where(dense.every(mean == 0)[None], 1, mean))
    direction /= lax.stop_gradient(abs(direction).max(0, keepdims=True))
    sigma_p, sigma_q = (jnp.sqrt(dense.squared_norm(x)) for x in (direction, transposed(direction)))
    return _univariate(dense.dot(direction, mean) ** 2, sigma_p, sigma_q)


@formula(diagonal=as_written)
def _between_marginals(p: Gaussian, q: Gaussian) -> Array:
    """The distance between the marginals along (Σp + Σq)⁻¹ δ. Marginalising never adds distance."""
    mean, chol = whiten(p, q)
    if are_diagonal(p, q):
        return _to_a_marginal(mean, lambda x: x / (1 + chol**2), lambda x: chol * x)
    factor = sum_factor(jnp.broadcast_to(dense.identity(chol), chol.shape), chol)
    return _to_a_marginal(
        mean,
        lambda x: triangular.solve_transposed(factor, triangular.solve_lower(factor, x)),
        lambda x: dense.matvec(dense.transpose(chol), x),
    )


@formula(diagonal=as_written)
def _between_means(p: Gaussian, q: Gaussian) -> Array:
    """The distance that remains if both have p's covariance, or both q's, whichever is less."""
    return _univariate(jnp.minimum(squared_mahalanobis(p, q), squared_mahalanobis(q, p)), 1.0, 1.0)


def _tightest(squared: bool, *measures: Array) -> tuple[Array, Array]:
    embedded, marginal, of_means, of_covariances, divergence, by_chord, by_arc = measures
    lower, upper = jnp.where(marginal**2 > embedded, marginal**2, embedded), by_chord
    for other in by_arc, jnp.minimum((of_means + of_covariances) ** 2, divergence):
        upper = jnp.where(other < upper, other, upper)
    return root_unless(squared, lower), root_unless(squared, upper)


@host.direct("squared")
def bounds(p: Gaussian, q: Gaussian, squared: bool = False) -> tuple[Array, Array]:
    """(lower, upper) around `fisher_rao`: the tightest of the closed forms.

    The lower bound is `calvo_oller`, or the exact distance between the one-dimensional marginals
    that best separate the means. The upper bound is `arc`, `chord`, √`jeffreys`, or the exact
    length of moving the mean and the covariance one after the other.
    """
    lower = calvo_oller(p, q, squared=True), _between_marginals(p, q)
    in_turn = _between_means(p, q), covariance_distance(p, q)
    upper = jeffreys(p, q), chord(p, q, squared=True), arc(p, q, squared=True)
    return itemwise(Bound(_tightest, squared), (0,) * 7)(*lower, *in_turn, *upper)
