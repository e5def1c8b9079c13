"""The Gaussian with the mean and covariance of a weighted group of others."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgm._distances.pair import PAIR_RANKS, Pair
from jaxgm._gaussian import Gaussian
from jaxgm._linalg import dense
from jaxgm._linalg.batching import batched
from jaxgm._linalg.scalars import epsilon

# Each round resolves variances that are smaller by the root of the precision, or more.
_ROUNDS = 5


def _moments(*lanes: Array) -> tuple[Array, Array]:
    """The first and second moments of q, in the frame where p is N(0, I)."""
    mean, chol = Pair(*lanes).whitened()
    return mean, dense.matmul(chol, dense.transpose(chol)) + dense.outer(mean, mean)


def _from_moments(mean: Array, chol: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """The Gaussian with these moments in the frame where N(mean, chol cholᵀ) is N(0, I)."""
    factor = dense.cholesky(dense.symmetric_part(second) - dense.outer(first, first))
    return mean + dense.matvec(chol, first), dense.matmul(chol, factor)


_whitened_moments, _coloured = batched(_moments, PAIR_RANKS), batched(_from_moments, PAIR_RANKS)


def group_means(x: Array, shares: Array, labels: Array, count: int) -> Array:
    weighted = lax.expand_dims(shares, range(1, x.ndim)) * x
    return (
        weighted.sum(0, keepdims=True)
        if count == 1
        else jax.ops.segment_sum(weighted, labels, count)
    )


def refined(
    frames: tuple[Array, Array], items: Gaussian, shares: Array, labels: Array, slack: float = 0.0
) -> tuple[Array, Array]:
    """Each group's mean and factor, from `frames` near them, where moments are well conditioned."""
    moments = _whitened_moments(*(x[labels] for x in frames), items.mean, items.chol)
    first, second = (group_means(x, shares, labels, len(frames[0])) for x in moments)
    return _coloured(
        *frames, first, second * (1 + slack * jnp.eye(items.dim, dtype=shares.dtype)[None])
    )


def matched(items: Gaussian, shares: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """Each group's mean and factor. A sum of covariances would lose a narrow direction."""
    fixed = lax.stop_gradient((items, shares, labels))
    mean = group_means(fixed[0].mean, *fixed[1:], count)
    reach = group_means(
        abs(fixed[0].mean - mean[labels]) + abs(fixed[0].chol).sum(-1), *fixed[1:], count
    )
    frames = mean, reach[..., None] * jnp.eye(items.dim, dtype=mean.dtype)[None]
    slack = epsilon(mean) ** 0.5
    frames = lax.fori_loop(0, _ROUNDS, lambda _, frames: refined(frames, *fixed, slack), frames)
    return refined(frames, items, shares, labels)
