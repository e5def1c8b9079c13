"""The distribution of some of a Gaussian's variables, given the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.scalars import nan_unless
from jaxgm._runtime.batching import batched
from . import check
from .density import log_density

Axes = int | Sequence[int] | slice


def chosen_axes(axes: Axes, k: int) -> np.ndarray:
    """As distinct indices from 0 to k - 1."""
    chosen = np.atleast_1d(np.arange(k)[list(axes) if isinstance(axes, Sequence) else axes])
    if chosen.ndim != 1 or not 0 < len(chosen) == len(set(chosen)):
        raise ValueError(f"`axes` must name at least one variable and none twice, not {axes}.")
    return chosen


def as_values(values: Any, axes: Axes, k: int, dtype: np.dtype, batch: tuple[int, ...]) -> Any:
    """[..., len(axes)], for Gaussians of this dimension, dtype and batch shape."""
    count, given = len(chosen_axes(axes, k)), check.as_array("values", values)
    if count == k:
        raise ValueError(f"`axes` must leave at least one of the {k} variables free, not {axes}.")
    if (given.shape[-1:] or (1,)) != (count,):
        raise ValueError(f"`values` must have shape [..., {count}], not {given.shape}.")
    check.broadcast_batches(values=given.shape[:-1], self=batch)
    if not check.is_traced(given):
        check.refuse(~np.isfinite(np.atleast_1d(given)).all(-1), "values", check.NOT_FINITE)
    own = check.as_arrays(values=values, like=np.empty(0, dtype))[1]
    return check.cast(given if given.ndim else given[None], own)


def _given_the_first(values: Array, mean: Array, chol: Array) -> tuple[Array, Array, Array]:
    """On lanes. The first variables fix the first entries of z, in x = μ + L z."""
    n = len(values)
    offset = values - mean[:n]
    shift = dense.matvec(chol[n:, :n], triangular.solve_lower(chol[:n, :n], offset))
    rest = nan_unless(dense.every(abs(shift) < np.inf)[None, None], chol[n:, n:])
    return mean[n:] + shift, rest, log_density(offset, chol[:n, :n])


_over_batches = batched(_given_the_first, (1, 1, 2))


def conditional(p: Any, axes: Axes, values: Any) -> tuple[Array, Array, Array]:
    """For a Gaussian: the other variables' mean and factor, and the log density of the values."""
    given = as_values(values, axes, p.dim, p.dtype, p.batch_shape)
    first = chosen_axes(axes, p.dim).tolist()
    p = p.to_dense().marginal(first + [i for i in range(p.dim) if i not in first])
    return _over_batches(given, check.cast(p.mean, given.dtype), check.cast(p.chol, given.dtype))
