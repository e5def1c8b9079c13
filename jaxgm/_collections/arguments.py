"""The checks that every function of collections makes, on its metric and on its items."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax import Array

from jaxgm._distances.traits import Metric, traits_of
from jaxgm._runtime.compiling import Bound, is_traced
from jaxgm._types import Gaussian, Mixture, as_batch, as_diagonal

Items = Gaussian | Mixture | Sequence[Gaussian] | Sequence[Mixture]


def as_metric(metric: Any) -> Metric:
    if not callable(metric):
        raise TypeError(f"`metric` must be a function, such as gm.fisher_rao, not {metric!r}.")
    if isinstance(metric, partial):
        arguments = *metric.args, *metric.keywords.values()
        if all(isinstance(x, str | int | float | None) or traits_of(x).declared for x in arguments):
            return Bound(metric.func, *metric.args, **metric.keywords)
    return metric


def for_metric(metric: Metric, name: str, items: Any) -> Any:
    """A list is stacked, and Gaussians take the form that the metric needs."""
    items = as_batch(items)
    return as_diagonal(name, items) if traits_of(metric).only_diagonal else items


def check_collection(name: str, collection: Any) -> None:
    batch = getattr(collection, "batch_shape", None)
    if batch is None:
        raise TypeError(
            f"`{name}` must be a batch of Gaussians or mixtures, or a list of them, not "
            f"{type(collection).__name__}."
        )
    if len(batch) != 1:
        raise ValueError(
            f"`{name}` must have one batch axis, not the batch shape {batch}. For a single "
            "item, use p[None]; for more axes, `vmap` over the others."
        )


def crossing(metric: Metric, xs: Any, ys: Any) -> Array:
    """The table of a metric that need only take one pair."""
    table = jax.vmap(jax.vmap(metric, (None, 0)), (0, None))(xs, ys)
    if not isinstance(table, Array) or table.ndim != 2:
        raise ValueError("`metric` must return one number for a pair.")
    return table


def holds_tracers(metric: Metric, xs: Any, ys: Any) -> bool:
    """Whether the metric closes over values that are being differentiated or mapped."""
    if traits_of(metric).declared:
        return is_traced(getattr(metric, "keywords", None))
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (xs, ys))
    return is_traced(jax.make_jaxpr(metric)(*one).consts)
