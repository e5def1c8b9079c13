"""The `jaxgm` command."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

from jaxgm import __version__, _io, study
from jaxgm._files import missing_extra
from jaxgm._mixture import Mixture
from jaxgm.study import _report
from jaxgm.study._run import MAX_GAUSSIANS, SOLVERS

_STUDY_FORMAT = 1
_SIMULATED_DIMENSIONS = 2, 3, 4, 5
_DEFAULT_COUNT = {"solve": 500, "shoot": 50}  # Shooting is a thousand times slower.


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxgm", description="Distances between Gaussians.")
    parser.add_argument("--version", action="version", version=f"jaxgm {__version__}")
    question = "does Dodson's D rank Gaussians as the exact distance does?"
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser(
        "study", help=question, description=f"A study: {question}"
    ).add_argument
    add(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="an .npz with `means` [n, k] and `covariances` [n, k, k]; one of mixtures, with "
        "`weights` [n, m] too; or a photograph (default: Dodson's simulation)",
    )
    add(
        "--out",
        type=Path,
        default="study",
        metavar="DIR",
        help="where study.json and the figures go (default: study)",
    )
    add(
        "--solver",
        choices=SOLVERS,
        default="solve",
        help="what gives the exact distances (default: solve)",
    )
    add(
        "--count",
        type=_whole_number(3, MAX_GAUSSIANS),
        metavar="N",
        help="Gaussians in a set; a larger one is sampled (default: 500; 50 with --solver shoot)",
    )
    add(
        "--dims",
        type=_whole_number(1, _io.MAX_DIMENSION),
        nargs="+",
        metavar="K",
        help="dimensions of the simulation (default: 2 3 4 5)",
    )
    add(
        "--mixtures",
        action="store_true",
        help="simulate mixtures, with a component for each of --dims",
    )
    add(
        "--patch",
        type=_whole_number(2, 1024),
        default=16,
        metavar="PIXELS",
        help="side of a photograph's patches (default: 16)",
    )
    add(
        "--seed",
        type=_whole_number(0, 2**32),
        default=0,
        metavar="N",
        help="for the simulation and the samples (default: 0)",
    )
    return parser


def _simulated(args: argparse.Namespace, count: int) -> list[_io.NamedSet]:
    dims = args.dims or _SIMULATED_DIMENSIONS
    if not args.mixtures:
        return [
            _io.NamedSet(f"simulation, k = {k}", study.simulate(count, k, seed=args.seed))
            for k in dims
        ]
    random = np.random.default_rng(args.seed).dirichlet(np.ones(len(dims)), count)
    return [
        _io.NamedSet(name, study.simulate_mixtures(count, dims, weights=weights, seed=args.seed))
        for name, weights in (("the paper's weights", None), ("random weights", random))
    ]


def _sets(args: argparse.Namespace, count: int) -> list[_io.NamedSet]:
    if not args.files:
        return _simulated(args, count)
    if args.dims:
        raise _io.InputError("--dims is for the simulation: a file has its own dimension.")
    sets = _io.read_sets(args.files, args.patch)
    of_mixtures = args.mixtures or any(isinstance(items, Mixture) for _, items, _ in sets)
    for name, items, _ in sets:
        if of_mixtures and not isinstance(items, Mixture):
            raise _io.InputError(f"{name}: holds Gaussians. Study them apart from mixtures.")
        if len(items) < 3:
            noun = "mixtures" if of_mixtures else "Gaussians"
            raise _io.InputError(f"{name}: a study needs at least 3 {noun}, not {len(items)}.")
    return sets


def _study_set(named: _io.NamedSet, count: int, args: argparse.Namespace) -> study.Study:
    name, items, labels = named
    chosen = np.sort(np.random.default_rng(args.seed).permutation(len(items))[:count])
    with tqdm(unit=" pairs", unit_scale=True, leave=False, disable=None) as bar:

        def progress(stage: str, done: int, total: int) -> None:
            if done == 0:
                bar.set_description(f"{name}: {stage}", refresh=False)
                bar.reset(total)
                if bar.disable:
                    print(f"{name}: {stage}, {total:,} pairs", file=sys.stderr, flush=True)
            bar.update(done - bar.n)

        result = study.run(items[chosen], solver=args.solver, seed=args.seed, progress=progress)
    for pair in (result.summary["counterexample"] or {}).values():
        pair["indices"] = chosen[pair["indices"]].tolist()
        pair["labels"] = [labels[i] if labels else f"item {i}" for i in pair["indices"]]
    return study.Study({"name": name, "available": len(items)} | result.summary, result.distances)


def _study(args: argparse.Namespace) -> None:
    count = args.count or _DEFAULT_COUNT[args.solver]
    sets = _sets(args, count)
    _io.make_folder(args.out)
    studies = [_study_set(named, count, args) for named in sets]
    summaries = [result.summary for result in studies]
    document = {
        "format": _STUDY_FORMAT,
        "seed": args.seed,
        "verdict": _report.verdict(summaries),
        "sets": summaries,
    }
    _io.write_json(args.out / "study.json", document)
    print(_report.report(summaries), f"\nWrote {args.out / 'study.json'}", sep="\n")
    if find_spec("matplotlib") is None:
        print(f"No figures: {missing_extra('plot', 'drawing')}")
        return
    from jaxgm._plot import write_figures

    for path in write_figures(args.out, studies):
        print(f"Wrote {path}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in float64, and return its exit status."""
    args = _parser().parse_args(argv)
    jax.config.update("jax_enable_x64", True)
    try:
        _study(args)
    except _io.InputError as error:
        print(f"jaxgm: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
