"""The search for the partition of most evidence: cut too finely, merge back, and cut again."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from .partition import Partition, Sample

_LEADERS = 3  # The models that are kept, to report.
_FIRST_COUNT = 32  # The first cuts make this many clusters at least, if each has as many points.
_LEAST_TO_CUT = 16  # At first. Later, any cluster with two points for each half is cut.
_CROWDED_DIMENSION = 3  # Up to this, a lattice of clusters shows nothing until it is resolved.
_PATIENCE = 2  # Merges that lose, before the rest are given up.
_ROUNDS = 12
_STEPS, _LAST_STEPS = 6, 100
_SLIGHT, _LAST_SLIGHT = 1, 0.02  # A step that gains fewer nats is the last.

_evidence = attrgetter("evidence")


def _settled(partition: Partition, target: float, steps: int, slight: float) -> Partition:
    """By EM, which stops early if its pace would not reach the `target` evidence."""
    for step in range(steps):
        before, partition = partition, partition.stepped(learn=step % 4 == 3)
        pace = partition.evidence - before.evidence
        if pace < max(slight, (target - partition.evidence) / (2 * steps)):
            break
    return partition


def _pruned(levels: list[Partition], parents: list[np.ndarray]) -> Partition:
    """The best choice of clusters from all the levels of a tree, under a weak prior."""
    last = levels[-1]
    prior = last.prior._replace(nu=last.prior.shape.shape[-1] + 2)
    members, values, owners = last.members, prior.scores(last.clusters), np.arange(len(last))
    for level, above in zip(levels[-2::-1], parents[::-1], strict=True):
        whole, apart = prior.scores(level.clusters), np.bincount(above, values)
        owners, values, chosen = above[owners], np.maximum(whole, apart), apart > whole
        members = level.refined(members, owners, chosen)
        owners = np.r_[np.flatnonzero(~chosen), owners[chosen[owners]]]
    return Partition(last.sample, members)


def _cut_finely(one: Partition, most: int) -> Partition:
    """Halve every cluster, again and again, until one level past that of most evidence."""
    n, dim = len(one.sample.x), one.sample.x[0].size
    enough, levels, parents = min(_FIRST_COUNT, n // _FIRST_COUNT), [one], []
    peak = chosen = one
    while len(levels[-1]) <= most and len(levels) <= 2 * n.bit_length():
        wanted = chosen is peak or len(chosen) < enough
        if not wanted and dim > _CROWDED_DIMENSION:
            break
        finer, above = levels[-1].split(_LEAST_TO_CUT, soft=False)
        if len(finer) == len(levels[-1]):
            break
        levels, parents, peak = [*levels, finer], [*parents, above], max(peak, finer, key=_evidence)
        chosen = finer if wanted or peak is finer else chosen
    pruned = _pruned(levels, parents)
    return pruned if len(pruned) > len(chosen) and pruned.evidence > peak.evidence else chosen


def _with_one_more(coarse: Partition, finer: Partition, parents: np.ndarray) -> Partition:
    """With only the cut that gains most."""
    apart = np.bincount(parents, coarse.prior.scores(finer.clusters))
    gains = np.where(
        np.bincount(parents) > 1, apart - coarse.prior.scores(coarse.clusters), -np.inf
    )
    chosen = np.arange(len(coarse)) == gains.argmax()
    return Partition(coarse.sample, coarse.refined(finer.members, parents, chosen))


class Search:
    """For at most so many clusters. `count` is called for each model that is weighed."""

    def __init__(self, most: int, count: Callable[[], Any]) -> None:
        self.most, self.count = most, count
        self.leaders: list[Partition] = []

    def _note(self, partition: Partition) -> Partition:
        """The leaders are the best few, with one for each count and kind."""
        self.count()
        if len(partition) <= self.most:
            ranked = sorted([*self.leaders, partition], key=_evidence)
            best = {(len(p), p.sample.covariance): p for p in ranked}
            self.leaders = sorted(best.values(), key=_evidence, reverse=True)[:_LEADERS]
        return partition

    def _merged_back(self, partition: Partition) -> Partition:
        """The best on the way down."""
        while len(partition) > self.most:
            partition = partition.stepped().merged(len(partition) - self.most)
        best = partition = self._note(_settled(partition, -np.inf, _STEPS, _SLIGHT))
        losses = 0
        while len(partition) > 1 and losses < _PATIENCE:
            partition = self._note(_settled(partition.merged(1), best.evidence, _STEPS, _SLIGHT))
            best, losses = (
                (partition, 0) if partition.evidence > best.evidence else (best, losses + 1)
            )
        return best

    def _improved(self, best: Partition) -> Partition:
        """Cut every cluster and merge back, for as long as that finds more."""
        for _ in range(_ROUNDS):
            best = self._note(best.stepped(everywhere=True))
            finer, parents = best.split(4, soft=True)
            one_more = _settled(
                _with_one_more(best, finer, parents), best.evidence, _STEPS, _SLIGHT
            )
            found = max(self._note(one_more), self._merged_back(finer), key=_evidence)
            needed = _SLIGHT if len(found) != len(best) else 10 * _SLIGHT
            best, gain = max(best, found, key=_evidence), found.evidence - best.evidence
            if gain < needed:
                break
        return best

    def run(self, samples: list[Sample]) -> list[Partition]:
        """The leaders. Each later kind of covariance starts from the best clusters so far."""
        one = self._note(Partition.whole(samples[0]))
        self._merged_back(_cut_finely(one, self.most).stepped(everywhere=True))
        best = self._improved(self.leaders[0])
        for sample in samples[1:]:
            other = self._note(Partition(sample, best.members))
            # The first kind may have fitted these clusters to its own needs.
            if other.evidence > best.evidence - 20 - len(sample.x) / 10:
                self._improved(self._merged_back(other))
        for leader in self.leaders:
            target = self.leaders[0].evidence
            self._note(_settled(leader.stepped(learn=True), target, _LAST_STEPS, _LAST_SLIGHT))
        return self.leaders
