"""The frame that the search works in, so that its result has no units, origin or orientation.

Here a Gaussian is the matrix [[1, 0], [μ, L]], which takes (1, z) to (1, μ + L z).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import triangular
from jaxgm._types import Gaussian, Mixture


def as_matrix(mean: Array, chol: Array) -> Array:
    rows = jnp.concatenate([mean[..., None], chol], -1)
    return jnp.concatenate([jnp.zeros_like(rows[..., :1, :]).at[..., 0].set(1), rows], -2)


def solve_lower(factor: Array, rhs: Array) -> Array:
    return jax.lax.linalg.triangular_solve(factor, rhs, left_side=True, lower=True)


def _triangular(rows: Array) -> Array:
    """The Cholesky factors of rows rowsᵀ, for [m, k, n]. One lane each keeps them in LAPACK."""
    return jax.vmap(triangular.gram_factor)(rows[..., None])[..., 0]


class Frame(NamedTuple):
    """x = centre + factor rotation y."""

    centre: Array
    factor: Array
    rotation: Array

    def enter(self, p: Gaussian) -> Array:
        """The matrices [m, k + 1, k + 1] of Gaussians [m]."""
        rows = jnp.concatenate([(p.mean - self.centre[None])[..., None], jnp.tril(p.chol)], -1)
        rows = self.rotation.T[None] @ jax.vmap(solve_lower, (None, 0))(self.factor, rows)
        return as_matrix(rows[..., 0], _triangular(rows[..., 1:]))

    def leave(self, matrices: Array) -> Gaussian:
        rows = self.factor[None] @ (self.rotation[None] @ matrices[:, 1:])
        return Gaussian._unchecked(self.centre[None] + rows[..., 0], _triangular(rows[..., 1:]))


def common_frame(a: Mixture, b: Mixture) -> Frame:
    """The mean covariance is I, and the axes along which the components differ most come first.

    The rule is most accurate along its first axes.
    """
    both = jax.tree.map(lambda *x: jnp.concatenate(x), a, b)
    w, p, k = both.weights / 2, both.components, a.dims[0]
    rows = jnp.concatenate(jnp.sqrt(w)[:, None, None] * jnp.tril(p.chol), -1)
    identity = jnp.eye(k, dtype=a.dtype)
    frame = Frame(w @ p.mean, _triangular(rows[None])[0], identity)
    whitened = frame.enter(p)
    mean, chol = whitened[:, 1:, 0], whitened[:, 1:, 1:]
    excess = chol @ chol.mT - identity[None]
    spread = jnp.tensordot(w, mean[:, :, None] * mean[:, None] + excess @ excess, 1)
    axes = jnp.linalg.eigh(spread)[1][:, ::-1]
    skew = w @ (mean @ axes) ** 3
    return frame._replace(rotation=axes * jnp.where(skew < 0, -1, 1).astype(a.dtype)[None])
