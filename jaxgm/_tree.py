"""What the value types share: they are immutable pytrees, indexed over leading batch axes."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgm._mesh import whole
from jaxgm._validation import in_native_order, is_traced, refuse_masks, working_dtype


class Batch:
    """A pytree whose every leaf begins with the axes of `batch_shape`."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _set(self, **leaves: Any) -> None:
        """`jax.tree.map` can make a leaf of anything, and no constructor sees it."""
        for name, leaf in leaves.items():
            if isinstance(leaf, np.ndarray):
                refuse_masks(name, leaf)
                leaves[name] = in_native_order(np.asarray(leaf))
        vars(self).update(leaves)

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
        if not is_traced(parts):
            # NumPy raises for an index that is out of range, where JAX would not.
            np.broadcast_to(False, self.batch_shape)[parts]

        def take(leaf: Array) -> Array:
            core = (slice(None),) * (leaf.ndim - len(self.batch_shape))
            return whole(jnp.asarray(leaf)).at[parts + core].get(mode="fill", fill_value=np.nan)

        return jax.tree.map(take, self)


class VectorAndMatrix(Batch):
    """A pytree with leaves `mean` [..., k] and a matrix [..., k, k]."""

    _matrix_name: ClassVar[str]
    mean: Array

    def __init_subclass__(cls, matrix: str) -> None:
        cls._matrix_name = matrix
        keys = jax.tree_util.GetAttrKey("mean"), jax.tree_util.GetAttrKey(matrix)
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda self: (tuple(zip(keys, self._leaves, strict=True)), None),
            lambda _, leaves: cls._unchecked(*leaves),
            lambda self: (self._leaves, None),
        )

    @classmethod
    def _unchecked(cls, mean: Any, matrix: Any) -> Self:
        self = object.__new__(cls)
        self._fill(mean, matrix)
        return self

    def _fill(self, mean: Any, matrix: Any) -> None:
        self._set(mean=mean, **{self._matrix_name: matrix})

    @property
    def _leaves(self) -> tuple[Array, Array]:
        return self.mean, getattr(self, self._matrix_name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mean={self.mean!r}, {self._matrix_name}={self._leaves[1]!r})"

    @property
    def dim(self) -> int:
        """k, the number of variables."""
        return self.mean.shape[-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes."""
        return self.mean.shape[:-1]

    @property
    def dtype(self) -> jnp.dtype:
        """float32 or float64."""
        return working_dtype(*(leaf.dtype for leaf in self._leaves))
