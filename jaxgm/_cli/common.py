"""What the commands share: options, remarks and printed tables."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from jaxgm._io.sources import Reader

Add = Callable[..., Any]


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return parse


def _share(text: str) -> float | str:
    if text != "auto" and not (text.replace(".", "", 1).isdecimal() and float(text) <= 1):
        raise argparse.ArgumentTypeError("must be auto, or a number from 0 to 1 such as 0.01")
    return text if text == "auto" else float(text)


def add_columns(add: Add) -> None:
    add("--columns", nargs="+", metavar="NAME", help="of a table (default: all that hold numbers)")


def add_reading(add: Add, patch: int | None) -> None:
    add("--by", metavar="COLUMN", help="one Gaussian for each value in this column of a table")
    add("--exact-labels", action="store_true", help="let groups differ by letter case alone")
    add_columns(add)
    add(
        "--shrinkage",
        type=_share,
        default=0.0,
        metavar="SHARE",
        help="for groups with few rows: auto, or a share from 0 to 1 (default: 0)",
    )
    add(
        "--patch",
        type=whole_number(2, 1024),
        default=patch,
        metavar="PIXELS",
        help=f"one Gaussian for each patch of this side (default: {patch or 'no patches'})",
    )


def add_seed(add: Add) -> None:
    add("--seed", type=whole_number(0, 2**32), default=0, metavar="N", help="(default: 0)")


def printable(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def reader(args: argparse.Namespace, paths: Sequence[Path]) -> Reader:
    options = {
        name: getattr(args, name)
        for name in ("by", "exact_labels", "columns", "shrinkage", "patch")
        if name in args
    }
    track = partial(tqdm, unit=" files", delay=3, leave=False, disable=None)
    made = Reader(**options, tell=args.remarks.append, track=track)
    made.check_options(paths)
    return made


def print_aligned(rows: Sequence[Sequence[Any]]) -> None:
    """Columns of text to the left, and of numbers to the right."""
    cells = [
        [f"{x:.6g}" if isinstance(x, float) else printable(str(x)) for x in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.ljust if isinstance(x, str) else str.rjust for x in rows[-1]]
    for row in cells:
        print("  ".join(f(x, w) for f, x, w in zip(aligners, row, widths, strict=True)).rstrip())
