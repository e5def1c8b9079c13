"""The frame in which p is N(0, I) by the symmetric root Σ^-½, which turns the data least."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxgm._distances import pair
from jaxgm._linalg import dense, triangular
from jaxgm._linalg.decompose import svd
from jaxgm._linalg.spectral import singular_map
from jaxgm._runtime import host
from jaxgm._runtime.batching import batched
from jaxgm._types import (
    DIAGONAL,
    GAUSSIAN,
    TANGENT,
    DiagonalGaussian,
    Gaussian,
    Tangent,
    alike,
    are_diagonal,
    check,
)
from .metric import turned, unwhiten_velocity, whiten_velocity


def _polar(chol: Array) -> Array:
    """The orthogonal Q with L = Σ^½ Q. So Σ^-½ = Q L⁻¹."""
    unit = dense.lower(chol) / lax.stop_gradient(abs(chol).max((0, 1), keepdims=True))
    return singular_map(jnp.ones_like, unit, svd(unit))


def _triangle(k: int, dtype: np.dtype) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The upper triangle, and the Fisher length of a unit in each of its entries."""
    rows, columns = np.triu_indices(k)
    return (rows, columns), np.where(rows == columns, 0.5**0.5, 1).astype(dtype)[:, None]


def _packed(rotation: Array, p: Gaussian, v: Tangent) -> Array:
    v = turned(rotation, whiten_velocity(p, v))
    upper, lengths = _triangle(len(v.mean), v.mean.dtype)
    return jnp.concatenate([v.mean, v.cov[upper] * lengths])


def _unpacked(rotation: Array, p: Gaussian, c: Array) -> Tangent:
    k = len(p.mean)
    (upper, lengths), places = _triangle(k, c.dtype), np.zeros((k, k), int)
    places[upper] = places[upper[::-1]] = np.arange(len(lengths))
    v = Tangent._unchecked(c[:k], (c[k:] / lengths)[places])
    return unwhiten_velocity(p, turned(dense.transpose(rotation), v))


def _whitened(rotation: Array, p: Gaussian, q: Gaussian) -> Gaussian:
    mean, chol = pair.whiten(p, q)
    factor = triangular.gram_factor(dense.matmul(rotation, chol))
    return Gaussian._unchecked(dense.matvec(rotation, mean), factor)


# Each p is decomposed once, however many items it meets.
_rotation = batched(_polar, (2,))
_pack, _unpack = batched(_packed, (2, GAUSSIAN, TANGENT)), batched(_unpacked, (2, GAUSSIAN, 1))
_whiten = batched(_whitened, (2, *pair.PAIR))
_standardise = batched(
    lambda *ends: DiagonalGaussian._unchecked(*pair.whiten(*ends)), (DIAGONAL,) * 2
)


@host.direct()
def coordinates(p: Gaussian, v: Tangent) -> Array:
    """`v` as [..., k(k + 3) / 2] numbers, whose dot product is the Fisher inner product at `p`.

    They are Σ^-½ dμ, and then the upper triangle of Σ^-½ dΣ Σ^-½ by rows, with its diagonal divided
    by √2. So `coordinates(p, log(p, q))` are features of q, whose length is its distance from p.

    >>> gm.coordinates(gm.Gaussian([0], [[4]]), gm.Tangent([1], [[0]])).tolist()
    [0.5, 0.0]
    """
    p, v = check.together((Gaussian, Tangent), p=p, v=v)
    return _pack(_rotation(p.chol), p, v)


def from_coordinates(p: Gaussian, c: ArrayLike) -> Tangent:
    """The velocity at `p` that has these `coordinates`."""
    check.instance("p", p, Gaussian)
    numbers = check.as_points(c, p.dtype, [p.dim * (p.dim + 3) // 2], p.batch_shape, "c")
    if not check.is_traced(numbers):
        check.refuse(~np.isfinite(np.asarray(numbers)).all(-1), "c", check.NOT_FINITE)
    p, numbers = check.in_one_dtype((p.to_dense(), numbers))
    return _unpack(_rotation(p.chol), p, numbers)


@host.direct()
def whiten(p: Gaussian, q: Gaussian) -> Gaussian:
    """`q` after the map x ↦ Σp^-½ (x - μp), which takes `p` to N(0, I).

    It changes no affine invariant distance. With `p` the barycentre of a recording, it recentres
    that recording, so that several can be pooled.
    """
    p, q = alike(*check.matched((Gaussian, Gaussian), p=p, q=q))
    return _standardise(p, q) if are_diagonal(p, q) else _whiten(_rotation(p.chol), p, q)
