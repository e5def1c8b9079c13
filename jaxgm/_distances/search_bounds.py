"""Two cheap lower bounds on the squared Fisher-Rao distance, for search.

Let λ be the eigenvalues behind `calvo_oller`, and t = λ + 1/λ - 2. Its square is ½ Σ t g(t), where
g(t) = arccosh²(1 + t/2) / t falls and is convex. So it is at least ½ S g(T), with S = Σ t, both for
T = S and, by Jensen's inequality, for T = Σ t² / S. S is twice `jeffreys`, so the first of these is
arccosh²(1 + J) / 2. The t are the squared singular values of A - A⁻ᵀ, with A = [[L, μ], [0, 1]], so
neither sum needs a decomposition, and neither cancels.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._linalg import dense
from jaxgm._types import Gaussian, are_diagonal
from .diagonal import as_written, summed
from .formula import formula, unbatched
from .pair import whiten
from .traits import LowerBounds, declare


def _blocks(p: Gaussian, q: Gaussian) -> tuple[Array, Array, Array]:
    """A - A⁻ᵀ = [[B, c], [rᵀ, 0]]."""
    (column, chol), (row, inverse) = whiten(p, q), whiten(q, p)
    return chol - (inverse if are_diagonal(p, q) else dense.transpose(inverse)), column, -row


@declare(symmetric=True)
@formula(diagonal=summed)
def _first_moment(p: Gaussian, q: Gaussian) -> Array:
    """S."""
    b, c, r = map(dense.squared_norm, _blocks(p, q))
    return b + c + r


@declare(symmetric=True)
@formula(diagonal=as_written)
def _by_two_moments(p: Gaussian, q: Gaussian) -> Array:
    (b, c, r), total = _blocks(p, q), unbatched(_first_moment)(p, q)
    if are_diagonal(p, q):
        squares = dense.dot(b * b, b * b + 2 * (c * c + r * r)) + dense.squared_norm(c) ** 2
    else:
        top = dense.matmul(b, dense.transpose(b)) + dense.outer(c, c)
        squares = dense.squared_norm(top) + 2 * dense.squared_norm(dense.matvec(b, r))
    typical = jnp.fmin((squares + dense.squared_norm(r) ** 2) / total, total)
    bound = 2 * jnp.arcsinh(jnp.sqrt(typical) / 2) ** 2 * (total / typical)
    return jnp.where(typical == 0, 0, bound)


SEARCH_BOUNDS = LowerBounds(
    _first_moment, lambda d2: 4 * np.sinh(np.sqrt(d2 / 2)) ** 2, _by_two_moments
)
