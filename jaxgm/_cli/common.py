"""What the commands share: options, remarks and printed tables."""

import argparse
import dataclasses
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .io import tables
from .io.sources import Reader

Add = Callable[..., None]  # `add_argument`, with its parser bound.


def add_argument(parser: argparse.ArgumentParser, usage: str, help: str, **options: Any) -> None:
    """`usage` is the argument's name, and then what stands for its value, if anything does."""
    name, _, metavar = usage.partition(" ")
    parser.add_argument(name, help=help, **options).metavar = metavar or None


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return parse


def _share(text: str) -> float | str:
    if text != "auto" and not (text.replace(".", "", 1).isdecimal() and float(text) <= 1):
        raise ArgumentTypeError("must be auto, or a number from 0 to 1 such as 0.01")
    return text if text == "auto" else float(text)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ArgumentTypeError("must be one that Python knows, such as shift_jis") from None
    return name


def add_files(add: Add) -> None:
    """How to read a table or a photograph."""
    names: Any = {"nargs": "+", "action": "extend"}
    add("--columns NAME", "of a table (default: all that hold numbers)", **names)
    add("--exclude NAME", "columns to leave out", **names)
    add("--skip-incomplete", "leave out rows with a missing value", action="store_true")
    add("--header", "whether a row names the columns", action=argparse.BooleanOptionalAction)
    add("--decimal MARK", "a table's decimal mark: . or ,", choices=(".", ","))
    add("--encoding", "of a table (default: UTF-8, UTF-16 or Windows-1252)", type=_encoding)
    add("--sheet NAME", "of an .xlsx that has several")
    add("--bits N", "used by 16-bit grey photographs", type=whole_number(8, 16))


def add_reading(add: Add, patch: int | None) -> None:
    """How to make Gaussians of them."""
    add(
        "--by COLUMN",
        "one Gaussian for each value in this column of a table; repeat it for several",
        action="append",
    )
    add("--exact-labels", "let groups differ by letter case alone", action="store_true")
    add_files(add)
    add(
        "--shrinkage SHARE",
        "for groups with few rows: auto, or a share from 0 to 1 (default: 0)",
        type=_share,
        default=0.0,
    )
    add(
        "--patch PIXELS",
        f"one Gaussian for each patch of this side (default: {patch or 'no patches'})",
        type=whole_number(2, 1024),
        default=patch,
    )


def add_seed(add: Add) -> None:
    add("--seed N", "(default: 0)", type=whole_number(0, 2**32), default=0)


def printable(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def reader(args: argparse.Namespace, paths: Sequence[Path], allow_singular: bool = False) -> Reader:
    def given(names: Iterable[str]) -> dict[str, Any]:
        return {name: x for name in names if (x := getattr(args, name, None)) is not None}

    made = Reader(
        tables.Options(**given(field.name for field in dataclasses.fields(tables.Options))),
        **given(("shrinkage", "patch", "bits")),
        allow_singular=allow_singular,
        tell=args.remarks.append,
        track=partial(tqdm, unit=" files", delay=3, leave=False, disable=None),
    )
    made.prepare(paths)
    return made


def say_remarks(args: argparse.Namespace) -> None:
    """They are held back until the input has been checked, so that a fault is the only line."""
    while args.remarks:
        print(printable(args.remarks.pop(0)), file=sys.stderr, flush=True)


def print_aligned(rows: Sequence[Sequence[Any]]) -> None:
    """Columns of text to the left, and of numbers to the right."""
    cells = [
        [f"{x:.6g}" if isinstance(x, float) else printable(str(x)) for x in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.ljust if isinstance(x, str) else str.rjust for x in rows[-1]]
    for row in cells:
        print("  ".join(f(x, w) for f, x, w in zip(aligners, row, widths, strict=True)).rstrip())
