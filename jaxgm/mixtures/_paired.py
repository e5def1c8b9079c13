"""Distances between mixtures whose components are paired by position."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxgm._distances import dodson as of_gaussians
from jaxgm._distances.formula import each_item, formula
from jaxgm._distances.traits import declare
from jaxgm._geometry.fisher_rao import distance as shortest
from jaxgm._linalg.scalars import epsilon, root, root_unless
from jaxgm._types import Mixture
from ._arguments import aligned, by_component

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


def _squared_sine(t: Array) -> Array:
    """sin² √t, smooth through 0."""
    near = t < epsilon(t) ** (1 / 3)
    series = t * (1 - t * (1 / 3 - t * 2 / 45))
    return jnp.where(near, series, jnp.sin(jnp.sqrt(jnp.where(near, 1, t))) ** 2)


def _squared_angle(sine: Array, cosine: Array) -> Array:
    """θ², from sin² θ and cos² θ, smooth through 0."""
    near = sine < epsilon(sine) ** (1 / 3) * cosine
    t = sine / jnp.where(near, cosine, 1)
    angle = jnp.arctan2(jnp.sqrt(jnp.where(near, 1, sine)), root(cosine))
    return jnp.where(near, t * (1 - t * (2 / 3 - t * 23 / 45)), angle**2)


def squared_join(w: Array, v: Array, squares: Array) -> Array:
    """The squared distance for weights w and v, and squared distances between the components.

    It is in quarter angles, where every term is non-negative, so a short distance keeps its digits.
    """
    if w.shape[-1] == 1:
        return (w * v * squares)[..., 0]
    both = (w > 0) & (v > 0)
    root_w, root_v = (jnp.sqrt(jnp.where(both, x, 1)) for x in (w, v))
    apart = jnp.where(both, ((w - v) / (root_w + root_v)) ** 2, w + v)
    shared = 4 * jnp.where(both, root_w * root_v, 0)
    quarter = jnp.minimum(squares / 16, jnp.pi**2 / 4)
    sine = _squared_sine(quarter)
    # 1 - sin² would lose the digits of a distance near its maximum.
    wide = sine > 0.5
    cosine = jnp.where(wide, jnp.cos(jnp.sqrt(jnp.where(wide, quarter, 1))) ** 2, 1 - sine)
    return 16 * _squared_angle(*((apart + shared * x).sum(-1) for x in (sine, cosine)))


@declare(symmetric=True)
@each_item("squared")
def fisher_rao(a: Mixture, b: Mixture, squared: bool = False) -> Array:
    """The Fisher-Rao distance between mixtures in which a draw reveals its component.

    d = 2 arccos Σ √(wᵃ wᵇ) cos min(dᵢ / 2, π), with dᵢ the distance between the i-th components. It
    is at most 2π, except that one component gives d₁. For mixtures whose components overlap in one
    space, it bounds their own Fisher-Rao distance from above.

    At a weight that is zero in one mixture only, the slope is infinite. The gradient leaves out
    that term, √(wᵃ wᵇ).

    >>> p = gm.Gaussian([[0], [5]], [[1]])
    >>> round(float(gm.mixtures.fisher_rao(gm.Mixture([1, 0], p), gm.Mixture([0, 1], p))), 4)
    3.1416
    """
    a, b = _paired(a, b)
    squares = by_component(partial(shortest.fisher_rao, squared=True), a, b)
    return root_unless(squared, squared_join(a.weights, b.weights, squares))
