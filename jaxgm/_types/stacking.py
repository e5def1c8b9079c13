"""From a list of items to a batch."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxgm._runtime import host
from . import check
from .batch import Batch
from .gaussian import Gaussian, SingularGaussian
from .mixture import Mixture, filled_up
from .singular import widened
from .tangent import Tangent


def _alike_gaussians(items: list[Gaussian]) -> list[Any]:
    """Of one class, and with factors of one shape."""
    if not any(isinstance(p, SingularGaussian) for p in items):
        return items if len(set(map(type, items))) == 1 else [p.to_dense() for p in items]
    width = max(p._factor.shape[-1] for p in items)
    return [SingularGaussian._unchecked(p.mean, widened(p._factor, width, -1)) for p in items]


def _layout(item: Any) -> str:
    dims = item.dims if isinstance(item, Mixture) else (item.dim,)
    dimension = f"dimensions {dims}" if len(set(dims)) > 1 else f"dimension {dims[0]}"
    return f"{dimension} and batch shape {item.batch_shape}"


def _stacked(items: list[Any]) -> Any:
    if isinstance(items[0], Gaussian):
        items = _alike_gaussians(items)
    if isinstance(items[0], Mixture):
        count = max(a.n_components for a in items)
        items = [filled_up(a, count) for a in items]
    xp = np if host.suits(items) else jax.numpy
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *items)


def stack[T: Batch](items: Sequence[T]) -> T:
    """A batch from a list of Gaussians, tangents or mixtures, along a new first axis.

    Mixtures may differ in their number of components: the shorter gain some with no weight.

    >>> gm.stack([gm.Gaussian([0], [[1]]), gm.Gaussian([3], [[4]])]).mean.tolist()
    [[0.0], [3.0]]
    """
    if not (items := list(items)):
        raise ValueError("The list is empty. It needs a Gaussian, tangent or mixture.")
    kinds = [kind for kind in (Gaussian, Tangent, Mixture) if isinstance(items[0], kind)]
    for i, item in enumerate(items):
        check.instance(f"items[{i}]", item, *kinds or (Gaussian, Tangent, Mixture))
        if _layout(item) != _layout(items[0]):
            raise ValueError(
                f"Item {i} has {_layout(item)}, but the first has {_layout(items[0])}."
            )
    return check.in_one_dtype(host.in_numpy(_stacked, items))


def as_batch(items: Any) -> Any:
    """A list of items is stacked. Anything else is left for the caller's checks."""
    listed = isinstance(items, list | tuple) and items and isinstance(items[0], Batch)
    return stack(items) if listed else items
