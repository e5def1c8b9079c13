"""Points that are shared among clusters. Each cluster holds only the points that are near it."""

from functools import cached_property, reduce
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its modules load when first used, so `import jaxgm` does not wait for them.

from .._neighbors import among_themselves, in_numpy
from . import cuts
from .evidence import Clusters, Predictive, Prior, Whole, log_density, whitener

_LEAST_SHARE = 1e-6  # A cluster lets go of a point that it has less of.
_NEIGHBOURS = 6  # The clusters that each may merge with.


class Members(NamedTuple):
    rows: np.ndarray
    shares: np.ndarray


class Sample(NamedTuple):
    x: np.ndarray  # [n, B, d].
    whole: Whole
    covariance: str

    @classmethod
    def of(cls, points: np.ndarray, floor: np.ndarray, covariance: str) -> "Sample":
        blocks = (1, -1) if covariance == "full" else (-1, 1)
        x = points.reshape(len(points), *blocks)
        return cls(x, Whole.of(x.transpose(1, 2, 0), floor.reshape(blocks)), covariance)


def _greatest(rows: np.ndarray, values: np.ndarray, n: int) -> np.ndarray:
    """Of the values for each of n rows."""
    greatest = np.full(n, -np.inf)
    np.maximum.at(greatest, rows, values)
    return greatest


class Partition:
    def __init__(self, sample: Sample, members: list[Members], prior: Prior | None = None) -> None:
        """The prior is learnt from these clusters, unless it is given."""
        self.sample, self.members = sample, members
        self.clusters = Clusters(*map(np.array, zip(*map(self._moments, members), strict=True)))
        self._given = prior

    @classmethod
    def whole(cls, sample: Sample) -> "Partition":
        return cls(sample, [Members(np.arange(len(sample.x)), np.ones(len(sample.x)))])

    def __len__(self) -> int:
        return len(self.members)

    def _moments(self, members: Members) -> tuple[float, np.ndarray, np.ndarray]:
        x, shares = self.sample.x.take(members.rows, 0).transpose(1, 2, 0), members.shares
        size = shares.sum()
        mean = x @ shares / size
        x = x - mean[..., None]
        return size, mean, x * shares @ x.mT

    @cached_property
    def prior(self) -> Prior:
        return self._given or Prior.learnt(self.sample.whole, self.clusters)

    @cached_property
    def _flat(self) -> Members:
        return Members(*map(np.concatenate, zip(*self.members, strict=True)))

    @cached_property
    def scores(self) -> np.ndarray:
        return self.prior.scores(self.clusters)

    @cached_property
    def evidence(self) -> float:
        """A variational lower bound on the log probability of the points."""
        entropy = scipy.special.entr(self._flat.shares).sum()
        return float(self.scores.sum() + self.prior.shared_score(self.clusters) + entropy)

    def _squares(self, white: np.ndarray, k: int, rows: Any = slice(None)) -> np.ndarray:
        """‖white (x - mean)‖², for the cluster k."""
        z = (self.sample.x[rows] - self.clusters.means[k]).transpose(1, 2, 0)
        z = white[k] @ z if z.shape[1] > 1 else white[k] * z
        return np.einsum("bdn,bdn->n", z, z)

    def log_likelihood(self) -> float:
        """The mean log density of the points, under the mixture that this stands for."""
        white, sizes = whitener(self.prior.covariances(self.clusters)), self.clusters.sizes
        peaks = np.log(sizes / sizes.sum()) + log_density(white, 0)
        each = (peaks[k] - self._squares(white, k) / 2 for k in range(len(self)))
        return float(reduce(np.logaddexp, each).mean())

    def _weighed(self, white: np.ndarray, logs: Predictive) -> tuple[np.ndarray, ...]:
        """For each pair of a cluster and a point that it holds: both, and the log density."""
        owners = np.repeat(np.arange(len(self)), [len(rows) for rows, _ in self.members])
        squares = [self._squares(white, k, rows) for k, (rows, _) in enumerate(self.members)]
        rows, shares = self._flat
        return owners, rows, logs(owners, np.concatenate(squares), shares)

    def stepped(self, *, learn: bool = False) -> "Partition":
        """Share out the points again, among those that hold them. It may `learn` the prior too."""
        owners, rows, logs = self._weighed(*self.prior.predictive(self.clusters))
        terms = np.exp(logs - _greatest(rows, logs, len(self.sample.x))[rows])
        # A cluster lives while it is some point's best.
        kept = (terms > _LEAST_SHARE) & (np.bincount(owners, terms == 1) > 0)[owners]
        owners, rows, terms = owners[kept], rows[kept], terms[kept]
        shares = terms / np.bincount(rows, terms)[rows]
        ends = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(rows)]
        members = [Members(rows[i:j], shares[i:j]) for i, j in pairwise(ends)]
        return Partition(self.sample, members, None if learn else self.prior)

    def reopened(self) -> "Partition":
        """A step for which each cluster takes up all the points that are now near it."""
        n, (white, logs) = len(self.sample.x), self.prior.predictive(self.clusters)
        _, rows, held = self._weighed(white, logs)
        least = _greatest(rows, held, n) + np.log(_LEAST_SHARE)
        members = []
        for k, (rows, shares) in enumerate(self.members):
            shares = np.bincount(rows, shares, n)
            is_near = logs([k], self._squares(white, k), shares) > least
            (rows,) = np.nonzero(is_near | (shares > 0))
            members.append(Members(rows, shares[rows]))
        return Partition(self.sample, members, self.prior).stepped()

    def _joined(self, i: int, j: int) -> tuple[Members, float]:
        """The members of both, and the entropy that is lost."""
        rows, shares = map(np.concatenate, zip(self.members[i], self.members[j], strict=True))
        rows, places = np.unique(rows, return_inverse=True)
        joined = np.bincount(places, shares)
        return Members(rows, joined), scipy.special.entr(shares).sum() - scipy.special.entr(
            joined
        ).sum()

    def _near_pairs(self) -> np.ndarray:
        """[2, pairs], by the distance between means in the prior's metric."""
        z = (whitener(self.prior.shape) @ self.clusters.means[..., None]).reshape(len(self), -1)
        near = among_themselves(in_numpy, z, min(len(self), _NEIGHBOURS + 1))
        i, j = np.broadcast_arrays(np.arange(len(self))[:, None], near)
        codes = np.unique((np.minimum(i, j) * len(self) + np.maximum(i, j))[i != j])
        return np.array(divmod(codes, len(self)))

    def merged(self, least: int) -> "Partition":
        """Merge the pairs that gain, each cluster once, and up to `least` of them in any case."""
        (i, j), scores = self._near_pairs(), self.scores
        # The entropy that a merge loses is slower to find, so these bounds choose the pairs.
        bounds = self.prior.scores(self.clusters.merged(i, j)) - scores[i] - scores[j]
        taken: set[int] = set()
        merges: list[tuple[float, tuple[int, int], Members]] = []
        for place in np.argsort(-bounds):
            if bounds[place] <= 0 and len(merges) >= least:
                break
            if taken.isdisjoint(pair := (int(i[place]), int(j[place]))):
                members, lost = self._joined(*pair)
                merges.append((bounds[place] - lost, pair, members))
                taken.update(pair)
        merges.sort(key=lambda merge: -merge[0])
        del merges[max(least, sum(gain > 0 for gain, _, _ in merges)) :]
        gone = {k for _, pair, _ in merges for k in pair}
        rest = [members for k, members in enumerate(self.members) if k not in gone]
        return Partition(self.sample, rest + [members for _, _, members in merges])

    def split(self, least: int, *, soft: bool) -> tuple["Partition", np.ndarray]:
        """Cut each cluster of `least` points or more. Also says which each part came from.

        If `soft`, either half may regain any of the points. If not, the cuts are more even.
        """
        x, floor = self.sample.x, np.linalg.diagonal(self.sample.whole.floor).ravel()

        def parts(rows: np.ndarray, shares: np.ndarray) -> list[Members]:
            side, own = np.zeros(len(rows), bool), shares > 0.5
            if own.sum() >= least:
                side[own] = cuts.halves(x[rows[own]].reshape(own.sum(), -1).T, floor, even=not soft)
            if not side.any():
                return [Members(rows, shares)]
            if soft:
                return [Members(rows, shares * np.where(own, half, 0.5)) for half in (side, ~side)]
            return [Members(rows[half], shares[half]) for half in (side, ~side)]

        found = [parts(*members) for members in self.members]
        parents = np.repeat(np.arange(len(self)), [len(each) for each in found])
        return Partition(self.sample, list(chain(*found))), parents

    def refined(
        self, finer: list[Members], parents: np.ndarray, chosen: np.ndarray
    ) -> list[Members]:
        """The members, with the `chosen` clusters replaced by their parts among the `finer`."""
        return [*compress(self.members, ~chosen), *compress(finer, chosen[parents])]
