"""What the value types share: they are immutable pytrees, indexed over leading batch axes."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._runtime import host
from jaxgm._runtime.devices import whole
from . import check


class Batch:
    """A pytree of the attributes `fields`, whose every leaf begins with the axes `batch_shape`."""

    _fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, fields: tuple[str, ...] = ()) -> None:
        if fields:
            cls._fields, get = fields, attrgetter(*fields)
            keys = list(map(jax.tree_util.GetAttrKey, fields))
            jax.tree_util.register_pytree_with_keys(
                cls,
                lambda self: (tuple(zip(keys, get(self), strict=True)), None),
                lambda _, values: cls._unchecked(*values),
                lambda self: (get(self), None),
            )

    @classmethod
    def _unchecked(cls, *values: Any) -> Self:
        self = object.__new__(cls)
        self._set(*values)
        return self

    def _set(self, *values: Any) -> None:
        """`jax.tree.map` can make a leaf of anything, and no constructor sees it."""
        for name, value in zip(self._fields, values, strict=True):
            if isinstance(value, np.ndarray):
                check.refuse_masks(name, value)
                value = check.in_native_order(np.asarray(value))
            vars(self)[name] = value

    def _broadcast_to(self, batch: tuple[int, ...]) -> Self:
        depth = len(self.batch_shape)
        return jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape[depth:]), self)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._fields)
        return f"{type(self).__name__}({listed})"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes."""
        return getattr(self, self._fields[0]).shape[:-1]

    @property
    def _ranks(self) -> Self:
        """How many axes each leaf has past the batch."""
        return jax.tree.map(lambda leaf: leaf.ndim - len(self.batch_shape), self)

    @property
    def dtype(self) -> jnp.dtype:
        """float32 or float64."""
        return check.working_dtype(*(leaf.dtype for leaf in jax.tree.leaves(self)))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable. Build a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError(f"A single {type(self).__name__} has no length: it is not a batch.")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Self:
        """Index the batch axes, as NumPy would. A traced index that is out of range gives NaN."""
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(np.asarray(p) if isinstance(p, list | range) else p for p in parts)
        if not check.is_traced(parts):
            # NumPy raises for an index that is out of range, where JAX would not.
            np.broadcast_to(False, self.batch_shape)[parts]

        def take(leaf: Any, rank: int) -> Any:
            place = parts + (slice(None),) * rank
            if by_host:
                return np.asarray(leaf)[place]
            return whole(jnp.asarray(leaf)).at[place].get(mode="fill", fill_value=np.nan)

        by_host = host.suits(self) and not check.is_traced(parts)
        taken = jax.tree.map(take, self, self._ranks)
        if by_host and all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(self)):
            return jax.tree.map(np.array, taken)  # JAX might round them to float32.
        return host.beside(self, host.copied(taken)) if by_host else taken


class VectorAndMatrix(Batch):
    """A pytree with leaves `mean` [..., k] and a matrix [..., k, k]."""

    mean: Array

    @property
    def dim(self) -> int:
        """k, the number of variables."""
        return self.mean.shape[-1]

    def to_dense(self) -> Any:
        """With a k x k matrix as its second leaf, if it is diagonal or may be singular."""
        return self
