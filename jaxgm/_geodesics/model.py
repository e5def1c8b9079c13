"""The lifted length to second order in the twist, and the Newton step that minimises it.

A step changes K = U diag(κ) Vᵀ by U W Uᵀ L⁻ᵀ, for a skew-symmetric W. The Hessian in W is applied,
never formed, so an iteration of conjugate gradients costs O(k³).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.lift import length_bend
from jaxgm._linalg import dense
from jaxgm._linalg.conjugate_gradient import Iterate, Operator, conjugate_gradient
from jaxgm._linalg.decompose import SVD, svd
from jaxgm._linalg.fusion import in_memory, stored
from jaxgm._linalg.scalars import epsilon
from jaxgm._linalg.spectral import divided_differences

# Up to this k there are so few unknowns that conjugate gradients finishes in any basis.
_FEW_UNKNOWNS = 5
_ROUGHLY = 1e-3  # How orthogonal the singular vectors behind a preconditioner need be.


class Model(NamedTuple):
    kappa: Array
    frame: Array  # C = Uᵀ L⁻ᵀ V, so that a step changes UᵀKV by E = W C.
    direct: Array  # The Hessian in E is Σ direct_ij E_ij² + crossed_ij E_ij E_ji.
    crossed: Array
    gradient: Array

    def hessian(self, w: Array) -> Array:
        e = dense.matmul(w, self.frame)
        image = stored(self.direct * e + self.crossed * dense.transpose(e))
        return dense.skew_part(dense.matmul(image, dense.transpose(self.frame)))

    def minimise(self, rhs: Array, graded: Array, target: Operator, radius: Array) -> Iterate:
        """`graded` marks the lanes whose variances change by very different factors."""
        unknowns = len(rhs) * (len(rhs) - 1) // 2
        # Exact arithmetic would need one iteration an unknown; rounding costs far pairs more.
        return conjugate_gradient(
            self.hessian,
            _preconditioner(self, graded),
            rhs,
            target=target,
            radius=radius,
            max_steps=4 * unknowns,
        )


def quadratic_model(factors: SVD, slope: Array, inverse_times_v: Array) -> Model:
    """`slope` is `length_slope` of the singular values, and `inverse_times_v` is L⁻ᵀV."""
    u, kappa, _ = factors
    frame = dense.matmul(dense.transpose(u), inverse_times_v)
    stretch = divided_differences(kappa, kappa, slope, stored(length_bend(kappa, slope)))
    turn = (slope[:, None] + slope[None]) / (kappa[:, None] + kappa[None])
    gradient = dense.skew_part(slope[:, None] * dense.transpose(frame))
    return Model(kappa, frame, stored((stretch + turn) / 2), stored((stretch - turn) / 2), gradient)


def _positive(convex: Array, own: Array, coupling: Array) -> Array:
    """The Hessian's diagonal from its three parts, kept positive where the length is not convex."""
    exact = convex + dense.symmetric_part(own) - coupling
    return jnp.maximum(exact, (convex + abs(coupling)) / 10)


def _plain_diagonal(model: Model) -> Array:
    """The Hessian's diagonal in W."""
    squares, pivots = dense.transpose(model.frame**2), dense.diagonal(model.frame)
    return _positive(
        dense.symmetric_part(dense.matmul(model.direct, squares)),
        dense.diagonal(model.crossed)[:, None] * squares,
        model.crossed * dense.outer(pivots, pivots),
    )


def _separated_diagonal(model: Model, wanted: Array) -> tuple[Array, Array]:
    """A basis P that nearly diagonalises the Hessian, and 1 / its diagonal in X for W = P X Pᵀ.

    An axis that shrinks by b and one that grows by b have the same κ, so U mixes them, although
    their curvatures differ by b⁴. P separates them: it diagonalises the Hessian exactly if
    direct_ij is 1 / κᵢκⱼ. The cost is O(k⁴), as much as k iterations.
    """
    root = jnp.sqrt(model.kappa)
    p = root[:, None] * svd(root[:, None] * model.frame / root[None], None, wanted, _ROUGHLY).u
    z = dense.matmul(dense.transpose(model.frame), p)

    def form(weights: Array, a: Array, b: Array) -> Array:
        return dense.matmul(dense.transpose(a), dense.matmul(weights, b))

    def row(columns: tuple[Array, Array]) -> tuple[Array, Array]:
        p_i, z_i = (column[:, None] for column in columns)
        overlap = dense.sum_of_products(p_i * p, in_memory(dense.matmul(model.direct, z_i * z)))
        crossed = in_memory(dense.matmul(model.crossed, p_i * z))
        return overlap, dense.sum_of_products(p_i * z, crossed)

    overlap, own = lax.map(row, (dense.transpose(p), dense.transpose(z)))
    gross = dense.symmetric_part(form(model.direct, p * p, z * z))
    convex = jnp.maximum(gross - dense.symmetric_part(overlap), 16 * epsilon(p) * gross)
    return p, 1 / _positive(convex, own, dense.symmetric_part(form(model.crossed, p * z, p * z)))


def _preconditioner(model: Model, graded: Array) -> Operator:
    plain = 1 / _plain_diagonal(model)
    if len(plain) <= _FEW_UNKNOWNS:
        return lambda r: r * plain
    basis, scaling = lax.cond(
        graded.any(), _separated_diagonal, lambda *_: (plain, plain), model, graded
    )

    def separated(r: Array) -> Array:
        x = dense.skew_part(dense.congruence(dense.transpose(basis), r)) * scaling
        return dense.select(graded, dense.skew_part(dense.congruence(basis, stored(x))), r * plain)

    return lambda r: lax.cond(graded.any(), separated, lambda r: r * plain, r)
