"""Moment matching: the Gaussian with the mean and covariance of a weighted group of others.

The covariance is Σ wᵢ (Σᵢ + δᵢ δᵢᵀ), with δᵢ the offset from the new mean. Forming that sum would
lose a narrow direction. So two Gaussians are merged through their factors, and groups of any size
in a frame where the sum is near I.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime import host
from jaxgm._runtime.batching import batched
from jaxgm._runtime.chunks import rows_of
from jaxgm._runtime.compiling import is_traced
from jaxgm._runtime.devices import to_host
from jaxgm._types import GAUSSIAN, Gaussian
from .pair import PAIR, unwhiten, whiten

# Each round resolves variances that are smaller by the root of the precision, or more.
_ROUNDS = 5


def merge_two(w: Array, v: Array, p: Gaussian, q: Gaussian) -> Gaussian:
    """With the weights w and v, on lanes."""
    s, t = (jnp.where(w + v > 0, x / (w + v), 0.5) for x in (w, v))
    offset = q.mean - p.mean
    parts = (s, p.chol), (t, q.chol), (s * t, offset[:, None])
    chol = triangular.gram_factor(
        jnp.concatenate([jnp.sqrt(x)[None, None] * c for x, c in parts], 1)
    )
    mean = dense.select(s >= t, p.mean + t[None] * offset, q.mean - s[None] * offset)
    return Gaussian._unchecked(mean, chol)


class Groups(NamedTuple):
    """Items [n] with a share each in one of `number` groups. A group's shares sum to 1, or to 0.

    On the host, all the arrays are NumPy's.
    """

    items: Gaussian
    shares: Any
    labels: Any
    number: int

    def average(self, values: Any) -> Any:
        """Each group's weighted mean, of arrays with a row for each item."""

        def average(x: Any) -> Any:
            if self.number == 1 and isinstance(self.shares, np.ndarray):
                return np.einsum("i,i...", self.shares, x, dtype=float)[None].astype(x.dtype)
            shares = self.shares[:, *(None,) * (x.ndim - 1)]
            if not isinstance(shares, np.ndarray):
                if self.number == 1:
                    return (shares * x).sum(0, keepdims=True)
                return jax.ops.segment_sum(shares * x, self.labels, self.number)
            size = x[0].size
            places = self.labels[:, None] * size + np.arange(size)
            sums = np.bincount(places.ravel(), (shares * x).ravel(), self.number * size)
            return sums.reshape(self.number, *x.shape[1:]).astype(x.dtype)

        return jax.tree.map(average, self.like(values))

    def like(self, values: Any) -> Any:
        """In NumPy if the groups are, as they are on the host."""
        return to_host(values) if isinstance(self.shares, np.ndarray) else values

    def each(self, centres: Any) -> Any:
        """For each item, its group's row. A single one is left to broadcast."""
        return centres if self.number == 1 else rows_of(self.like(centres), self.labels)


def _moments(frame: Gaussian, item: Gaussian) -> tuple[Array, Array]:
    mean, chol = whiten(frame, item)
    return mean, dense.matmul(chol, dense.transpose(chol)) + dense.outer(mean, mean)


def _from_moments(frame: Gaussian, first: Array, second: Array) -> Gaussian:
    cov = dense.symmetric_part(second) - dense.outer(first, first)
    return unwhiten(frame, first, triangular.cholesky(cov))


_whitened_moments, _matching = batched(_moments, PAIR), batched(_from_moments, (GAUSSIAN, 1, 2))


def merge_near(frames: Gaussian, groups: Groups, slack: float = 0.0) -> Gaussian:
    """From a Gaussian near each result. `slack` widens it, so that rounding leaves it definite."""
    first, second = groups.average(_whitened_moments(groups.each(frames), groups.items))
    widening = 1 + slack * np.eye(frames.dim, dtype=second.dtype)[None]
    return _matching(frames, first, second * widening)


def merge_groups(groups: Groups) -> Gaussian:
    """From a box around each group, narrowed until it fits. A last round has the derivatives."""
    arrays = lax.stop_gradient(groups[:3]) if is_traced(groups) else groups[:3]
    fixed = Groups(*arrays, groups.number)
    items, mean = fixed.items, fixed.average(fixed.items.mean)
    reach = fixed.average(abs(items.mean - fixed.each(mean)) + abs(items.chol).sum(-1))
    box = Gaussian._unchecked(mean, reach[..., None] * np.eye(items.dim, dtype=mean.dtype)[None])

    def narrow(state: tuple[Gaussian, Any, int]) -> tuple[Gaussian, Any, int]:
        new = merge_near(state[0], fixed, epsilon(mean) ** 0.5)
        before, after = (x.chol.diagonal(0, 1, 2) for x in (state[0], new))
        return new, (after < before / 2).any(), state[2] + 1

    near, *_ = host.while_loop(lambda s: s[1] & (s[2] < _ROUNDS), narrow, (box, True, 0))
    return merge_near(near, groups)
