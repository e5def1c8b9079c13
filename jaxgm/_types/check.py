"""Checks on input. Concrete faults raise; traced ones are left for the caller to turn into NaN."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._linalg.scalars import epsilon
from jaxgm._runtime import host
from jaxgm._runtime.batching import itemwise
from jaxgm._runtime.compiling import Bound, is_traced
from jaxgm._runtime.devices import to_host

NOT_FINITE = "holds NaN or infinity. Remove or repair that item."
_LOOSEST_RTOL = 0.01


def refuse_masks(name: str, value: Any) -> None:
    """A mask hides numbers that mean nothing, and every conversion would drop it and keep them."""
    if any(map(np.ma.is_masked, jax.tree.leaves(value))):
        raise ValueError(
            f"`{name}` has masked entries. Leave those rows out, as np.ma.compress_rows does."
        )


def in_native_order(array: Any) -> Any:
    """`jit` reads the bytes of a NumPy array in this machine's order, whatever its dtype says."""
    if isinstance(array, np.ndarray) and not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    return array


def as_array(name: str, value: Any) -> Any:
    """Every array from a user passes here. It must be real and unmasked, and is not copied.

    It may still be on disk, and in either byte order. `cast` makes it fit to compute with.
    """
    refuse_masks(name, value)
    try:
        on_device = isinstance(value, Array) or is_traced(value)
        array = jnp.asarray(value) if on_device else np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"`{name}` is not a rectangular array of numbers: {error}") from None
    if not jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.kind not in "iub":
        raise TypeError(f"`{name}` must hold real numbers, not {array.dtype}.")
    refuse_masks(name, array)  # A netCDF variable, for one, has a mask only once it is read.
    return array if on_device else np.asarray(array)


def working_dtype(*dtypes: np.dtype) -> np.dtype:
    """What to compute in. Half precision has too few digits, so it counts as float32."""
    single = dtypes and all(dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float32 if single else np.float64))


def as_arrays(**named: Any) -> tuple[list[Any], np.dtype]:
    """`as_array` of each argument, and the dtype to compute in.

    Arrays of floats decide the dtype. Integers, lists and Python numbers follow them.
    """
    arrays = [as_array(name, value) for name, value in named.items()]
    floats = [
        array.dtype
        for array, value in zip(arrays, named.values(), strict=True)
        if jnp.issubdtype(array.dtype, jnp.floating)
        and hasattr(value, "dtype")
        and not getattr(value, "weak_type", False)
    ]
    return arrays, working_dtype(*floats)


def in_one_dtype(tree: Any) -> Any:
    """Gaussians, tangents or mixtures, whose leaves `jax.tree.map` may have cast to anything."""
    dtype = working_dtype(*(leaf.dtype for leaf in jax.tree.leaves(tree)))
    if all(isinstance(leaf, Array) and leaf.dtype == dtype for leaf in jax.tree.leaves(tree)):
        return tree
    if host.suits(tree):
        return host.beside(tree, host.copied(tree, dtype))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def cast(array: Any, dtype: np.dtype) -> Any:
    """Round on the host where the data is, so that a wide integer cannot wrap around."""
    if isinstance(array, Array) and array.dtype != dtype and host.suits(array):
        return host.beside(array, host.copied(array, dtype))
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def broadcast_batches(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(f"`{name}` has batch shape {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"Batches do not broadcast: {listed}. For every pair, use `pairwise`, or add an axis "
            "as in p[:, None]."
        ) from None


def instance(name: str, value: Any, *kinds: type, hint: str = "") -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(f"gm.{kind.__name__}" for kind in kinds)
        raise TypeError(f"`{name}` must be a {wanted}, not {type(value).__name__}.{hint}")


def one_of(name: str, value: Any, choices: Sequence[str], other: str = "") -> Any:
    """`other` names what else the argument may be, which the caller has ruled out."""
    if value not in choices:
        *most, last = *(f'"{choice}"' for choice in choices), *filter(None, [other])
        raise ValueError(f"`{name}` must be {', '.join(most)} or {last}, not {value!r}.")
    return value


def matched(kinds: Sequence[type], **named: Any) -> list[Any]:
    """Gaussians or tangents of equal dimension, whose batches broadcast, cast to one dtype."""
    for kind, (name, value) in zip(kinds, named.items(), strict=True):
        instance(name, value, kind)
    if len({value.dim for value in named.values()}) > 1:
        listed = " and ".join(f"`{name}` has {value.dim}" for name, value in named.items())
        raise ValueError(f"Dimensions differ: {listed}.")
    broadcast_batches(**{name: value.batch_shape for name, value in named.items()})
    return in_one_dtype(list(named.values()))


def together(kinds: Sequence[type], **named: Any) -> list[Any]:
    """The same, with a full matrix in each."""
    return [value.to_dense() for value in matched(kinds, **named)]


def as_points(
    x: Any, dtype: np.dtype, dims: Sequence[int], batch: tuple[int, ...], name: str = "x"
) -> Any:
    """`x` [..., k] as the argument of densities that have this dtype, dimension and batch shape."""
    (points,), own = as_arrays(**{name: x})
    if points.ndim == 0 or points.shape[-1] not in dims:
        wanted = " or ".join(f"[..., {k}]" for k in dims)
        raise ValueError(f"`{name}` must have shape {wanted}, not {points.shape}.")
    broadcast_batches(**{name: points.shape[:-1]}, self=batch)
    return cast(points, np.promote_types(own, dtype) if hasattr(x, "dtype") else dtype)


def mean_and_matrix(mean: Any, matrix: Any, name: str, rank: int = 2) -> tuple[list[Any], np.dtype]:
    """`as_arrays` of a vector [..., k] and the matrix called `name`, or its diagonal."""
    (mean, matrix), dtype = as_arrays(mean=mean, **{name: matrix})
    if mean.ndim < 1 or mean.shape[-1] < 1:
        raise ValueError(
            f"`mean` must have shape [..., k] with k ≥ 1, not {mean.shape}. "
            f"In one dimension, write mean=[m] and {name}={'[' * rank}v{']' * rank}."
        )
    k = mean.shape[-1]
    if matrix.shape[-rank:] != (k,) * rank:
        raise ValueError(
            f"`{name}` must have shape [...{f', {k}' * rank}] to match `mean` of shape "
            f"{mean.shape}, not {matrix.shape}."
        )
    broadcast_batches(mean=mean.shape[:-1], **{name: matrix.shape[:-rank]})
    return [mean, matrix], dtype


def refuse(faulty: Any, name: str, problem: str) -> None:
    """Raise ValueError for the first item of the concrete mask `faulty`, if any is set."""
    faulty = to_host(faulty)
    if not faulty.any():
        return
    index = tuple(int(i) for i in np.argwhere(faulty)[0])
    place = f" at batch index {index[0] if len(index) == 1 else index}" if index else ""
    others = int(faulty.sum()) - 1
    raise ValueError(f"`{name}`{place}{f' (and {others} more)' if others else ''} {problem}")


def finite_rows(place: str, x: np.ndarray, numbers: Sequence[int]) -> np.ndarray:
    """`x`, which is the rows `numbers` of some points, unless one holds NaN or infinity."""
    if not (finite := np.isfinite(x)).all():
        row = numbers[int(finite.all(1).argmin())]
        raise ValueError(f"{place} {row} holds NaN or infinity. Remove that row.")
    return x


@jax.tree_util.register_dataclass
@dataclass
class Fault:
    """The items of a batch that are `faulty`, and what to say of the argument `name` if any is."""

    faulty: Array
    name: str = field(metadata={"static": True})
    problem: str = field(metadata={"static": True})


Built = tuple[tuple[Array, Array], list[Fault]]


def built(mean: Any, matrix: Any, faults: list[Fault]) -> Built:
    """Both arrays on one batch shape, all NaN for the items with any fault. Then the faults."""
    xp = matrix.__array_namespace__()
    bad = xp.stack(xp.broadcast_arrays(*(fault.faulty for fault in faults))).any(0)[..., None]
    factor = xp.where(bad, np.nan, 1).astype(matrix.dtype)  # A product spoils the derivative too.
    mean = factor * xp.broadcast_to(mean, bad.shape[:-1] + mean.shape[-1:])
    matrix = factor[..., None] * xp.broadcast_to(matrix, bad.shape[:-1] + matrix.shape[-2:])
    return (mean, matrix), faults


def checked(
    build: Callable[..., Built], args: Sequence[Any], dtype: np.dtype
) -> tuple[Array, Array]:
    """Run `build` in `dtype`. Concrete arguments run at once, even under `jit`, so faults raise."""
    args = jax.tree.map(lambda a: cast(a, dtype), args)
    if is_traced(args):
        return build(*args)[0]
    with jax.core.eval_context():
        result, faults = build(*args)
    for fault in faults:
        refuse(fault.faulty, fault.name, fault.problem)
    return result


def _unless_faulty(build: Callable[..., Built], mean: Array, matrix: Array) -> Any:
    return build(mean, matrix)[0]


def in_pieces(build: Callable[..., Built]) -> Callable[..., Built]:
    """Compile a `build` of a mean and a matrix. The host runs it whole only to name a fault."""
    compiled, pieces = jax.jit(build), itemwise(Bound(_unless_faulty, build), (1, 2))

    def run(mean: Array, matrix: Array) -> Built:
        if (mean.ndim > 1 or matrix.ndim > 2) and host.suits(mean, matrix):
            result = pieces(mean, matrix)
            if not np.isnan(np.asarray(result[0])[..., 0]).any():
                return host.beside((mean, matrix), result), []
        return compiled(mean, matrix)

    return run


def not_finite(name: str, array: Any, rank: int) -> Fault:
    finite = array.__array_namespace__().isfinite(array)
    return Fault(~finite.all(tuple(range(-rank, 0))), name, NOT_FINITE)


def bad_weights(weights: Any) -> Any:
    return ~((weights >= 0) & (weights < np.inf)).all(-1) | (weights == 0).all(-1)


def as_weights(weights: Any, n: int, dtype: Any, *, raises: bool = True) -> Any:
    """[..., n] in `dtype`, or ones for None. Bad values raise if they are concrete."""
    mass = cast(as_array("weights", np.ones(n) if weights is None else weights), dtype)
    if mass.shape[-1:] != (n,):
        raise ValueError(f"`weights` must have shape [..., {n}], not {mass.shape}.")
    if raises and weights is not None and not is_traced(mass):
        problem = "must be finite and non-negative, and not all zero."
        refuse(bad_weights(to_host(mass)), "weights", problem)
    return mass


def not_symmetric(cov: Array, scale: Array) -> Fault:
    """Whether an entry differs from its mirror image by more than rounding, relative to `scale`."""
    tolerance = max(1e-6, epsilon(cov) ** 0.5)  # The floor admits matrices computed in float32.
    problem = "is not symmetric. If only noise made it so, pass (cov + cov.mT) / 2."
    return Fault((abs(cov - cov.mT) > tolerance * scale).any((-2, -1)), "cov", problem)


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return operator.index(value)


def tolerance(rtol: Any, dtype: np.dtype) -> float:
    """A solver's `rtol`, or its default. It is never under the spacing of floats."""
    if rtol is None:
        return 1e-10 if dtype == np.float64 else 1e-6
    if not isinstance(rtol, Real) or not 0 <= float(rtol) <= _LOOSEST_RTOL:
        raise ValueError(f"`rtol` must be a Python number from 0 to {_LOOSEST_RTOL}, not {rtol!r}.")
    return max(float(rtol), float(np.finfo(dtype).eps))


def key_words(key: Array) -> list[int]:
    """The numbers in a `jax.random` key, of either style."""
    if not hasattr(key, "dtype") or not (key.dtype == np.uint32 or "key" in str(key.dtype)):
        raise TypeError(f"`key` must be a jax.random key, such as jax.random.key(0), not {key!r}.")
    return np.ravel(jax.random.key_data(key)).tolist()
