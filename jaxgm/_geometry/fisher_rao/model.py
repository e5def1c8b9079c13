"""The lifted length to second order in the twist, and the Newton step that minimises it.

A step changes K = U diag(κ) Vᵀ by U W Uᵀ L⁻ᵀ, for a skew-symmetric W. The Hessian in W is applied,
never formed, so an iteration of conjugate gradients costs O(k³).
"""

from typing import NamedTuple

from jax import Array

from jaxgm._distances.lift import length_curvature
from jaxgm._linalg import dense
from jaxgm._linalg.conjugate_gradient import Iterate, conjugate_gradient
from jaxgm._linalg.decompose import SVD
from jaxgm._linalg.derivatives import Operator
from jaxgm._linalg.spectral import SingularHessian, singular_hessian
from .preconditioner import Axes, preconditioner, separating_axes


class Model(NamedTuple):
    hessian: SingularHessian  # In E, the change in UᵀKV.
    frame: Array  # C = Uᵀ L⁻ᵀ V, so that E = W C.
    kappa: Array
    gradient: Array  # In W.
    axes: Axes  # For the preconditioner.

    def hessian_times(self, w: Array) -> Array:
        in_e = self.hessian.times(dense.matmul(w, self.frame))
        return dense.skew_part(dense.matmul(in_e, dense.transpose(self.frame)))

    def minimise(self, rhs: Array, target: Operator, radius: Array) -> Iterate:
        """The W within `radius` that is nearest to `hessian_times(W) = rhs`."""
        # Exact arithmetic would need one iteration an unknown; rounding costs far pairs more.
        max_steps = 4 * (len(rhs) * (len(rhs) - 1) // 2)
        precondition = preconditioner(self.hessian, self.frame, self.kappa, self.axes)
        return conjugate_gradient(self.hessian_times, precondition, rhs, target, radius, max_steps)


def quadratic_model(
    factors: SVD, slope: Array, inverse_times_v: Array, axes: Axes, wanted: Array
) -> Model:
    """`slope` is `length_slope(κ)`, `inverse_times_v` is L⁻ᵀV, and `axes` are a nearby model's."""
    u, kappa, _ = factors
    frame = dense.matmul(dense.transpose(u), inverse_times_v)
    hessian = singular_hessian(kappa, slope, length_curvature(kappa, slope))
    gradient = dense.skew_part(slope[:, None] * dense.transpose(frame))
    return Model(hessian, frame, kappa, gradient, separating_axes(frame, kappa, axes, wanted))
