"""What a study measures, on Gaussians and on mixtures."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxgm import mixtures
from jaxgm._distances.bounds import arc, calvo_oller, chord
from jaxgm._distances.divergences import jeffreys
from jaxgm._distances.dodson import dodson
from jaxgm._distances.wasserstein import wasserstein
from jaxgm._geometry.fisher_rao.distance import fisher_rao
from jaxgm._geometry.shooting import shoot
from jaxgm._types import Gaussian, Mixture
from jaxgm.mixtures._join import squared_join

Measure = Callable[[Any, Any], Array | np.ndarray]

# Smaller Gaussians are padded to this dimension for a cross-check, so that `shoot` compiles once.
_CHECK_DIMENSION = 5
_SEARCH_TOLERANCE = 0.02  # Above the usual error of a search between overlapping mixtures.


class Kind(NamedTuple):
    """`approximations` holds each one's title and function. Dodson's D comes first.

    `tolerance` is the relative error of the exact distance, where that is more than rounding.
    """

    noun: str
    approximations: dict[str, tuple[str, Measure]]
    solvers: dict[str, Measure]
    checkers: dict[str, Measure]
    tolerance: float = 0.0


def _shot(p: Gaussian, q: Gaussian) -> Array:
    return shoot(p, q).distance


def _padded(p: Gaussian, k: int) -> Gaussian:
    """With independent standard normal variables added up to `k`, which changes no distance."""
    mean = np.zeros((len(p), k), p.dtype)
    chol = np.tile(np.eye(k, dtype=p.dtype), (len(p), 1, 1))
    mean[:, : p.dim], chol[:, : p.dim, : p.dim] = p.mean, p.chol
    return Gaussian._unchecked(mean, chol)


def _padded_shot(p: Gaussian, q: Gaussian) -> Array:
    return _shot(*(_padded(x, max(x.dim, _CHECK_DIMENSION)) for x in (p, q)))


def components_of(a: Mixture) -> list[Gaussian]:
    """The component at each position of a batch of mixtures."""
    if isinstance(a.components, tuple):
        return list(a.components)
    return [a.components[..., i] for i in range(a.n_components)]


def _mixture_shot(a: Mixture, b: Mixture) -> np.ndarray:
    distances = np.stack(list(map(_padded_shot, components_of(a), components_of(b))), -1)
    return np.sqrt(jax.jit(squared_join)(a.weights, b.weights, distances**2))


def _hellinger_angle(a: Mixture, b: Mixture) -> np.ndarray:
    return 4 * np.arcsin(np.asarray(mixtures.hellinger(a, b)) / 2**0.5)


def _root_of_kl(a: Mixture, b: Mixture) -> np.ndarray:
    """On the scale of the exact distance."""
    return np.sqrt(2 * np.asarray(mixtures.kl(a, b)))


# Where each component has a dimension of its own, the second of these is the exact distance.
_OF_OVERLAPPING: dict[str, tuple[str, Measure]] = {
    "hellinger": ("Hellinger angle", _hellinger_angle),
    "paired_distance": ("paired distance", mixtures.paired_distance),
    "kl": ("sqrt(2 KL)", _root_of_kl),
    "transport": ("transport", mixtures.transport),
}
_IN_ONE_SPACE = "kl", "transport"
_MIXTURE_SOLVERS: dict[str, Measure] = {"solve": mixtures.fisher_rao, "shoot": _mixture_shot}
KINDS = {
    "gaussians": Kind(
        "Gaussians",
        {
            "dodson": ("Dodson's D", dodson),
            "arc": ("arc", arc),
            "chord": ("chord", chord),
            "calvo_oller": ("Calvo-Oller", calvo_oller),
            "sqrt_jeffreys": ("sqrt(Jeffreys)", lambda p, q: np.sqrt(np.asarray(jeffreys(p, q)))),
            "wasserstein": ("Wasserstein", wasserstein),
        },
        {"solve": fisher_rao, "shoot": _shot},
        {"solve": fisher_rao, "shoot": _padded_shot},
    ),
    "mixtures": Kind(
        "mixtures",
        {
            "dodson": ("Dodson's D (13 + 14)", mixtures.dodson),
            "mean_distance": ("means (13)", mixtures.mean_distance),
            "covariance_distance": ("covariances (14)", mixtures.covariance_distance),
            "projected_distance": ("projection (17)", mixtures.projected_distance),
        }
        | _OF_OVERLAPPING,
        _MIXTURE_SOLVERS,
        _MIXTURE_SOLVERS,
    ),
}


def overlap(items: Gaussian | Mixture) -> bool:
    """Whether these are mixtures whose exact distance needs a search."""
    return isinstance(items, Mixture) and len(set(items.dims)) < items.n_components


def measures_for(items: Gaussian | Mixture) -> Kind:
    """What applies to this set. Only one solver searches, so its check is the way back."""
    if isinstance(items, Gaussian):
        return KINDS["gaussians"]
    kind, left_out = KINDS["mixtures"], tuple(_OF_OVERLAPPING)
    if overlap(items):
        left_out = _IN_ONE_SPACE if len(set(items.dims)) > 1 else ()
        kind = kind._replace(
            solvers={"solve": mixtures.fisher_rao},
            checkers={"reverse": lambda a, b: mixtures.fisher_rao(b, a)},
            tolerance=_SEARCH_TOLERANCE,
        )
    kept = {name: x for name, x in kind.approximations.items() if name not in left_out}
    return kind._replace(approximations=kept)
