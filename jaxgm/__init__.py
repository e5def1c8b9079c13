"""Exact, differentiable and fast distances between multivariate Gaussians, in JAX."""

from jaxgm import fit, interop, mixtures, plot, study
from jaxgm._collections.barycenter import barycenter
from jaxgm._collections.kmeans import Clustering, kmeans
from jaxgm._collections.nearest import nearest
from jaxgm._collections.pairwise import pairwise
from jaxgm._distances.bounds import arc, bounds, calvo_oller, chord
from jaxgm._distances.divergences import bhattacharyya, hellinger, jeffreys, kl, log_overlap
from jaxgm._distances.dodson import covariance_distance, dodson, mean_distance, mean_norm
from jaxgm._distances.wasserstein import wasserstein
from jaxgm._geometry.axis_by_axis import diagonal_fisher_rao
from jaxgm._geometry.coordinates import coordinates, from_coordinates, whiten
from jaxgm._geometry.eriksen import eriksen_matrix, exp
from jaxgm._geometry.fisher_rao.distance import fisher_rao, geodesic, log, solve
from jaxgm._geometry.metric import inner, norm
from jaxgm._geometry.riemannian import riemannian
from jaxgm._geometry.shooting import shoot
from jaxgm._geometry.solution import Solution, Status
from jaxgm._types import DiagonalGaussian, Gaussian, Mixture, Tangent, stack

__version__ = "0.3.0"

__all__ = [
    "Clustering",
    "DiagonalGaussian",
    "Gaussian",
    "Mixture",
    "Solution",
    "Status",
    "Tangent",
    "arc",
    "barycenter",
    "bhattacharyya",
    "bounds",
    "calvo_oller",
    "chord",
    "coordinates",
    "covariance_distance",
    "diagonal_fisher_rao",
    "dodson",
    "eriksen_matrix",
    "exp",
    "fisher_rao",
    "fit",
    "from_coordinates",
    "geodesic",
    "hellinger",
    "inner",
    "interop",
    "jeffreys",
    "kl",
    "kmeans",
    "log",
    "log_overlap",
    "mean_distance",
    "mean_norm",
    "mixtures",
    "nearest",
    "norm",
    "pairwise",
    "plot",
    "riemannian",
    "shoot",
    "solve",
    "stack",
    "study",
    "wasserstein",
    "whiten",
]
