"""What is known of a metric, and the checks that every function of collections makes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array

from jaxgm import mixtures
from jaxgm._distances import bounds, divergences, dodson
from jaxgm._geodesics.shortest import fisher_rao
from jaxgm._validation import is_traced

Metric = Callable[[Any, Any], Array]

_SYMMETRIC = (
    *(fisher_rao, bounds.chord, bounds.calvo_oller),
    *(dodson.dodson, dodson.mean_distance, dodson.covariance_distance),
    *(divergences.jeffreys, divergences.bhattacharyya, divergences.hellinger),
    *(divergences.wasserstein, divergences.log_overlap),
    *(mixtures.fisher_rao, mixtures.dodson, mixtures.mean_distance, mixtures.covariance_distance),
    *(mixtures.projected_distance, mixtures.transport),
    *(mixtures.log_overlap, mixtures.l2, mixtures.cauchy_schwarz),
)
OURS: tuple[Any, ...] = (*_SYMMETRIC, divergences.kl, mixtures.kl)


class Bound(partial):
    """A `partial` that equals another of the same arguments, so that both share compiled code."""

    def _key(self) -> tuple:
        return self.func, self.args, tuple(sorted(self.keywords.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


def checked(metric: Any) -> Metric:
    if not callable(metric):
        raise TypeError(f"`metric` must be a function, such as gm.fisher_rao, not {metric!r}.")
    if isinstance(metric, partial):
        arguments = *metric.args, *metric.keywords.values()
        if all(isinstance(x, str | int) or _among(OURS, x) for x in arguments):
            return Bound(metric.func, *metric.args, **metric.keywords)
    return metric


def function_of(metric: Metric) -> Any:
    return metric.func if isinstance(metric, partial) and not metric.args else metric


def is_squared(metric: Metric) -> bool:
    return isinstance(metric, partial) and bool(metric.keywords.get("squared"))


def _among(functions: tuple, metric: Any) -> bool:
    ground = metric.keywords.get("ground") if isinstance(metric, partial) else None
    known = any(function_of(metric) is f for f in functions)
    return known and (ground is None or _among(functions, ground))


def is_symmetric(metric: Metric) -> bool:
    return _among(_SYMMETRIC, metric)


def is_ours(metric: Metric) -> bool:
    """Another function may not be safe on threads: in jaxlib 0.9, batched SVDs can deadlock."""
    return _among(OURS, metric)


def check_collection(name: str, collection: Any) -> None:
    batch = getattr(collection, "batch_shape", None)
    if batch is None:
        raise TypeError(
            f"`{name}` must be a batch of Gaussians or mixtures, not {type(collection).__name__}."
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
    if is_ours(metric):
        return is_traced(getattr(metric, "keywords", None))
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (xs, ys))
    return is_traced(jax.make_jaxpr(metric)(*one).consts)
