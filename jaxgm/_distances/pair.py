"""From a pair of Gaussians to the arguments of a kernel."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgm import _validation as check
from jaxgm._gaussian import Gaussian
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched_scalar
from jaxgm._linalg.fusion import stored
from jaxgm._linalg.scalars import pinned
from jaxgm._tangent import Tangent
from jaxgm._tree import VectorAndMatrix

PAIR_RANKS = (1, 2, 1, 2)


def leaves(**named: VectorAndMatrix) -> list[Array]:
    """The arrays of Gaussians `p` and `q` and of tangents (any other name), in one dtype."""
    for name, value in named.items():
        kind = Gaussian if name in ("p", "q") else Tangent
        if not isinstance(value, kind):
            raise TypeError(f"`{name}` must be a gm.{kind.__name__}, not {type(value).__name__}.")
    if len({value.dim for value in named.values()}) > 1:
        listed = " and ".join(f"`{name}` has {value.dim}" for name, value in named.items())
        raise ValueError(f"Dimensions differ: {listed}.")
    check.broadcast_batches(**{name: value.batch_shape for name, value in named.items()})
    return check.in_one_dtype([leaf for value in named.values() for leaf in value._leaves])


class Pair(NamedTuple):
    """Two Gaussians, on lanes."""

    mean_p: Array
    chol_p: Array
    mean_q: Array
    chol_q: Array

    def swapped(self) -> "Pair":
        return Pair(self.mean_q, self.chol_q, self.mean_p, self.chol_p)

    def identity_if_same_covariance(self, a: Array) -> Array:
        """Clear the rounding from a matrix that is I for equal covariances, so that d(p, p) = 0."""
        change = stored(dense.add_up(dense.add_up(abs(self.chol_p - self.chol_q)))[None])
        return jnp.where(change[None] == 0, pinned(a, dense.identity(a)), a)

    def whitened_mean(self) -> Array:
        return dense.solve_lower(self.chol_p, self.mean_q - self.mean_p)

    def whitened(self) -> tuple[Array, Array]:
        """(μ, L) such that the affine map that takes p to N(0, I) takes q to N(μ, L Lᵀ)."""
        chol = dense.solve_lower(self.chol_p, dense.lower(self.chol_q))
        return self.whitened_mean(), self.identity_if_same_covariance(chol)


Formula = Callable[[Pair], Array]


def pair_function(
    formula: Formula, shortcut: Formula | None = None
) -> Callable[[Gaussian, Gaussian], Array]:
    """Turn a formula for a `Pair` into a batched, differentiable function of two Gaussians.

    `shortcut` gives the value sooner, or NaN to leave a pair to `formula`.
    """

    def on_lanes(f: Formula) -> Callable[..., Array]:
        return lambda *lanes: f(Pair(*lanes))

    run = batched_scalar(on_lanes(formula), PAIR_RANKS, shortcut and on_lanes(shortcut))
    return lambda p, q: run(*leaves(p=p, q=q))
