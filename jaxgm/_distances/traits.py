"""What a distance declares about itself. Tables, search and barycentres rely on nothing else."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxgm._types import Gaussian, Tangent

Metric = Callable[[Any, Any], Array]


class Stiffness(NamedTuple):
    """Estimates of the Hessian of d² / 2 at p, over the metric. A flat space has 1 for both.

    Attributes:
        mean: for a move of the mean.
        shape: for a change of the covariance that keeps its determinant.
    """

    mean: Any
    shape: Any


# From p, q, the relative error allowed and a memory: the two results of `log`, the stiffness, and
# the next memory.
Follow = Callable[[Gaussian, Gaussian, Any, Any], tuple[Array, Tangent, Stiffness, Any]]


class Geometry(NamedTuple):
    """A Riemannian metric, on batches. A velocity is in the frame where its base point is N(0, I).

    Attributes:
        log: from p, q and an `rtol`, their squared distance and the velocity at p towards q.
        exp: from p and a velocity, where it leads.
        inner: from p and two velocities, their inner product.
        euclidean_means: whether the means lie in a flat space apart, which those three leave out.
        follower: from q and an `rtol`, what a descent calls in place of `log`, as p moves by small
            steps, and the memory that it starts with.
    """

    log: Callable[[Gaussian, Gaussian, float], tuple[Array, Tangent]]
    exp: Callable[[Gaussian, Tangent], Gaussian]
    inner: Callable[[Gaussian, Tangent, Tangent], Array]
    euclidean_means: bool
    follower: Callable[[Gaussian, float], tuple[Follow, Any]]


class LowerBounds(NamedTuple):
    """Two tests that rule a pair out of a search, the cheaper first.

    Attributes:
        rough: a measure that is at most `rough_limit(d²)`.
        tight: a lower bound on d².
    """

    rough: Metric
    rough_limit: Callable[[Any], Any]
    tight: Metric


class Traits(NamedTuple):
    """The defaults are all that can be assumed of a user's function.

    Attributes:
        symmetric: whether the order of the arguments makes no difference.
        squared: whether the value is on the scale of a squared distance, as a divergence is.
        similarity: whether it is greater for nearer items.
        lower_bounds: for `nearest`.
        geometry: for `barycenter` and `kmeans`, which descend on it.
        centre: or else the barycentres of `merging.Groups`, in closed form.
        separable: whether the barycentre of diagonal Gaussians is that of each axis alone.
        only_diagonal: whether it is defined for no other Gaussians.
        spans_supports: whether it is finite between singular Gaussians with different supports.
        costly: whether one pair takes so long that a table must compute no spare ones.
        on_piece: its values for a `Piece` of a table. It also takes the number of pairs in the
            whole table, and the distance's own keywords.
        rtol: what a `partial` has bound, for `geometry.log`.
        declared: whether it is jaxgm's own, and so safe on threads. A user's function may not be.
    """

    symmetric: bool = False
    squared: bool = False
    similarity: bool = False
    lower_bounds: LowerBounds | None = None
    geometry: Geometry | None = None
    centre: Callable[[Any], Gaussian] | None = None
    separable: bool = False
    only_diagonal: bool = False
    spans_supports: bool = False
    costly: bool = False
    on_piece: Callable[..., Any] | None = None
    rtol: float | None = None
    declared: bool = False


# By identity. An attribute would be copied by `functools.wraps`, to a function that may differ.
_TRAITS: dict[int, Traits] = {}
DECLARED: list[Any] = []


def declare[F](*, symmetric: bool, **traits: Any) -> Callable[[F], F]:
    """Give the decorated distance these `Traits`."""

    def record(function: F) -> F:
        DECLARED.append(function)
        own = {"on_piece": vars(function).pop("on_piece", None)}  # From `formula`.
        _TRAITS[id(function)] = Traits(symmetric, **own | traits, declared=True)
        return function

    return record


def traits_of(metric: Any) -> Traits:
    """A `partial` that binds keywords keeps them, as far as a distance among those has them too."""
    if not isinstance(metric, partial) or metric.args:
        return _TRAITS.get(id(metric), Traits())
    own = traits_of(metric.func)
    involved = [own, *(traits_of(x) for x in metric.keywords.values() if callable(x))]
    return own._replace(
        symmetric=all(traits.symmetric for traits in involved),
        declared=all(traits.declared for traits in involved),
        squared=own.declared and bool(metric.keywords.get("squared", own.squared)),
        rtol=metric.keywords.get("rtol", own.rtol),
    )
