"""A cheap stand-in for the inverse of `model`'s Hessian. It only saves iterations."""

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense
from jaxgm._linalg.decompose import rough_left_vectors
from jaxgm._linalg.derivatives import Operator
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.spectral import SingularHessian

FEW_UNKNOWNS = 6  # Up to this k, conjugate gradients finishes quickly in any basis.

Axes = Array | None  # From `separating_axes`. None does without them, and compiles sooner.


def _positive(convex: Array, rest: Array) -> Array:
    """The Hessian's diagonal from its two parts, kept positive where the length is not convex."""
    return jnp.maximum(convex + rest, (convex + abs(rest)) / 10)


def _plain(hessian: SingularHessian, frame: Array) -> Operator:
    """By the Hessian's diagonal in W."""
    squares, pivots = dense.transpose(frame**2), dense.diagonal(frame)
    convex = dense.symmetric_part(dense.matmul(hessian.direct, squares))
    own = dense.symmetric_part(dense.diagonal(hessian.crossed)[:, None] * squares)
    scaling = 1 / _positive(convex, own - hessian.crossed * dense.outer(pivots, pivots))
    return lambda r: r * scaling


def separating_axes(frame: Array, kappa: Array, guess: Axes, wanted: Array) -> Axes:
    """The orthogonal Q for which the basis P = diag(√κ) Q nearly diagonalises the Hessian.

    An axis that shrinks by b and one that grows by b have the same κ, so U mixes them, although
    their curvatures differ by b⁴. P separates them: it diagonalises the Hessian exactly if
    direct_ij is 1 / κᵢκⱼ.
    """
    if guess is None or len(kappa) <= FEW_UNKNOWNS:
        return None
    root = jnp.sqrt(kappa)
    return rough_left_vectors(root[:, None] * frame / root[None], guess, wanted)


def _separated(hessian: SingularHessian, frame: Array, p: Array) -> Operator:
    """By the leading terms of the Hessian's diagonal in X, where W = P X Pᵀ."""
    z = dense.matmul(dense.transpose(frame), p)

    def form(weights: Array, a: Array, b: Array) -> Array:
        return dense.symmetric_part(dense.matmul(dense.transpose(a), dense.matmul(weights, b)))

    convex = form(hessian.direct, p * p, z * z)
    scaling = 1 / _positive(convex, -form(hessian.crossed, p * z, p * z))

    def apply(r: Array) -> Array:
        x = dense.skew_part(dense.congruence(dense.transpose(p), r)) * scaling
        return dense.skew_part(dense.congruence(p, stored(x)))

    return apply


def preconditioner(hessian: SingularHessian, frame: Array, kappa: Array, axes: Axes) -> Operator:
    if axes is None:
        return _plain(hessian, frame)
    return _separated(hessian, frame, jnp.sqrt(kappa)[:, None] * axes)
