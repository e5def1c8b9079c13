"""Exact, differentiable and fast distances between multivariate Gaussians, in JAX."""

from jaxgm import fit, interop, mixtures, plot, study
from jaxgm._collections.barycenter import barycenter
from jaxgm._collections.kmeans import Clustering, kmeans
from jaxgm._collections.nearest import nearest
from jaxgm._collections.pairwise import pairwise
from jaxgm._distances.bounds import bounds, calvo_oller, chord
from jaxgm._distances.divergences import (
    bhattacharyya,
    hellinger,
    jeffreys,
    kl,
    log_overlap,
    wasserstein,
)
from jaxgm._distances.dodson import covariance_distance, dodson, mean_distance, mean_norm
from jaxgm._gaussian import Gaussian
from jaxgm._geodesics.eriksen import eriksen_matrix, exp, inner, norm
from jaxgm._geodesics.riemannian import riemannian
from jaxgm._geodesics.shooting import shoot
from jaxgm._geodesics.shortest import fisher_rao, geodesic, log, solve
from jaxgm._geodesics.solution import Solution, Status
from jaxgm._mixture import Mixture
from jaxgm._tangent import Tangent

__version__ = "0.3.0"

__all__ = [
    "Clustering",
    "Gaussian",
    "Mixture",
    "Solution",
    "Status",
    "Tangent",
    "barycenter",
    "bhattacharyya",
    "bounds",
    "calvo_oller",
    "chord",
    "covariance_distance",
    "dodson",
    "eriksen_matrix",
    "exp",
    "fisher_rao",
    "fit",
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
    "study",
    "wasserstein",
]
