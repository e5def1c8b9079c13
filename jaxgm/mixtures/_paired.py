"""Distances between mixtures whose components are paired."""

from functools import partial
from typing import Literal, get_args

import jax.numpy as jnp
from jax import Array

from jaxgm._distances import dodson as of_gaussians
from jaxgm._distances.formula import each_item, formula
from jaxgm._distances.traits import declare
from jaxgm._geometry.fisher_rao import distance as shortest
from jaxgm._linalg.scalars import nan_unless, root, root_unless
from jaxgm._types import Mixture, check
from ._arguments import Group, aligned, by_component, by_dimension, crossed
from ._join import squared_join
from ._pairing import best_pairing

Pairing = Literal["best", "position"]

_squared_mahalanobis = formula()(of_gaussians.squared_mahalanobis)


def _paired(a: Mixture, b: Mixture) -> list[Mixture]:
    mixtures = aligned(a=a, b=b)
    if a.dims != b.dims:
        one_space = len({*a.dims, *b.dims}) == 1
        found = (
            f"`a` has {a.n_components} components and `b` has {b.n_components}"
            if a.n_components != b.n_components
            else f"`a` has dimensions {a.dims} and `b` has {b.dims}"
        )
        raise ValueError(
            f"This measure pairs components by position, but {found}. Use "
            f"{'`transport` or ' * one_space}`projected_distance`, which needs no pairing."
        )
    return mixtures


@declare(symmetric=True)
@each_item("squared")
def mean_distance(a: Mixture, b: Mixture, squared: bool = False) -> Array:
    """D#µ = ½ ∑ᵢ (wᵃ √(δᵀ Σᵃ⁻¹ δ) + wᵇ √(δᵀ Σᵇ⁻¹ δ)) over the components: Dodson's equation 13."""
    a, b = _paired(a, b)
    under_a, under_b = (root(by_component(_squared_mahalanobis, *ab)) for ab in ((a, b), (b, a)))
    d = (a.weights * under_a + b.weights * under_b).sum(-1) / 2
    return d**2 if squared else d


@declare(symmetric=True)
@each_item("squared")
def covariance_distance(a: Mixture, b: Mixture, squared: bool = False) -> Array:
    """D#Σ = ½ ∑ᵢ (wᵃ + wᵇ) DΣ over the components: Dodson's equation 14."""
    a, b = _paired(a, b)
    terms = (a.weights + b.weights) * by_component(of_gaussians.covariance_distance, a, b)
    d = terms.sum(-1) / 2
    return d**2 if squared else d


@declare(symmetric=True)
@each_item("squared")
def dodson(a: Mixture, b: Mixture, squared: bool = False) -> Array:
    """D#µ + D#Σ. It is not a metric: equal components give 0, whatever their weights."""
    d = mean_distance(a, b) + covariance_distance(a, b)
    return d**2 if squared else d


def _squared_under_best(a: Mixture, b: Mixture) -> Array:
    def partners(group: Group) -> tuple[Array, Array, Array]:
        table = shortest.fisher_rao(*crossed(group.a, group.b), squared=True)
        w, v = group.a.weights, group.b.weights
        column = best_pairing(w, v, table)
        squares = jnp.take_along_axis(table, column[..., None], -1)[..., 0]
        v = jnp.take_along_axis(jnp.broadcast_to(v, column.shape), column, -1)
        w, v = w * group.weight_in_a[..., None], v * group.weight_in_b[..., None]
        solved = table.sum((-2, -1))[..., None] >= 0  # An unknown distance could be the least.
        return jnp.broadcast_to(w, v.shape), v, nan_unless(solved, squares)

    parts = zip(*map(partners, by_dimension(*aligned(a=a, b=b))), strict=True)
    return squared_join(*(jnp.concatenate(part, -1) for part in parts))


@declare(symmetric=True)
@each_item("squared", "pairing")
def paired_distance(
    a: Mixture, b: Mixture, squared: bool = False, *, pairing: Pairing = "best"
) -> Array:
    """The Fisher-Rao distance if a draw revealed its component: an upper bound on `fisher_rao`.

    d = 2 arccos Σ √(wᵃ wᵇ) cos min(dᵢ / 2, π), with dᵢ the distance between the i-th partners. It
    is at most 2π, except that one component gives d₁.

    `pairing` is "best", the one that gives the least distance, or "position". Partners have equal
    dimensions. Under "best" the counts may differ, and a component that is left over fades out.

    At a weight that is zero in one partner only, the slope is infinite. The gradient leaves out
    that term, √(wᵃ wᵇ).

    >>> p = gm.Gaussian([[0], [5]], [[1]])
    >>> a, b = gm.Mixture([1, 0], p), gm.Mixture([0, 1], p)
    >>> round(float(gm.mixtures.paired_distance(a, b, pairing="position")), 4)
    3.1416
    """
    if check.one_of("pairing", pairing, get_args(Pairing)) == "best":
        return root_unless(squared, _squared_under_best(a, b))
    a, b = _paired(a, b)
    squares = by_component(partial(shortest.fisher_rao, squared=True), a, b)
    return root_unless(squared, squared_join(a.weights, b.weights, squares))
