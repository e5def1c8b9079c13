"""The search for the partition of most evidence: cut too finely, merge back, and cut again."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from .partition import Partition, Sample

_LEADERS = 3  # The models that are kept, to report.
_FIRST_COUNT = 32  # The first cuts make this many clusters at least, if each has as many points.
_LEAST_TO_CUT = 16  # At first. Later, any cluster with two points for each half is cut.
_CROWDED_DIMENSION = 3  # Past this, the first cuts of a crowd gain.
_PATIENCE = 2  # Merges that lose, before the rest are given up. So does one that loses clearly.
_CLEAR, _CLEAR_A_POINT = 20, 0.02  # A clear difference: so many nats, and so many for each point.
_ROUNDS = 12  # Of cutting and merging back.
_STEPS, _LAST_STEPS = 6, 100  # Of EM: between merges, and at the end.
_SLIGHT, _LAST_SLIGHT = 1, 0.02  # A step that gains fewer nats is the last.

_evidence = attrgetter("evidence")


def _clearly_beats(first: Partition, second: Partition) -> bool:
    return first.evidence - second.evidence > _CLEAR + _CLEAR_A_POINT * len(first.sample.x)


def _is_the_same(first: Partition, second: Partition) -> bool:
    return len(first) == len(second) and abs(first.evidence - second.evidence) < _SLIGHT


def _settled(partition: Partition, target: float, steps: int, slight: float) -> Partition:
    """By EM, which stops early if its pace would not reach the `target` evidence."""
    for step in range(steps):
        before, partition = partition, partition.stepped(learn=step % 4 == 3)
        pace = partition.evidence - before.evidence
        if pace < max(slight, (target - partition.evidence) / (2 * steps)):
            break
    return partition


def _levels(top: Partition, most: int) -> Iterator[tuple[Partition, np.ndarray]]:
    """Every cluster is halved, again and again. With each level come its clusters' parents."""
    for _ in range(2 * len(top.sample.x).bit_length()):
        finer, parents = top.split(_LEAST_TO_CUT, soft=False)
        if len(finer) == len(top):
            return
        yield (top := finer), parents
        if len(top) > most:
            return


def _pruned(top: Partition, most: int) -> Partition:
    """The best choice of clusters from all the levels, under a weak prior."""
    tree = list(_levels(top, most))
    *levels, last = top, *(level for level, _ in tree)
    prior = last.prior._replace(nu=last.prior.shape.shape[-1] + 2)
    members, values, owners = last.members, prior.scores(last.clusters), np.arange(len(last))
    for level, (_, parents) in zip(levels[::-1], tree[::-1], strict=True):
        whole, apart = prior.scores(level.clusters), np.bincount(parents, values)
        owners, values, chosen = parents[owners], np.maximum(whole, apart), apart > whole
        members = level.refined(members, owners, chosen)
        owners = np.r_[np.flatnonzero(~chosen), owners[chosen[owners]]]
    return Partition(top.sample, members)


def _cut_finely(one: Partition, most: int) -> Partition:
    """To one level past that of most evidence, and further if its clusters are many."""
    sample, peak, level = one.sample, one, one
    for level, _ in _levels(one, most):
        peak = max(peak, level, key=_evidence)
        if peak is not level and len(level) >= min(_FIRST_COUNT, len(sample.x) // _FIRST_COUNT):
            break
    # A lattice of clusters gains nothing until it is resolved. The two largest cells show one.
    largest = Partition(sample, sorted(level.members, key=lambda m: len(m.rows))[-2:])
    if sample.x[0].size > _CROWDED_DIMENSION or len(_pruned(largest, _FIRST_COUNT)) < 4:
        return level
    return max(level, _pruned(one, most), key=_evidence)


def _with_one_more(coarse: Partition, finer: Partition, parents: np.ndarray) -> Partition:
    """With only the cut that gains most."""
    apart = np.bincount(parents, coarse.prior.scores(finer.clusters))
    gains = np.where(np.bincount(parents) > 1, apart - coarse.scores, -np.inf)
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

    def _merged_back(self, partition: Partition, seen: Partition | None = None) -> Partition:
        """The best on the way down, which ends if it comes to one that has been `seen`."""
        while len(partition) > self.most:
            partition = partition.stepped().merged(len(partition) - self.most)
        best = partition = self._note(_settled(partition, -np.inf, _STEPS, _SLIGHT))
        losses = 0
        while len(partition) > 1 and losses < _PATIENCE and not _clearly_beats(best, partition):
            if seen and _is_the_same(partition, seen):
                break
            partition = self._note(_settled(partition.merged(1), best.evidence, _STEPS, _SLIGHT))
            losses = 0 if partition.evidence > best.evidence else losses + 1
            best = max(best, partition, key=_evidence)
        return best

    def _improved(self, best: Partition) -> Partition:
        """Cut every cluster and merge back, for as long as that finds more."""
        for _ in range(_ROUNDS):
            best = self._note(best.reopened())
            finer, parents = best.split(4, soft=True)
            one_more = _with_one_more(best, finer, parents)
            one_more = _settled(one_more, best.evidence, _STEPS, _SLIGHT)
            found = max(self._note(one_more), self._merged_back(finer, best), key=_evidence)
            needed = _SLIGHT if len(found) != len(best) else 10 * _SLIGHT
            best, gain = max(best, found, key=_evidence), found.evidence - best.evidence
            if gain < needed:
                break
        return best

    def run(self, samples: list[Sample]) -> list[Partition]:
        """The leaders. Each later kind of covariance starts from the best clusters so far."""
        one = self._note(Partition.whole(samples[0]))
        self._merged_back(_cut_finely(one, self.most).reopened())
        best = self._improved(self.leaders[0])
        for sample in samples[1:]:
            other = self._note(Partition(sample, best.members))
            if not _clearly_beats(best, other):
                other = self._merged_back(other)
            # With fewer parameters, it may afford more clusters.
            if _clearly_beats(other, best):
                self._improved(other)
        for leader in self.leaders:
            target = self.leaders[0].evidence
            self._note(_settled(leader.stepped(learn=True), target, _LAST_STEPS, _LAST_SLIGHT))
        return self.leaders
