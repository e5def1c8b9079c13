"""Distances between Gaussians that may be singular.

Two with different supports are infinitely far apart. On a shared support they are an ordinary pair,
and giving both the same width across it changes no affine invariant distance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgm._linalg import dense
from jaxgm._runtime import host
from jaxgm._runtime.batching import batched
from jaxgm._types import SINGULAR, Gaussian, SingularGaussian
from jaxgm._types.density import log_density
from jaxgm._types.singular import Span

Rule = Callable[..., Any]  # From a distance, and its arguments.


class Apart(NamedTuple):
    """Whether the covariances have different spans, and whether δ leaves either."""

    spans: Any
    means: Any


def may_be_singular(*values: Any) -> bool:
    return any(isinstance(value, SingularGaussian) for value in values)


def as_singular(p: Gaussian) -> SingularGaussian:
    return SingularGaussian._unchecked(p.mean, p._factor)


def _filled(p: SingularGaussian, q: SingularGaussian) -> tuple[Gaussian, Gaussian, Apart]:
    size = abs(p.mean) + abs(q.mean) + abs(p.factor).sum(1) + abs(q.factor).sum(1)
    of_p, of_q = Span.of(p.factor, size), Span.of(q.factor, size)
    spans = of_p.misses(q.factor) | of_q.misses(p.factor)
    across_q = dense.select(spans, of_q, of_p._replace(used=of_q.used))
    return (
        Gaussian._unchecked(p.mean, of_p.filled(p.factor)),
        Gaussian._unchecked(q.mean, across_q.filled(q.factor)),
        Apart(spans, of_p.parts(p.mean, q.mean) | of_q.parts(p.mean, q.mean)),
    )


_fill = batched(_filled, (SINGULAR, SINGULAR))


def finite_unless(*causes: str, limit: float = jnp.inf) -> Rule:
    """For a distance that is `limit` where any of these fields of `Apart` is set."""

    def rule(distance: Callable[..., Array], p: Gaussian, q: Gaussian, **options: Any) -> Array:
        p, q, apart = _fill(as_singular(p), as_singular(q))

        def limited(value: Any, apart: Apart) -> Any:
            for cause in causes:
                value = value.__array_namespace__().where(getattr(apart, cause), limit, value)
            return value

        return host.in_numpy(limited, distance(p, q, **options), apart)

    return rule


ON_ONE_SUPPORT = finite_unless(*Apart._fields)


def _log_overlap(p: SingularGaussian, q: SingularGaussian) -> Array:
    both = jnp.concatenate([p.factor, q.factor], 1)
    span = Span.of(both, abs(p.mean) + abs(q.mean))
    limit = jnp.where(span.parts(p.mean, q.mean), -jnp.inf, jnp.inf).astype(both.dtype)
    return jnp.where(span.is_flat, limit, log_density(q.mean - p.mean, span.filled(both)))


_log_overlaps = batched(_log_overlap, (SINGULAR, SINGULAR))


def log_overlap(_: Any, p: Gaussian, q: Gaussian) -> Array:
    """It is finite if the two spans together fill the space."""
    return _log_overlaps(as_singular(p), as_singular(q))
