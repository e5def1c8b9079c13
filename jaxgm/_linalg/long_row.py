"""The SVD of a matrix whose first row may be far longer than the rest, on lanes. No derivatives.

The small singular values keep the accuracy that they would have without that row. They should be at
least 1, as those of a lift's K are.
"""

import jax.numpy as jnp
from jax import Array

from . import decompose, dense, loops
from .decompose import SVD
from .dense import matmul, squared_norm, transpose
from .methods import UNROLLED
from .scalars import epsilon, error_limit

# A row this many times as long as the rest is deflated. Each power step then gains four digits.
_DOMINANT, _POWER_STEPS = 100, 4


def _share(a: Array) -> Array:
    """The size of the other rows over that of the first, or 1 unless that one dominates."""
    rows = squared_norm(a[0]), squared_norm(a[1:] if len(a) > 1 else a)
    share = jnp.sqrt(rows[1] / rows[0])
    return jnp.where(share < 1 / _DOMINANT, share, 1)


def _deflated(a: Array, tolerance: Array | float) -> SVD:
    """LAPACK errs by a rounding of the largest value. So that is shrunk first, and put back."""
    share, first = _share(a), dense.identity(a)[0]
    dominant = share < 1

    def power_step(_: int, u: Array) -> Array:
        v = dense.matvec(transpose(a), u)
        u = dense.matvec(a, v / jnp.sqrt(squared_norm(v))[None])
        return u / jnp.sqrt(squared_norm(u))[None]

    steps = jnp.where(dominant.any(), _POWER_STEPS, 0)
    left = loops.fori_loop(0, steps, power_step, jnp.broadcast_to(first, a.shape[1:]))
    mirror = dense.select(dominant, dense.reflection(left), dense.identity(a))
    shrink = jnp.where(first > 0, jnp.minimum(2 * share, 1)[None], 1)  # It is still the largest.
    u, s, v = decompose.svd(shrink[:, None] * matmul(mirror, a), None, tolerance)
    u = jnp.where(dominant[None, None] & (first[:, None] != first[None]), 0, u)
    return SVD(matmul(mirror, u), s / shrink, v)


def _lapack_error(a: Array, s: Array) -> tuple[Array, Array]:
    """For `_deflated`, and whether it is so large that rotations must mend the result."""
    error = epsilon(a) * s.max(0) * _share(a)
    return error, error > error_limit(a) / 10


def svd(
    a: Array,
    guess: Array | None = None,
    active: Array | None = None,
    tolerance: Array | float = 0.0,
) -> SVD:
    """`guess` is the u of a nearby matrix, which saves sweeps. For the rest, see `jacobi`."""
    # What the short rows keep of the long one counts for more, the longer that is.
    tolerance = tolerance * jnp.sqrt(_share(a))

    def rotated(guess: Array | None, active: Array | None) -> SVD:
        turned = a if guess is None else matmul(transpose(guess), a)
        return decompose.jacobi(turned, guess, active, tolerance)

    if len(a) <= UNROLLED:
        return rotated(guess, active)
    found = _deflated(a, tolerance)
    rough = _lapack_error(a, found.s)[1] & (True if active is None else active)
    return loops.cond(
        rough.any(), lambda: dense.select(rough, rotated(found.u, rough), found), lambda: found
    )


def rough_values(a: Array) -> Array:
    """The singular values, to about six digits."""
    tolerance = 1e-3 * jnp.sqrt(_share(a))
    if len(a) > UNROLLED:
        return _deflated(a, tolerance).s
    # With one idle row it has the kernels of the solver's frame, which then compile only once.
    return decompose.jacobi(a, a[:1], None, tolerance).s


def value_error(a: Array, factors: SVD) -> Array:
    """An estimate for each value from `svd`. A long row is turned only through small angles."""
    shrink = jnp.where(dense.identity(a)[0] > 0, _share(a)[None], 1)
    error = decompose.jacobi_error(shrink[:, None] * a, factors.v)
    if len(a) > UNROLLED:
        by_lapack, rough = _lapack_error(a, factors.s)
        error = dense.select(rough, error, by_lapack[None])
    return jnp.maximum(error, epsilon(a) * factors.s)
