"""Checks on input. Concrete faults raise; traced ones are left for the caller to turn into NaN."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._linalg.scalars import nan_unless
from jaxgm._mesh import to_host

NOT_FINITE = "holds NaN or infinity. Remove or repair that item."
BAD_WEIGHTS = "must be finite and non-negative, and not all zero."
ASYMMETRIC = "is not symmetric. If only noise made it so, pass (cov + cov.mT) / 2."


_probe = jax.jit(lambda: 0)


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_staging() -> bool:
    """Whether code is being traced for compiling, as under `jit`, even with concrete arguments."""
    return is_traced(_probe())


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
    """The door for users' arrays: a real array with no mask, neither rounded nor copied.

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
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def cast(array: Any, dtype: np.dtype) -> Any:
    """Round on the host where the data is, so that a wide integer cannot wrap around."""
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


def as_points(x: Any, dtype: np.dtype, dims: Sequence[int], batch: tuple[int, ...]) -> Any:
    """`x` [..., k] as the argument of densities that have this dtype, dimension and batch shape."""
    (points,), own = as_arrays(x=x)
    if points.ndim == 0 or points.shape[-1] not in dims:
        wanted = " or ".join(f"[..., {k}]" for k in dims)
        raise ValueError(f"`x` must have shape {wanted}, not {points.shape}.")
    broadcast_batches(x=points.shape[:-1], self=batch)
    return cast(points, np.promote_types(own, dtype) if hasattr(x, "dtype") else dtype)


def check_shapes(vector: Any, matrix: Any, matrix_name: str) -> None:
    if vector.ndim < 1 or vector.shape[-1] < 1:
        raise ValueError(
            f"`mean` must have shape [..., k] with k ≥ 1, not {vector.shape}. "
            "In one dimension, write mean=[m] and a 1 x 1 matrix [[v]]."
        )
    k = vector.shape[-1]
    if matrix.shape[-2:] != (k, k):
        raise ValueError(
            f"`{matrix_name}` must have shape [..., {k}, {k}] to match `mean` of shape "
            f"{vector.shape}, not {matrix.shape}."
        )
    broadcast_batches(**{"mean": vector.shape[:-1], matrix_name: matrix.shape[:-2]})


def refuse(faulty: Any, name: str, problem: str) -> None:
    """Raise ValueError for the first item of the concrete mask `faulty`, if any is set."""
    faulty = to_host(faulty)
    if not faulty.any():
        return
    index = tuple(int(i) for i in np.argwhere(faulty)[0])
    place = f" at batch index {index[0] if len(index) == 1 else index}" if index else ""
    others = int(faulty.sum()) - 1
    raise ValueError(f"`{name}`{place}{f' (and {others} more)' if others else ''} {problem}")


def checked(
    build: Callable[..., tuple[Any, Sequence[Array]]],
    args: Sequence[Any],
    messages: Sequence[tuple[str, str]],
) -> Any:
    """Run `build`, which returns a result and one mask of faulty items for each message.

    Concrete arguments are evaluated at once, even under `jit`, so that their faults can raise.
    """
    if is_traced(args):
        return build(*args)[0]
    with jax.core.eval_context():
        result, faults = build(*args)
    for faulty, (name, problem) in zip(faults, messages, strict=True):
        refuse(faulty, name, problem)
    return result


def poisoned(mean: Array, matrix: Array, faults: Sequence[Array]) -> tuple[Array, Array]:
    """Both arrays on one batch shape, all NaN for the items with any fault."""
    ok = ~jnp.stack(jnp.broadcast_arrays(*faults)).any(0)[..., None]
    return (
        nan_unless(ok, jnp.broadcast_to(mean, ok.shape[:-1] + mean.shape[-1:])),
        nan_unless(ok[..., None], jnp.broadcast_to(matrix, ok.shape[:-1] + matrix.shape[-2:])),
    )


def not_finite(array: Array, rank: int) -> Array:
    return ~jnp.isfinite(array).all(tuple(range(-rank, 0)))


def bad_weights(weights: Array) -> Array:
    return not_finite(weights, 1) | (weights < 0).any(-1) | (weights == 0).all(-1)


def not_symmetric(matrix: Array, scale: Array) -> Array:
    """Whether an entry differs from its mirror image by more than rounding, relative to `scale`."""
    # The floor admits float64 matrices that were computed in float32.
    tolerance = max(1e-6, float(jnp.finfo(matrix.dtype).eps) ** 0.5)
    return (jnp.abs(matrix - matrix.mT) > tolerance * scale).any((-2, -1))


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return operator.index(value)


def key_words(key: Array) -> list[int]:
    """The numbers in a `jax.random` key, of either style."""
    if not hasattr(key, "dtype") or not (key.dtype == np.uint32 or "key" in str(key.dtype)):
        raise TypeError(f"`key` must be a jax.random key, such as jax.random.key(0), not {key!r}.")
    return np.ravel(jax.random.key_data(key)).tolist()
