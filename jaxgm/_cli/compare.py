"""`jaxgm distance` and `jaxgm nearest`."""

import argparse
import itertools
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jaxgm as gm
from jaxgm._distances.traits import traits_of
from . import common
from .common import Add
from .io import results
from .io.errors import InputError, blaming

_OF_GAUSSIANS, _OF_MIXTURES = (
    {name: f for name, f in sorted(vars(module).items()) if traits_of(f).declared}
    for module in (gm, gm.mixtures)
)
_ALIGNED_COLUMNS = 10  # A wider table is printed as CSV.
# The most numbers in a result. An .npy is filled on the disk, and the others in memory.
_MAX_CELLS = {"": 10**6, ".csv": 10**8, ".npz": 2**28, ".npy": 2**33}
_SET = (
    "an .npz of Gaussians or mixtures, a table, an .npy of points, a photograph or a folder of them"
)


def _add_shared(add: Add) -> None:
    add(
        "--metric NAME",
        f"for Gaussians: {', '.join(_OF_GAUSSIANS)} (default: fisher_rao); "
        f"for mixtures: {', '.join(_OF_MIXTURES)} (default: transport)",
        type=lambda name: name.lower().replace("-", "_"),
        choices=sorted(_OF_GAUSSIANS | _OF_MIXTURES),
    )
    add("--out FILE", "a .csv, .npy or .npz (default: print the result)", type=Path)
    common.add_reading(add, None)


def of_distance(add: Add) -> None:
    add("a A", _SET, type=Path)
    add("b B", "another (default: A again)", type=Path, nargs="?")
    _add_shared(add)


def of_nearest(add: Add) -> None:
    add("a QUERIES", _SET, type=Path)
    add("b DATABASE", "another", type=Path)
    add("-k N", "how many to find (default: 5)", type=common.whole_number(1, 10**9))
    _add_shared(add)


def _prepare(args: argparse.Namespace) -> tuple[Any, list[Any], list[list[str]]]:
    """The metric, and each set's items and labels."""
    paths = [path for path in (args.a, args.b) if path]
    if args.out:
        results.check_output(args.out, paths)
    allow_singular = traits_of(_OF_GAUSSIANS.get(args.metric)).spans_supports
    sets = common.reader(args, paths, allow_singular).compared(paths)
    for named in sets:
        if not len(named.items):
            raise InputError(f"{named.name}: holds no Gaussians.")
    items: list[Any] = [named.items for named in sets]
    labels = [list(named.labels or map(str, range(len(named.items)))) for named in sets]
    of_mixtures = any(isinstance(x, gm.Mixture) for x in items)
    if of_mixtures or args.metric in _OF_MIXTURES.keys() - _OF_GAUSSIANS:
        items = [x if isinstance(x, gm.Mixture) else gm.Mixture(np.ones(1), [x]) for x in items]
        if args.metric not in (None, *_OF_MIXTURES):
            others = ", ".join(_OF_MIXTURES)
            raise InputError(f"--metric {args.metric} is not for mixtures. Use {others}.")
        return _OF_MIXTURES[args.metric or "transport"], items, labels
    if (k := items[0].dim) != items[-1].dim:
        raise InputError(f"{args.a} has {k} variables, but {args.b} has {items[-1].dim}.")
    return _OF_GAUSSIANS[args.metric or "fisher_rao"], items, labels


def _check_size(out: Path | None, cells: int) -> None:
    suffix = out.suffix.lower() if out else ""
    if cells > _MAX_CELLS[suffix]:
        remedy = "`nearest`" if suffix == ".npy" else "--out FILE.npy"
        raise InputError(
            f"The result has {cells:,} numbers, past the limit of {_MAX_CELLS[suffix]:,} for "
            f"{suffix or 'the screen'}. Use {remedy}."
        )


def _count_failures(args: argparse.Namespace, distances: np.ndarray) -> None:
    if failed := sum(int(np.isnan(row).sum()) for row in distances):
        args.remarks.append(f"{failed:,} distances are NaN: those pairs are too far apart.")


def _deliver(out: Path | None, array: Any, arrays: dict[str, Any], header: list, body: Any) -> None:
    rows = itertools.chain([header], body)
    if out:
        results.write(out, array, arrays, rows)
        print(f"Wrote {out}")
    elif len(header) - 1 <= _ALIGNED_COLUMNS:
        common.print_aligned(list(rows))
    else:
        results.print_csv(sys.stdout, rows)


def distance(args: argparse.Namespace) -> None:
    """the table of distances between two sets"""
    metric, items, labels = _prepare(args)
    shape = len(items[0]), len(items[-1])
    _check_size(args.out, shape[0] * shape[1])
    common.say_remarks(args)

    def fill(table: np.ndarray) -> np.ndarray:
        with blaming(metric.__name__):
            _count_failures(args, gm.pairwise(metric, *items, out=table))
        return table

    if args.out and args.out.suffix.lower() == ".npy":
        with results.replacing(args.out) as draft:
            # A memory map on a full disk would end the process with no message.
            if shutil.disk_usage(draft.parent).free < (size := 8 * shape[0] * shape[1]):
                raise ValueError(f"needs {size / 1e9:.1f} GB, and its disk has less.")
            fill(np.lib.format.open_memmap(draft, "w+", float, shape))
        return print(f"Wrote {args.out}")
    table = fill(np.empty(shape))
    body = ([label, *row.tolist()] for label, row in zip(labels[0], table, strict=True))
    arrays = {"distances": table, "rows": labels[0], "columns": labels[-1]}
    _deliver(args.out, table, arrays, [metric.__name__, *labels[-1]], body)


def nearest(args: argparse.Namespace) -> None:
    """the nearest items of a database to each query"""
    metric, (queries, database), (asked, known) = _prepare(args)
    if traits_of(metric).similarity:
        remedy = "Use bhattacharyya or cauchy_schwarz."
        raise InputError(f"{metric.__name__} is largest for the nearest. {remedy}")
    k = args.k or min(5, len(database))
    if k > len(database):
        raise InputError(f"{args.b}: holds {len(database)} items, so -k cannot be {k}.")
    _check_size(args.out, len(queries) * k)
    common.say_remarks(args)
    with blaming(metric.__name__):
        distances, indices = map(np.asarray, gm.nearest(metric, queries, database, k))
    _count_failures(args, distances)
    names: Sequence[str] = [*known, ""]  # The index -1 is for none.
    body = (
        [query, rank + 1, names[indices[i, rank]], float(distances[i, rank])]
        for i, query in enumerate(asked)
        for rank in range(k)
    )
    arrays = {"distances": distances, "indices": indices, "queries": asked, "database": known}
    _deliver(args.out, indices, arrays, ["query", "rank", "item", metric.__name__], body)
