"""The monotonicity study of one set of Gaussians."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jax import Array

from jaxgm._distances.bounds import calvo_oller, chord
from jaxgm._distances.divergences import jeffreys, wasserstein
from jaxgm._distances.dodson import dodson
from jaxgm._gaussian import Gaussian
from jaxgm._geodesics.shooting import shoot
from jaxgm._geodesics.shortest import fisher_rao
from jaxgm._linalg.scalars import epsilon, error_limit
from jaxgm.study._agreement import compare, recall, worst_inversion

Measure = Callable[[Gaussian, Gaussian], Array | np.ndarray]
Progress = Callable[[str, int, int], None]

MEASURES: dict[str, Measure] = {
    "dodson": dodson,
    "chord": chord,
    "calvo_oller": calvo_oller,
    "sqrt_jeffreys": lambda p, q: np.sqrt(np.asarray(jeffreys(p, q))),
    "wasserstein": wasserstein,
}
SOLVERS: dict[str, Measure] = {"solve": fisher_rao, "shoot": lambda p, q: shoot(p, q).distance}
MAX_GAUSSIANS = 5000  # 12.5 million pairs, whose tables take about 2 GB.
NEIGHBOURS = 10
_BANDS = 4
# Pairs in a call: the cross-check's sample, and for the fast measures about 0.1 s of work.
_SHOT_PAIRS = 32
_BLOCK_ENTRIES = 2**17
# A smaller set is padded to this dimension for its cross-check, so that `shoot` compiles once.
_CHECK_DIMENSION = 5


@dataclass(frozen=True)
class Study:
    """The outcome for one set.

    Attributes:
        summary: the statistics as plain lists and dicts; docs/study.md lists the keys.
        distances: "exact" and each approximation, for the pairs of `np.triu_indices(n, 1)`.
    """

    summary: dict[str, Any]
    distances: dict[str, np.ndarray]


def _evaluate(
    measure: Measure,
    gaussians: Gaussian,
    pairs: np.ndarray,
    block: int,
    done: Callable[[int], None],
) -> np.ndarray:
    """In blocks of one size, the last padded, so that sets of a dimension share compiled code."""
    mean, chol = np.asarray(gaussians.mean), np.asarray(gaussians.chol)
    values = []
    for begin in range(0, len(pairs), block):
        done(begin)
        part = pairs[begin : begin + block]
        p, q = (Gaussian._unchecked(mean[i], chol[i]) for i in np.resize(part, (block, 2)).T)
        values.append(np.asarray(measure(p, q))[: len(part)])
    done(len(pairs))
    return np.concatenate(values)


def _padded(gaussians: Gaussian, k: int) -> Gaussian:
    """With independent standard normal variables added up to `k`, which changes no distance."""
    (n, given), dtype = gaussians.mean.shape, gaussians.dtype
    mean, chol = np.zeros((n, k), dtype), np.tile(np.eye(k, dtype=dtype), (n, 1, 1))
    mean[:, :given], chol[:, :given, :given] = gaussians.mean, gaussians.chol
    return Gaussian._unchecked(mean, chol)


def _table(values: np.ndarray, n: int) -> np.ndarray:
    table = np.full((n, n), np.nan)
    upper = np.triu_indices(n, 1)
    table[upper] = table[upper[::-1]] = values
    return table


def _statistics(distances: dict[str, np.ndarray], n: int, chosen: np.ndarray) -> dict[str, Any]:
    exact = distances["exact"]
    table = _table(np.where(chosen, exact, np.nan), n)
    return {
        name: compare(distances[name][chosen], exact[chosen])._asdict()
        | {"recall": recall(_table(distances[name], n), table, NEIGHBOURS)}
        for name in MEASURES
    }


def _by_separation(distances: dict[str, np.ndarray], n: int) -> list[dict[str, Any]]:
    exact = distances["exact"]
    solved = np.isfinite(exact)
    if not solved.any():
        return []
    band = np.searchsorted(np.quantile(exact[solved], np.arange(1, _BANDS) / _BANDS), exact)
    return [
        {
            "from": float(exact[chosen].min()),
            "to": float(exact[chosen].max()),
            "measures": _statistics(distances, n, chosen),
        }
        for chosen in (solved & (band == b) for b in range(_BANDS))
        if chosen.any()
    ]


def _counterexample(gaussians: Gaussian, distances: dict[str, np.ndarray]) -> dict[str, Any] | None:
    """The two pairs that D misorders most, beyond rounding. If it can, they share a Gaussian."""
    n, margin = len(gaussians), error_limit(gaussians.mean)
    approximate, exact = _table(distances["dodson"], n), _table(distances["exact"], n)
    pairs = None
    for query in range(n):
        if found := worst_inversion(approximate[query], exact[query], margin):
            pairs, margin = [(query, found[0]), (query, found[1])], found[2]
    if pairs is None and (found := worst_inversion(approximate.ravel(), exact.ravel(), margin)):
        pairs = [divmod(found[0], n), divmod(found[1], n)]
    if pairs is None:
        return None
    mean, cov = np.asarray(gaussians.mean), np.asarray(gaussians.cov)
    return {
        role: {
            "indices": list(pair),
            "exact": float(exact[pair]),
            "dodson": float(approximate[pair]),
            "means": mean[list(pair)].tolist(),
            "covariances": cov[list(pair)].tolist(),
        }
        for role, pair in zip(("nearer", "farther"), pairs, strict=True)
    }


def _cross_check(exact: np.ndarray, other: np.ndarray) -> dict[str, Any]:
    difference = np.abs(other - exact) / np.maximum(exact, 1)
    tolerance = max(1e-6, epsilon(exact) ** 0.5)
    return {
        "pairs": len(exact),
        "agreed": int((difference <= tolerance).sum()),
        "failed": int(np.isnan(difference).sum()),
        "tolerance": tolerance,
        "largest_difference": float(np.fmax.reduce(difference)),
    }


def run(
    gaussians: Gaussian,
    *,
    solver: Literal["solve", "shoot"] = "solve",
    seed: int = 0,
    progress: Progress | None = None,
) -> Study:
    """Compare D and four other approximations with the exact distance, over all pairs of a set.

    Args:
        gaussians: a batch of 3 to 5,000.
        solver: what gives the exact distances. The other solver checks a sample of them.
        seed: chooses that sample.
        progress: called with the stage, the pairs that it has done, and its total.
    """
    if not isinstance(gaussians, Gaussian):
        raise TypeError(f"`gaussians` must be a gm.Gaussian, not {type(gaussians).__name__}.")
    if len(gaussians.batch_shape) != 1 or not 3 <= len(gaussians) <= MAX_GAUSSIANS:
        raise ValueError(
            f"A study needs one batch of 3 to {MAX_GAUSSIANS:,} Gaussians, not the batch shape "
            f"{gaussians.batch_shape}."
        )
    if solver not in SOLVERS:
        raise ValueError(f'`solver` must be "solve" or "shoot", not {solver!r}.')
    n, k = len(gaussians), gaussians.dim
    pairs = np.column_stack(np.triu_indices(n, 1))

    def evaluate(
        stage: str, measure: Measure, gaussians: Gaussian, pairs: np.ndarray
    ) -> np.ndarray:
        block = _SHOT_PAIRS if measure is SOLVERS["shoot"] else max(1, _BLOCK_ENTRIES // k**2)
        report = progress or (lambda *_: None)
        return _evaluate(
            measure, gaussians, pairs, block, lambda done: report(stage, done, len(pairs))
        )

    measures = {"exact": SOLVERS[solver]} | MEASURES
    distances = {
        name: evaluate(name, measure, gaussians, pairs) for name, measure in measures.items()
    }
    exact = distances["exact"]
    other = "shoot" if solver == "solve" else "solve"
    sample = np.random.default_rng(seed).choice(
        len(pairs), min(len(pairs), _SHOT_PAIRS), replace=False
    )
    padded = _padded(gaussians, max(k, _CHECK_DIMENSION)) if other == "shoot" else gaussians
    check = _cross_check(
        exact[sample], evaluate("cross-check", SOLVERS[other], padded, pairs[sample])
    )
    summary = {
        "dimension": k,
        "gaussians": n,
        "pairs": len(pairs),
        "solver": solver,
        "failed_solves": int(np.isnan(exact).sum()),
        "cross_check": {"solver": other} | check,
        "measures": _statistics(distances, n, np.ones(len(pairs), bool)),
        "by_separation": _by_separation(distances, n),
        "counterexample": _counterexample(gaussians, distances),
    }
    return Study(summary, distances)
