"""Distances between mixtures of Gaussians. docs/mixtures.md says which to use when."""

from jaxgm.mixtures._kl import kl
from jaxgm.mixtures._overlap import cauchy_schwarz, l2, log_overlap, responsibility
from jaxgm.mixtures._paired import covariance_distance, dodson, fisher_rao, mean_distance
from jaxgm.mixtures._projection import project, projected_distance
from jaxgm.mixtures._reduce import reduce
from jaxgm.mixtures._transport import transport, transport_plan

__all__ = [
    "cauchy_schwarz",
    "covariance_distance",
    "dodson",
    "fisher_rao",
    "kl",
    "l2",
    "log_overlap",
    "mean_distance",
    "project",
    "projected_distance",
    "reduce",
    "responsibility",
    "transport",
    "transport_plan",
]
