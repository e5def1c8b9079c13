"""The monotonicity study of one set of Gaussians or mixtures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np

from jaxgm._distances.traits import traits_of
from jaxgm._linalg.scalars import epsilon, error_limit
from jaxgm._runtime.chunks import rows_of
from jaxgm._runtime.devices import to_host
from jaxgm._runtime.sizes import even_split, pool_rows
from jaxgm._types import Gaussian, Mixture, SingularGaussian, as_batch, check
from ._agreement import compare, recall, worst_inversion
from ._measures import Measure, components_of, measures_for
from ._report import NEIGHBOURS, Study

Progress = Callable[[str, int, int], None]

SOLVERS = "solve", "shoot"
MAX_GAUSSIANS = 5000  # 12.5 million pairs, whose tables take about 2 GB.
_RESERVED = "exact", "indices", "labels", "weights", "means", "covariances"  # Keys of a summary.
_BANDS = 4
_SHOT_PAIRS = 32  # The cross-check's sample.
_PIECES_PER_BLOCK = 8  # Between reports of progress.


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
        for name in distances
        if name != "exact"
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


def _parameters(item: Gaussian | Mixture) -> dict[str, Any]:
    if isinstance(item, Gaussian):
        return {"means": item.mean.tolist(), "covariances": item.cov.tolist()}
    parts = list(map(_parameters, components_of(item)))
    return {"weights": item.weights.tolist()} | {key: [p[key] for p in parts] for key in parts[0]}


def _counterexample(
    items: Gaussian | Mixture, distances: dict[str, np.ndarray], name: str, error: float
) -> dict[str, Any] | None:
    """The two pairs that `name` misorders most, beyond `error`. If it can, they share an item."""
    n, margin = len(items), max(error, error_limit(distances["exact"]))
    approximate, exact = _table(distances[name], n), _table(distances["exact"], n)
    pairs = None
    for query in range(n):
        if found := worst_inversion(approximate[query], exact[query], margin):
            pairs, margin = [(query, found[0]), (query, found[1])], found[2]
    if pairs is None and (found := worst_inversion(approximate.ravel(), exact.ravel(), margin)):
        pairs = [divmod(found[0], n), divmod(found[1], n)]
    if pairs is None:
        return None

    def described(pair: tuple[int, int]) -> dict[str, Any]:
        first, second = (_parameters(items[int(i)]) for i in pair)
        values = {"exact": float(exact[pair]), name: float(approximate[pair])}
        return {"indices": list(pair)} | values | {key: [first[key], second[key]] for key in first}

    return dict(zip(("nearer", "farther"), map(described, pairs), strict=True))


def _cross_check(exact: np.ndarray, other: np.ndarray, error: float) -> dict[str, Any]:
    difference = np.abs(other - exact) / np.maximum(exact, 1)
    tolerance = max(error, 1e-6, epsilon(exact) ** 0.5)
    return {
        "pairs": len(exact),
        "agreed": int((difference <= tolerance).sum()),
        "failed": int(np.isnan(difference).sum()),
        "tolerance": tolerance,
        "largest_difference": float(np.fmax.reduce(difference)),
    }


def _over_pairs(name: str, function: Measure) -> Measure:
    """A user's function of one pair, for a batch. One that JAX cannot trace is called for each."""
    if name in _RESERVED or not isinstance(name, str):
        raise ValueError(f"A measure cannot be named {name!r}.")
    if not callable(function):
        raise TypeError(f"The measure {name!r} must be a function of two items, not {function!r}.")
    mapped = function if traits_of(function).declared else jax.jit(jax.vmap(function))

    def measure(xs: Any, ys: Any) -> np.ndarray:
        try:
            values = np.asarray(mapped(xs, ys), xs.dtype)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            values = np.array(list(map(function, xs, ys)), xs.dtype)
        if values.shape != (len(xs),):
            raise ValueError(f"The measure {name!r} must return one number for a pair.")
        return values

    return measure


def run(
    gaussians: Gaussian | Mixture | Sequence[Gaussian | Mixture],
    *,
    measures: Mapping[str, Measure] | None = None,
    solver: Literal["solve", "shoot"] = "solve",
    seed: int = 0,
    progress: Progress | None = None,
) -> Study:
    """Compare D and other approximations with the exact distance, over all pairs of a set.

    Args:
        gaussians: a batch of 3 to 5,000 Gaussians, or of mixtures. Where components overlap, each
            pair takes a search of some tenths of a second, or more.
        measures: your own approximations by name, each a function of two items. They take D's
            place in the report. Each is taken once for a pair, with the earlier item first.
        solver: what gives the exact distances. The other solver checks a sample of them.
        seed: chooses that sample.
        progress: called with the stage, the pairs that it has done, and its total.
    """
    gaussians = as_batch(gaussians)
    check.instance("gaussians", gaussians, Gaussian, Mixture)
    if len(gaussians.batch_shape) != 1 or not 3 <= len(gaussians) <= MAX_GAUSSIANS:
        raise ValueError(
            f"A study needs one batch of 3 to {MAX_GAUSSIANS:,} items, not the batch shape "
            f"{gaussians.batch_shape}."
        )
    if isinstance(gaussians, SingularGaussian):
        gaussians = gaussians.to_dense()
    check.one_of("solver", solver, SOLVERS)
    _, approximations, solvers, checkers, error = measures_for(gaussians)
    if solver not in solvers:
        raise ValueError(f'The solver "{solver}" is not for mixtures that overlap.')
    kind = "gaussians" if isinstance(gaussians, Gaussian) else "mixtures"
    dims = (gaussians.dim,) if isinstance(gaussians, Gaussian) else gaussians.dims
    n = len(gaussians)
    pairs = np.column_stack(np.triu_indices(n, 1))

    items, report = to_host(gaussians), progress or (lambda *_: None)

    def evaluate(stage: str, measure: Measure, pairs: np.ndarray, shoots: bool) -> np.ndarray:
        """In blocks of one size, which for `shoot` is always the same: it compiles for each."""
        most = _PIECES_PER_BLOCK * pool_rows(sum(k * k for k in dims))
        block, values = _SHOT_PAIRS if shoots else even_split(len(pairs), most)[0], []
        for begin in range(0, len(pairs), block):
            report(stage, begin, len(pairs))
            i, j = np.resize(pairs[begin : begin + block], (block, 2)).T
            values.append(np.asarray(measure(rows_of(items, i), rows_of(items, j))))
        report(stage, len(pairs), len(pairs))
        return np.concatenate(values)[: len(pairs)]

    # The user's go first, so that a fault in one shows at once.
    own = {name: _over_pairs(name, f) for name, f in (measures or {}).items()}
    chosen = own | {name: f for name, (_, f) in approximations.items() if name not in own}
    found = {name: evaluate(name, f, pairs, False) for name, f in chosen.items()}
    distances = {"exact": evaluate("exact", solvers[solver], pairs, solver == "shoot")} | found
    exact = distances["exact"]
    other = next(name for name in checkers if name != solver)
    rng = np.random.default_rng(seed)
    size = min(len(pairs), n if error else _SHOT_PAIRS)  # A search costs as much to check.
    sample = rng.choice(len(pairs), size, replace=False)
    checked = evaluate("cross-check", checkers[other], pairs[sample], other == "shoot")
    examples = {x: _counterexample(gaussians, distances, x, error) for x in own or ["dodson"]}
    summary = {
        "kind": kind,
        "dimension": max(dims),
        "components": len(dims),
        "gaussians": n,
        "pairs": len(pairs),
        "solver": solver,
        "failed_solves": int(np.isnan(exact).sum()),
        "cross_check": {"solver": other} | _cross_check(exact[sample], checked, error),
        "measures": _statistics(distances, n, np.ones(len(pairs), bool)),
        "by_separation": _by_separation(distances, n),
        "counterexample": next(iter(examples.values())),
    }
    if own:
        summary["counterexamples"] = examples
    return Study(summary, distances)
