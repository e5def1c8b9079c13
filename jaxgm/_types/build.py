"""From a user's arrays to a Gaussian's checked leaves: a mean, and a factor of the covariance."""

from functools import partial
from operator import length_hint
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.numpy.linalg import diagonal

from jaxgm._linalg import dense, triangular
from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime import host
from jaxgm._runtime.batching import batched
from jaxgm._runtime.devices import to_host, whole
from jaxgm._runtime.sizes import ceiling_power
from . import check, rounding, samples, singular
from .check import Built, Fault

# A Cholesky pivot of fewer rounding errors than this means that a variable is a combination of the
# others. A covariance that was summed from samples carries more rounding than one that was given.
_MATRIX_PIVOT, _SAMPLE_PIVOT = 4, 32
OR_SINGULAR = " If it is meant to be singular, pass `allow_singular=True`."

# The symmetric part is taken as a difference, since the sum of two variances can overflow.
_cholesky = batched(lambda cov: triangular.cholesky(cov - dense.skew_part(cov)), (2,))
_any_factor = batched(lambda cov: singular.factor(cov - dense.skew_part(cov)), (2,))


def _factor(cov: Any, min_pivot: int, allow_singular: bool) -> tuple[Any, Any]:
    """A factor, and whether `cov` has none, in NumPy or JAX."""
    xp = cov.__array_namespace__()
    if allow_singular:
        factor = xp.asarray(_any_factor(cov))
        return factor, xp.isnan(factor).any((-2, -1))
    chol = xp.asarray(_cholesky(cov))
    pivots, variances = xp.linalg.diagonal(chol) ** 2, xp.linalg.diagonal(cov)
    return chol, ~(pivots > min_pivot * epsilon(cov) * variances).all(-1)


def _from_cov(allow_singular: bool, mean: Array, cov: Array) -> Built:
    factor, failed = _factor(cov, _MATRIX_PIVOT, allow_singular)
    spread = jnp.sqrt(jnp.abs(diagonal(cov)))[..., None]
    problem = (
        f"is not positive definite to {cov.dtype} precision. Drop a redundant variable, add a "
        "small multiple of the identity, or use Gaussian.from_samples with `shrinkage`."
    ) + OR_SINGULAR
    if allow_singular:
        problem = "has a negative eigenvalue, beyond rounding, so it is not a covariance."
    faults = [check.not_finite("mean", mean, 1), check.not_finite("cov", cov, 2)]
    faults += [check.not_symmetric(cov, spread * spread.mT), Fault(failed, "cov", problem)]
    return check.built(mean, factor, faults)


def _from_chol(allow_singular: bool, mean: Array, chol: Array) -> Built:
    upper = "is not lower triangular. Transpose an upper factor, such as SciPy's."
    faults = [
        check.not_finite("mean", mean, 1),
        check.not_finite("chol", chol, 2),
        Fault((jnp.triu(chol, 1) != 0).any((-2, -1)), "chol", upper),
    ]
    if allow_singular:
        return check.built(mean, jnp.tril(chol), faults)
    zero = "has a zero on its diagonal, so the covariance is not positive definite." + OR_SINGULAR
    faults.append(Fault((diagonal(chol) == 0).any(-1), "chol", zero))
    return check.built(mean, jnp.tril(chol) * jnp.sign(diagonal(chol))[..., None, :], faults)


_BUILDS = {
    (name, allow_singular): check.in_pieces(partial(build, allow_singular))
    for name, build in (("cov", _from_cov), ("chol", _from_chol))
    for allow_singular in (False, True)
}


def from_matrix(name: str, mean: Any, matrix: Any, allow_singular: bool) -> tuple[Array, Array]:
    """`name` is "cov" or "chol"."""
    arrays, dtype = check.mean_and_matrix(mean, matrix, name)
    rounding.check_matrix(*arrays, name == "chol", allow_singular)
    return check.checked(_BUILDS[name, bool(allow_singular)], arrays, dtype)


def _from_variances(mean: Any, variances: Any) -> Built:
    """In NumPy or JAX. The factor is one row."""
    problem = "must be above 0. For a zero, use a full covariance with `allow_singular=True`."
    faults = [check.not_finite("mean", mean, 1), check.not_finite("variances", variances, 1)]
    faults.append(Fault(~(variances > 0).all(-1), "variances", problem))
    (mean, row), _ = check.built(mean, variances[..., None, :] ** 0.5, faults)
    return (mean, row[..., 0, :]), faults


def from_variances(mean: Any, variances: Any) -> tuple[Array, Array]:
    """The mean and the standard deviations."""
    arrays, dtype = check.mean_and_matrix(mean, variances, "variances", rank=1)
    rounding.check_variances(*arrays)
    return check.checked(partial(_light, _from_variances, (1, 1), ()), arrays, dtype)


def _bad_samples(x: Any, weights: Any) -> tuple[Any, Any]:
    """Whether some are not finite, and how many have weight."""
    return check.not_finite("x", x, 2).faulty, (weights > 0).sum(-1)


def _valid(weights: Any) -> Any:
    xp = weights.__array_namespace__()
    return weights * xp.where(check.bad_weights(weights)[..., None], np.nan, 1).astype(
        weights.dtype
    )


def _by_deviations(x: Any, weights: Any) -> Built:
    """For n ≤ k, the samples are a factor. Columns of zeros bring n to one of a few sizes."""
    xp, (n, k) = x.__array_namespace__(), x.shape[-2:]
    mean, deviations, shares = samples.centred(x, _valid(weights))
    # The root of a zero share would have no derivative.
    factor = (xp.sqrt(xp.where(shares == 0, 1, shares)) * (shares != 0))[..., None] * deviations
    factor = singular.widened(factor.mT, min(k, ceiling_power(2, n)), -1)
    return check.built(mean, factor, [check.not_finite("x", x, 2)])


def _by_moments(
    automatic: bool,
    target: str | None,
    allow_singular: bool,
    x: Any,
    weights: Any,
    share: Any,
    variances: Any,
) -> Built:
    """In NumPy or JAX. Without the name of a `target`, it is `variances`."""
    mean, plain, n = samples.of_each(samples.moments, x, jax.tree.map(_valid, weights))
    not_finite, count = samples.of_each(_bad_samples, x, weights)
    xp, k = mean.__array_namespace__(), mean.shape[-1]
    cov, used = samples.shrunk(plain, n, None if automatic else share, target or variances)
    factor, failed = _factor(cov, _SAMPLE_PIVOT, allow_singular)
    positive = ((variances > 0) & (variances < np.inf)).all(-1)
    overflow = f"has a variance that overflows {mean.dtype}. Measure it in larger units."
    faults = [
        Fault(not_finite, "x", check.NOT_FINITE),
        Fault(~((share >= 0) & (share <= 1)), "shrinkage", 'must be in [0, 1], or "auto".'),
        Fault(~positive, "shrink_to", "must hold variances that are finite and above 0."),
        Fault(~xp.isfinite(cov).all((-2, -1)), "x", overflow),
    ]
    still = "has no spread: its samples are all the same point."
    constant = (
        "has a constant column, which has no scale of its own. Drop it, or pass `shrinkage` with "
        '`shrink_to`: an array of variances, or "sphere".'
    )
    dependent = (
        f"gives a singular covariance: it needs more than {k} samples, and no column that is a "
        'combination of others. Pass `shrinkage`, such as 0.01 or "auto".'
    )
    if not allow_singular:
        faults += [
            Fault((cov == 0).all((-2, -1)), "x", still),
            Fault((xp.linalg.diagonal(cov) == 0).any(-1), "x", constant + OR_SINGULAR),
            Fault(failed | (count <= k) & (used == 0), "x", dependent + OR_SINGULAR),
        ]
    return check.built(mean, factor, faults)


def _run(build: Any, options: tuple, *arrays: Any) -> Built:
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        return build(*options, *arrays)


@jax.jit(static_argnums=(0, 1, 2))
def _compiled(build: Any, ranks: tuple[int, ...], options: tuple, *arrays: Any) -> Built:
    gathered = jax.tree.map(whole, arrays, jax.tree.broadcast(ranks, arrays))
    return _run(build, options, *gathered)


def _light(build: Any, ranks: tuple[int, ...], options: tuple, *arrays: Any) -> Built:
    """On the host it is NumPy's work, so that no size is compiled for."""
    if not host.suits(arrays):
        return _compiled(build, ranks, options, *arrays)
    with np.errstate(all="ignore"):
        result, faults = _run(build, options, *to_host(arrays))
    return host.beside(arrays, result), faults


def as_samples(x: Any, weights: Any) -> tuple[Any, Any, np.dtype]:
    """Samples [..., n, k], weights [..., n] and a dtype. If n varies, the first two are lists."""
    if isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1:  # NumPy's ragged list.
        x = list(x)
    if not isinstance(x, list | tuple) or len(set(map(length_hint, x))) < 2:
        (points,), dtype = check.as_arrays(x=x)
        if points.ndim < 2 or 0 in points.shape[-2:]:
            raise ValueError(f"`x` must have shape [..., n, k] with n, k ≥ 1, not {points.shape}.")
        return points, check.as_weights(weights, points.shape[-2], dtype), dtype
    sets, dtype = check.as_arrays(**{f"x[{i}]": item for i, item in enumerate(x)})
    for i, points in enumerate(sets):
        if points.ndim != 2 or not points.size or points.shape[1] != sets[0].shape[-1]:
            raise ValueError(
                f"`x[{i}]` must have shape [n, k] with n ≥ 1, and one k for the whole list, not "
                f"{points.shape}."
            )
    listed = [None] * len(sets) if weights is None else list(weights)
    if len(listed) != len(sets) or any(w is not None and np.ndim(w) != 1 for w in listed):
        raise ValueError(f"`weights` must be a list of {len(sets)} vectors, to match `x`.")
    masses = [check.as_weights(w, len(p), dtype) for w, p in zip(listed, sets, strict=True)]
    return sets, masses, dtype


def from_samples(
    x: Any, weights: Any, shrinkage: Any, shrink_to: Any, allow_singular: bool
) -> tuple[Array, Array]:
    """The arguments are those of `Gaussian.from_samples`."""
    automatic = isinstance(shrinkage, str)
    if automatic and shrinkage != "auto":
        raise ValueError(f'`shrinkage` must be in [0, 1] or "auto", not {shrinkage!r}.')
    target = shrink_to if isinstance(shrink_to, str) else None
    if target is not None:
        check.one_of("shrink_to", target, samples.TARGETS, "variances")
    points, mass, dtype = as_samples(x, weights)
    listed = isinstance(points, list)
    *batch, n, k = (len(points), *points[0].shape) if listed else points.shape
    share = check.as_array("shrinkage", 0.0 if automatic else shrinkage)
    variances = check.as_array("shrink_to", np.ones(k) if target else shrink_to)
    if variances.shape[-1:] != (k,):
        raise ValueError(f"`shrink_to` must have shape [..., {k}], not {variances.shape}.")
    check.broadcast_batches(
        x=tuple(batch),
        weights=() if listed else mass.shape[:-1],
        shrinkage=share.shape,
        shrink_to=variances.shape[:-1],
    )
    if any(leaf.dtype.itemsize == 8 for leaf in jax.tree.leaves(points)):
        if allow_singular:
            rounding.check_columns(points, mass)
        else:
            rounding.check_samples(points, mass, None if automatic else share, target or variances)
    unshrunk = isinstance(shrinkage, int | float) and shrinkage == 0
    if allow_singular and unshrunk and n <= k and not listed:
        return check.checked(partial(_light, _by_deviations, (2, 1), ()), (points, mass), dtype)
    build = partial(_light, _by_moments, (2, 1, 0, 1), (automatic, target, bool(allow_singular)))
    return check.checked(build, (points, mass, share, variances), dtype)


def _by_columns(x: Any, weights: Any) -> Built:
    mean, variances = samples.of_each(samples.by_column, x, jax.tree.map(_valid, weights))
    result, _ = _from_variances(mean, variances)
    return result, [
        Fault(samples.of_each(_bad_samples, x, weights)[0], "x", check.NOT_FINITE),
        Fault((variances == 0).any(-1), "x", "has a constant column. Drop it."),
        Fault(~(variances < np.inf).all(-1), "x", f"has a variance that overflows {mean.dtype}."),
    ]


def from_columns(x: Any, weights: Any) -> tuple[Array, Array]:
    """The mean and the standard deviations of samples."""
    points, mass, dtype = as_samples(x, weights)
    if any(leaf.dtype.itemsize == 8 for leaf in jax.tree.leaves(points)):
        rounding.check_columns(points, mass)
    return check.checked(partial(_light, _by_columns, (2, 1), ()), (points, mass), dtype)
