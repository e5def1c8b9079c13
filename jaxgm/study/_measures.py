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


class Kind(NamedTuple):
    """`approximations` holds each one's title and function. Dodson's D comes first."""

    noun: str
    approximations: dict[str, tuple[str, Measure]]
    solvers: dict[str, Measure]
    checkers: dict[str, Measure]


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
        },
        _MIXTURE_SOLVERS,
        _MIXTURE_SOLVERS,
    ),
}


def titles(summary: dict[str, Any]) -> dict[str, str]:
    """The title of each approximation in a study's summary."""
    return {name: title for name, (title, _) in KINDS[summary["kind"]].approximations.items()}
