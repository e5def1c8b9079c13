"""The Hellinger distance between mixtures, and the bounds on their Fisher-Rao distance."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgm._distances import divergences
from jaxgm._distances.formula import each_item
from jaxgm._distances.traits import declare
from jaxgm._linalg.scalars import root, root_unless
from jaxgm._types import Mixture
from ._arguments import Group, aligned, by_dimension, zero_if_same
from ._join import squared_angle, squared_chords
from ._paired import paired_distance
from ._rule import Rule, error_of, expectation, log_ratio, over_copies, rule

_POINTS = 128  # In each copy of the rule.


def squared_hellinger(a: Mixture, b: Mixture) -> tuple[Array, Array]:
    """½ ∫ (√a - √b)² and its error, for aligned mixtures in one space."""
    if a.n_components == b.n_components == 1:
        value = divergences.hellinger(a.components, b.components, squared=True)
        value = (a.weights * b.weights * value)[..., 0]
        return value, jnp.zeros_like(value)
    ratios = (a, log_ratio(a, b)), (b, log_ratio(b, a))

    def over_both(r: Array) -> Array:
        """(√a - √b)² / (a + b), for r = log (a / b). It lies in [0, 1], and cancels no digits."""
        return jnp.tanh(r / 2) * jnp.tanh(r / 4)

    def integral(copy: Rule) -> Array:
        in_a, in_b = (expectation(x, over_both(r(copy.points)), copy) for x, r in ratios)
        return (in_a + in_b) / 2

    by_copy = over_copies(integral, rule(a.dims[0], _POINTS, a.dtype))
    return zero_if_same(a, b, jnp.minimum(by_copy.mean(0), 1)), error_of(by_copy)


def squared_lower_bound(square: Array, error: Array) -> Array:
    """(2 arccos ∫ √(ab))², from the squared Hellinger distance less its error."""
    half = jnp.maximum(square - error, 0) / 2
    return 16 * squared_angle(half, 1 - half)


def _in_any_dimensions(a: Mixture, b: Mixture) -> tuple[Array, Array]:
    groups = by_dimension(*aligned(a=a, b=b))
    if len(groups) == 1:
        return squared_hellinger(groups[0].a, groups[0].b)

    def part(group: Group) -> Array:
        square, error = squared_hellinger(group.a, group.b)
        w, v = group.weight_in_a, group.weight_in_b
        apart, shared = squared_chords(w, v, jnp.zeros_like(square))[0], root(w * v)
        return jnp.stack([apart / 2 + shared * square, shared * error])

    square, error = jnp.stack(list(map(part, groups))).sum(0)
    return square, error


@declare(symmetric=True)
@each_item("squared", "return_error")
def hellinger(a: Mixture, b: Mixture, squared: bool = False, *, return_error: bool = False) -> Any:
    """√(1 - ∫ √(ab)): a metric between the densities, from 0 to 1.

    It integrates over 1,024 fixed points in each component of both mixtures, or 32k points if that
    is more. It is exact for single Gaussians. With `return_error` it gives the value and an
    estimate of its error.

    >>> p = gm.Gaussian([[0], [50]], [[1]])
    >>> round(float(gm.mixtures.hellinger(gm.Mixture([1, 0], p), gm.Mixture([1, 3], p), True)), 4)
    0.5
    """
    square, error = _in_any_dimensions(a, b)
    value = root_unless(squared, square)
    return (value, value - root_unless(squared, square - error)) if return_error else value


@each_item("squared")
def bounds(a: Mixture, b: Mixture, squared: bool = False) -> tuple[Array, Array]:
    """`(lower, upper)` on `fisher_rao`, without a search.

    The lower is 2 arccos ∫ √(ab), the distance among all densities, less the estimated error of
    that integral. The upper is `paired_distance`.
    """
    upper = paired_distance(a, b, squared=True)
    lower = jnp.minimum(squared_lower_bound(*_in_any_dimensions(a, b)), upper)
    return root_unless(squared, lower), root_unless(squared, upper)
