"""Distances between mixtures of Gaussians. docs/mixtures.md says which to use when."""

from ._hellinger import bounds, hellinger
from ._interpolate import interpolate
from ._kl import kl
from ._overlap import cauchy_schwarz, l2, log_overlap, responsibility
from ._paired import covariance_distance, dodson, mean_distance, paired_distance
from ._projection import project, projected_distance
from ._reduce import reduce
from ._shortest.distance import Solution, fisher_rao, geodesic, solve
from ._transport import transport, transport_plan

__all__ = [
    "Solution",
    "bounds",
    "cauchy_schwarz",
    "covariance_distance",
    "dodson",
    "fisher_rao",
    "geodesic",
    "hellinger",
    "interpolate",
    "kl",
    "l2",
    "log_overlap",
    "mean_distance",
    "paired_distance",
    "project",
    "projected_distance",
    "reduce",
    "responsibility",
    "solve",
    "transport",
    "transport_plan",
]
