"""The log probability of points and their clusters, with the clusters' parameters integrated out.

A cluster's mean is drawn from the Gaussian of all the points, and its precision from a Wishart
distribution that is learnt from all the clusters. So a small cluster borrows the others' shape.
The partition is drawn from a Dirichlet process.

The columns are in B independent blocks of d: one block for full covariances, and blocks of one for
diagonal ones. So points are [B, d, n], and a covariance is [B, d, d].
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its modules load when first used, so `import jaxgm` does not wait for them.

from jaxgm._types.density import log_normal

_ZOOM = 3.0 / 4 ** np.arange(5)  # The steps of the grids on which the prior is sought, in logs.
_GRID = np.arange(-2, 3)
_RIDGE = 16 * np.finfo(float).eps
_LEAST_LEFT = 1e-3  # Of a determinant, once a point is taken out.
_TAIL = 4  # In mean squares: a mean's prior is normal up to about this.
_TOLL = 2.5  # In nats for each column. See `Whole.log_prior`.

# Log densities, from clusters, points' squared distances from them, and their shares of the points.
Predictive = Callable[[Any, np.ndarray, np.ndarray], np.ndarray]


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """With a ridge at the level of rounding, which a far outlier can make larger than the floor."""
    d = matrices.shape[-1]
    if d == 1:
        return np.sqrt(matrices)
    return np.linalg.cholesky(matrices * (1 + _RIDGE * d * np.eye(d)))


def _log_det(matrices: np.ndarray) -> np.ndarray:
    """Of the whole block-diagonal matrix."""
    return 2 * np.log(cholesky(matrices).diagonal(0, -2, -1)).sum((-2, -1))


def whitener(matrices: np.ndarray) -> np.ndarray:
    """An upper triangle is inverted without pivoting, so the columns' units cannot matter."""
    factors = cholesky(matrices)
    return np.linalg.inv(factors.mT).mT if matrices.shape[-1] > 1 else 1 / factors


def log_density(white: np.ndarray, squares: Any) -> Any:
    """Of a normal distribution with this `whitener`, at this squared distance from its mean."""
    diagonal = white.diagonal(0, -2, -1)
    return log_normal(squares, -np.log(diagonal).sum((-2, -1)), math.prod(diagonal.shape[-2:]))


def _outer(x: np.ndarray) -> np.ndarray:
    return x[..., :, None] * x[..., None, :]


def _each(x: Any) -> np.ndarray:
    """A number for each cluster, to multiply its matrix by."""
    return np.asarray(x)[..., None, None, None]


class Clusters(NamedTuple):
    sizes: np.ndarray  # [K], in points.
    means: np.ndarray  # [K, B, d].
    scatters: np.ndarray  # [K, B, d, d]: Σ (x - mean)(x - mean)ᵀ.

    @property
    def freedom(self) -> np.ndarray:
        """The degrees of freedom of each scatter."""
        return np.maximum(self.sizes - 1, 0)

    def merged(self, i: np.ndarray, j: np.ndarray) -> "Clusters":
        """One for each pair (i, j)."""
        sizes, step = self.sizes[i] + self.sizes[j], self.means[j] - self.means[i]
        share = self.sizes[j] / sizes
        between = _each(self.sizes[i] * share) * _outer(step)
        means = self.means[i] + share[:, None, None] * step
        return Clusters(sizes, means, self.scatters[i] + self.scatters[j] + between)


class Whole(NamedTuple):
    """What every partition of the same points shares."""

    n: int
    mean: np.ndarray
    whitener: np.ndarray
    floor: np.ndarray  # The covariance of each point about its recorded value.

    @classmethod
    def of(cls, x: np.ndarray, floor: np.ndarray) -> "Whole":
        mean, blur = x.mean(-1), floor[..., None] * np.eye(x.shape[1])
        centred = x - mean[..., None]
        return cls(x.shape[-1], mean, whitener(centred @ centred.mT / x.shape[-1] + blur), blur)

    def scatters(self, clusters: Clusters) -> np.ndarray:
        return clusters.scatters + _each(clusters.freedom) * self.floor

    def log_prior(self, sizes: np.ndarray) -> np.ndarray:
        """Each cluster's term for a Dirichlet process of concentration 1 / n, less a toll.

        Real clusters have heavier tails than a Gaussian. The toll keeps fewer points than there are
        columns from founding a cluster on that alone.
        """
        dim = self.mean.size
        toll = _TOLL * dim**2 / (dim + sizes)
        return scipy.special.gammaln(np.maximum(sizes, 1)) - math.log(self.n) - toll


def _log_gamma_ratio(nu: Any, freedom: np.ndarray, d: int) -> np.ndarray:
    """log Γ_d((ν + freedom) / 2) - log Γ_d(ν / 2), less the powers of π."""
    halves = (np.asarray(nu)[..., None] - np.arange(d)) / 2
    return (
        scipy.special.gammaln(halves + freedom[..., None] / 2) - scipy.special.gammaln(halves)
    ).sum(-1)


def _log_occam(nu: Any, freedom: np.ndarray, blocks: int, d: int) -> Any:
    """What it costs to have learnt the prior's shape from the points."""
    informed = (nu * freedom / (nu + freedom)).sum(-1)
    return -blocks * d * (d + 1) / 4 * np.log1p(informed / d)


class Prior(NamedTuple):
    """A precision is Wishart, with ν degrees of freedom and the mean `shape`⁻¹."""

    whole: Whole
    nu: float
    shape: np.ndarray

    @classmethod
    def learnt(cls, whole: Whole, clusters: Clusters) -> "Prior":
        """A multiple of the pooled covariance, with the multiple and the ν of most evidence."""
        scatters, freedom = whole.scatters(clusters), clusters.freedom
        blocks, d = whole.mean.shape
        pooled = (scatters.sum(0) + whole.floor) / (freedom.sum() + 1)
        white = whitener(pooled)
        spectra = np.linalg.eigvalsh(white @ scatters @ white.mT).reshape(len(freedom), -1).clip(0)
        log_excess, log_multiple = 4.0, -3.0
        for step in _ZOOM:
            excess, multiple = log_excess + step * _GRID, log_multiple + step * _GRID
            nu = d + 1 + np.exp(excess)[:, None]
            weight = nu * np.exp(multiple)
            growth = np.log1p(spectra / weight[..., None, None]).sum(-1)
            score = -((nu + freedom)[:, None] * growth).sum(-1) / 2
            score -= blocks * d * freedom.sum() * np.log(weight) / 2
            rest = blocks * _log_gamma_ratio(nu, freedom, d).sum(-1)
            score += (rest + _log_occam(nu, freedom, blocks, d))[:, None]
            i, j = divmod(score.argmax(), len(_GRID))
            log_excess, log_multiple = excess[i], multiple[j]
        return cls(whole, d + 1 + math.exp(log_excess), math.exp(log_multiple) * pooled)

    def _updated(self, clusters: Clusters) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's Wishart posterior: its degrees of freedom and its inverse scale."""
        return self.nu + clusters.freedom, self.nu * self.shape + self.whole.scatters(clusters)

    def scores(self, clusters: Clusters) -> np.ndarray:
        """Each cluster's term of the evidence."""
        whole, sizes, (nu, scale) = self.whole, clusters.sizes, self._updated(clusters)
        blocks, d = whole.mean.shape
        of_scatter = (self.nu * _log_det(self.nu * self.shape) - nu * _log_det(scale)) / 2
        of_scatter += blocks * _log_gamma_ratio(self.nu, clusters.freedom, d)
        of_scatter -= blocks * d * clusters.freedom * math.log(math.pi) / 2
        offsets = whole.whitener @ (clusters.means - whole.mean)[..., None]
        # With heavier tails, or a far outlier would gain by joining any point at all.
        tail = _TAIL * (blocks * d + 1)
        squares = tail * np.log1p((offsets**2).sum((1, 2, 3)) / tail)
        of_mean = np.minimum(sizes, 1) * log_density(whole.whitener, squares)
        of_mean -= blocks * d * np.log(clusters.freedom + 1) / 2
        return of_scatter + of_mean + whole.log_prior(sizes)

    def shared_score(self, clusters: Clusters) -> float:
        """The rest of the evidence."""
        occam = _log_occam(self.nu, clusters.freedom, *self.whole.mean.shape)
        return occam - math.lgamma(self.whole.n)

    def predictive(self, clusters: Clusters) -> tuple[np.ndarray, Predictive]:
        """The whiteners, and each cluster's weighted density of one more point, which is Student's.

        A point that a cluster holds is first taken out of it, or a small cluster would keep all
        that it began with. The blocks share one distance, their mean. That is exact for one block.
        """
        (nu, scale), (blocks, d) = self._updated(clusters), self.whole.mean.shape
        white, sizes = whitener(scale), np.maximum(clusters.sizes, 1.01)
        blur = (white**2 * np.linalg.diagonal(self.whole.floor)[:, None]).sum((1, 2, 3))
        # [2, K]: for a point that is not held, and for one that is.
        sign, held = np.array([[1], [-1]]), np.array([[0], [1]])
        others, half = sizes - held, (nu + 1 - held) / 2
        peaks = scipy.special.gammaln(half) - scipy.special.gammaln(half - d / 2)
        peaks = blocks * (peaks - d / 2 * np.log1p(1 / others))
        peaks += np.log(others) + log_density(white, 0)
        slopes, powers = sign * sizes / (sizes + sign) / blocks, -sign * blocks * (nu + sign) / 2

        def log_density_of(k: Any, squares: np.ndarray, shares: np.ndarray) -> np.ndarray:
            growth = np.maximum(slopes.take(k, 1) * (squares + blur[k]), _LEAST_LEFT - 1)
            outside, inside = peaks.take(k, 1) + powers.take(k, 1) * np.log1p(growth)
            return outside + shares * (inside - outside)

        return white, log_density_of

    def covariances(self, clusters: Clusters) -> np.ndarray:
        return posterior_mean(self.nu, self.shape, clusters.freedom, self.whole.scatters(clusters))


def posterior_mean(
    nu: float, shape: np.ndarray, freedom: np.ndarray, scatters: np.ndarray
) -> np.ndarray:
    """Of each covariance, under a `Prior` with this ν and shape."""
    return (nu * shape + scatters) / _each(nu + freedom - shape.shape[-1] - 1)
