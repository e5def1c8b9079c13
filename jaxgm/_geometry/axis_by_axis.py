"""The Fisher-Rao distance among diagonal Gaussians, which is a product of hyperbolic planes."""

from jax import Array

from jaxgm._distances.diagonal import summed
from jaxgm._distances.formula import formula
from jaxgm._distances.lift import length_slope
from jaxgm._distances.pair import whiten
from jaxgm._distances.traits import declare, traits_of
from jaxgm._linalg.scalars import root_unless
from jaxgm._types import Gaussian, as_diagonal
from .fisher_rao.distance import fisher_rao


@formula(diagonal=summed)
def _of_each_axis(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """2 arccosh² κ, in a form that is smooth and accurate at κ = 1."""
    [mean], [[scale]] = whiten(p, q)
    excess = (mean * mean / 2 + (scale - 1) ** 2) / (2 * abs(scale))  # κ - 1.
    slope = length_slope(1 + excess)
    return root_unless(squared, (excess * slope) * ((excess + 2) * slope) / 8)


@declare(
    symmetric=True,
    geometry=traits_of(fisher_rao).geometry,
    separable=True,
    only_diagonal=True,
    on_piece=vars(_of_each_axis)["on_piece"],
)
def diagonal_fisher_rao(p: Gaussian, q: Gaussian, squared: bool = False) -> Array:
    """The length of the shortest path that stays diagonal: √Σ dᵢ², over the axes' own distances.

    It is a closed form and a metric. It is never below `fisher_rao`, whose path may pass through
    correlated Gaussians, and equals it if the means differ on one axis at most.
    """
    return _of_each_axis(as_diagonal("p", p), as_diagonal("q", q), squared)
