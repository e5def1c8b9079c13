"""`jaxgm study`."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxgm._runtime.files import missing_extra
from jaxgm._types import Mixture
from jaxgm.study import Study, _report, run, simulate, simulate_mixtures
from jaxgm.study._measures import overlap
from jaxgm.study._run import MAX_GAUSSIANS, SOLVERS
from . import common
from .common import Add, whole_number
from .io import results
from .io.errors import InputError, blaming
from .io.sources import NamedSet

_STUDY_FORMAT = 1
_SIMULATED_DIMENSIONS = 2, 3, 4, 5
_MOST_SIMULATED = 128  # Dimensions. A full set of 5,000 then takes 650 MB.
_DEFAULT_COUNT = {"solve": 500, "shoot": 50}  # Shooting is a thousand times slower.
_SEARCH_SECONDS = 100  # On one slow core. With compiling, that keeps a study within five minutes.


def of_study(add: Add) -> None:
    add(
        "files FILE",
        "an .npz of Gaussians or mixtures, a table with --by, a photograph or a folder "
        "(default: Dodson's simulation)",
        nargs="*",
        type=Path,
    )
    add(
        "--out DIR",
        "where study.json and the figures go (default: study)",
        type=Path,
        default="study",
    )
    add(
        "--solver",
        "what gives the exact distances (default: solve)",
        choices=SOLVERS,
        default="solve",
    )
    add(
        "--count N",
        "items in a set; a larger one is sampled (default: 500; 50 with --solver shoot; "
        "3 to 35 for mixtures that overlap)",
        type=whole_number(3, MAX_GAUSSIANS),
    )
    add(
        "--dims K",
        "dimensions of the simulation (default: 2 3 4 5)",
        type=whole_number(1, _MOST_SIMULATED),
        nargs="+",
    )
    add("--mixtures", "simulate mixtures, with a component for each of --dims", action="store_true")
    common.add_reading(add, 16)
    common.add_seed(add)


def _simulated(args: argparse.Namespace, count: int) -> list[NamedSet]:
    dims = args.dims or _SIMULATED_DIMENSIONS
    if not args.mixtures:
        return [NamedSet(f"simulation, k = {k}", simulate(count, k, seed=args.seed)) for k in dims]
    random = np.random.default_rng(args.seed).dirichlet(np.ones(len(dims)), count)
    return [
        NamedSet(name, simulate_mixtures(count, dims, weights=weights, seed=args.seed))
        for name, weights in (("the paper's weights", None), ("random weights", random))
    ]


def _sets(args: argparse.Namespace, count: int) -> list[NamedSet]:
    if not args.files:
        return _simulated(args, count)
    if args.dims:
        raise InputError("--dims is for the simulation: a file has its own dimension.")
    sets = common.reader(args, args.files).sets(args.files)
    of_mixtures = args.mixtures or any(isinstance(items, Mixture) for _, items, _ in sets)
    for name, items, _ in sets:
        if of_mixtures and not isinstance(items, Mixture):
            raise InputError(f"{name}: holds Gaussians. Study them apart from mixtures.")
        if len(items) < 3:
            noun = "mixtures" if of_mixtures else "Gaussians"
            raise InputError(f"{name}: a study needs at least 3 {noun}, not {len(items)}.")
    return sets


def _default_count(items: Any, solver: str, sets: int) -> int:
    if not overlap(items):
        return _DEFAULT_COUNT[solver]
    # A fit to the seconds that one search takes.
    seconds = 0.05 + sum(items.dims.count(k) * (0.03 + 0.003 * k * k) for k in items.dims)
    return max(3, int((2 * _SEARCH_SECONDS / sets / seconds) ** 0.5))


def _study_set(named: NamedSet, sets: int, args: argparse.Namespace) -> Study:
    name, items, labels = named
    count = args.count or _default_count(items, args.solver, sets)
    chosen = np.sort(np.random.default_rng(args.seed).permutation(len(items))[:count])
    with tqdm(unit=" pairs", unit_scale=True, leave=False, disable=None) as bar:

        def progress(stage: str, done: int, total: int) -> None:
            if done == 0:
                bar.set_description(f"{name}: {stage}", refresh=False)
                bar.reset(total)
                if bar.disable:
                    print(f"{name}: {stage}, {total:,} pairs", file=sys.stderr, flush=True)
            bar.update(done - bar.n)

        result = run(items[chosen], solver=args.solver, seed=args.seed, progress=progress)
    for pair in (result.summary["counterexample"] or {}).values():
        pair["indices"] = chosen[pair["indices"]].tolist()
        pair["labels"] = [labels[i] if labels else f"item {i}" for i in pair["indices"]]
    return Study({"name": name, "available": len(items)} | result.summary, result.distances)


def study(args: argparse.Namespace) -> None:
    """does Dodson's D rank Gaussians as the exact distance does?"""
    sets = _sets(args, args.count or _DEFAULT_COUNT[args.solver])
    for name, items, _ in sets:
        if args.solver == "shoot" and overlap(items):
            raise InputError(f"{name}: --solver shoot is not for mixtures that overlap.")
    results.make_folder(args.out)
    common.say_remarks(args)
    studies = [_study_set(named, len(sets), args) for named in sets]
    summaries = [result.summary for result in studies]
    document = {"format": _STUDY_FORMAT, "seed": args.seed, "verdict": _report.verdict(summaries)}
    results.write_json(args.out / "study.json", document | {"sets": summaries})
    print(_report.report(summaries), f"\nWrote {args.out / 'study.json'}", sep="\n")
    if find_spec("matplotlib") is None:
        print(f"No figures: {missing_extra('plot', 'drawing')}")
        return
    from jaxgm.plot._study import write_figures

    with blaming(args.out):
        written = list(write_figures(args.out, studies))
    for path in written:
        print(f"Wrote {path}")
