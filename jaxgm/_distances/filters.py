"""Two cheap lower bounds on the squared Fisher-Rao distance, for search. They have no derivatives.

Let λ be the eigenvalues behind `calvo_oller`, and t = λ + 1/λ - 2. Its square is ½ Σ t g(t), where
g(t) = arccosh²(1 + t/2) / t falls and is convex. So it is at least ½ S g(T), with S = Σ t, both for
T = S and, by Jensen's inequality, for T = Σ t² / S. S is twice `jeffreys`, so the first of these is
arccosh²(1 + J) / 2. The t are the squared singular values of A - A⁻ᵀ, with A = [[L, μ], [0, 1]], so
neither sum needs a decomposition, and neither cancels.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxgm._distances.pair import Pair, pair_function
from jaxgm._linalg import dense


def _blocks(pair: Pair) -> tuple[Array, Array, Array]:
    """A - A⁻ᵀ = [[B, c], [rᵀ, 0]]."""
    (column, chol), (row, inverse) = pair.whitened(), pair.swapped().whitened()
    return chol - dense.transpose(inverse), column, -row


def _sum(pair: Pair) -> Array:
    return sum(map(dense.squared_norm, _blocks(pair)), jnp.zeros((), pair.mean_p.dtype))


def _by_two_moments(pair: Pair) -> Array:
    b, c, r = _blocks(pair)
    total = _sum(pair)
    top = dense.matmul(b, dense.transpose(b)) + dense.outer(c, c)
    squares = dense.squared_norm(top) + 2 * dense.squared_norm(dense.matvec(b, r))
    typical = jnp.fmin((squares + dense.squared_norm(r) ** 2) / total, total)
    bound = 2 * jnp.arcsinh(jnp.sqrt(typical) / 2) ** 2 * (total / typical)
    return jnp.where(typical == 0, 0, bound)


twice_jeffreys = jax.jit(pair_function(_sum))
by_two_moments = jax.jit(pair_function(_by_two_moments))
