"""The velocity of a moving Gaussian."""

import operator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxgm._runtime import host
from . import check
from .batch import VectorAndMatrix


@check.in_pieces
def _symmetrised(mean: Array, cov: Array) -> check.Built:
    asymmetric = check.not_symmetric(cov, abs(cov).max((-2, -1), keepdims=True))
    faults = [check.not_finite("mean", mean, 1), check.not_finite("cov", cov, 2), asymmetric]
    return check.built(mean, cov / 2 + cov.mT / 2, faults)


def _scaled(v: "Tangent", factor: Any) -> "Tangent":
    with jax.numpy_rank_promotion("allow"):
        return Tangent._unchecked(v.mean * factor[..., None], v.cov * factor[..., None, None])


def _added(u: "Tangent", v: "Tangent") -> "Tangent":
    with jax.numpy_rank_promotion("allow"):
        return jax.tree.map(operator.add, u, v)


class Tangent(VectorAndMatrix, fields=("mean", "cov")):
    """A velocity (dμ/dt, dΣ/dt): `mean` [..., k] and the symmetric `cov` [..., k, k].

    Tangents are immutable pytrees. They add, subtract and scale, and are indexed like Gaussians.

    >>> v = gm.Tangent([1.0, 0.0], [[0.0, 1.0], [1.0, 0.0]])
    >>> (2 * v - v).mean.tolist()
    [1.0, 0.0]
    """

    cov: Array
    __array_ufunc__ = None  # An array times a Tangent goes to __rmul__.

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        self._set(*check.checked(_symmetrised, *check.mean_and_matrix(mean, cov, "cov")))

    def __mul__(self, factor: ArrayLike) -> "Tangent":
        """Scale by a number, or by an array that broadcasts against the batch."""
        factor = check.cast(check.as_array("factor", factor), self.dtype)
        return host.in_numpy(_scaled, check.in_one_dtype(self), factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> "Tangent":
        divisor = check.cast(check.as_array("divisor", divisor), self.dtype)
        with np.errstate(divide="ignore", over="ignore"):
            return self * host.in_numpy(lambda x: 1 / x, divisor)

    def __neg__(self) -> "Tangent":
        return self * -1

    def __add__(self, other: "Tangent") -> "Tangent":
        if not isinstance(other, Tangent):
            return NotImplemented
        if other.dim != self.dim:
            raise ValueError(f"Tangents of dimensions {self.dim} and {other.dim} cannot be added.")
        return host.in_numpy(_added, *check.in_one_dtype((self, other)))

    def __sub__(self, other: "Tangent") -> "Tangent":
        return self + -other


TANGENT = Tangent._unchecked(1, 2)  # The ranks of its leaves, for `batched`.
