"""A table of measurements, as a spreadsheet or a person saves it: its points, and their groups."""

import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxgm._io import header, numbers
from jaxgm._io.cells import SAMPLE_ROWS, Row, Sheet, open_sheet
from jaxgm._io.header import key
from jaxgm._io.numbers import Place, is_missing, is_number, is_whole

SUFFIXES = ".csv", ".tsv", ".txt", ".data", ".xlsx"
_BLOCK_CELLS = 2**10  # Held as text at once. More would keep the garbage collector busy.
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?id([\W_].*)?|index|idx|row|n[or]\.?|#|unnamed: 0)|.*[a-z]I[dD]"
)
_SUMMARY = re.compile(r"(?i)total|sum|mean|average")
_LEAST_COUNTED, _LEAST_SUMMED = 10, 5  # Fewer rows may count up, or add up, by chance.


@dataclass(frozen=True)
class Options:
    """Each is named for the command's option. None leaves it to be found from the file."""

    by: Sequence[str] = ()
    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    exact_labels: bool = False
    skip_incomplete: bool = False
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None


class Table(NamedTuple):
    points: np.ndarray
    columns: list[str] | None  # None if there is no header.
    labels: list[str]  # Of the groups, if there are any.
    groups: np.ndarray  # Each point's index in `labels`.
    complete: np.ndarray  # For each row of the file, whether it is a point.
    left_out: list[str]  # Columns, in words.


class _Layout(NamedTuple):
    """A sheet's data starts after `start` rows. `top` is its first rows."""

    sheet: Sheet
    start: int
    top: list[Row]
    names: list[str] | None
    width: int

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names else str(column + 1)

    def sample(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.top if column < len(row.cells)]

    def find(self, name: str) -> int:
        """With no header, a column is known by its number."""
        names = self.names or [str(i + 1) for i in range(self.width)]
        places = [i for i, own in enumerate(names) if key(own) == key(name)]
        if len(places) == 1:
            return places[0]
        listed = (
            ", ".join(filter(None, names)) if self.names else f"1 to {self.width}, with no header"
        )
        kind = "several columns" if places else "no column"
        raise ValueError(f"has {kind} named {name!r}. Its columns are: {listed}.")

    def blocks(self) -> Iterator[list[Row]]:
        """The rows of data, each filled out to the width."""
        rows = islice(self.sheet.rows(), self.start, None)
        while block := list(islice(rows, 1 + _BLOCK_CELLS // self.width)):
            for line, cells in block:
                if len(cells) < self.width:
                    cells += [""] * (self.width - len(cells))
                elif len(cells) > self.width and any(cells[self.width :]):
                    raise ValueError(
                        f"line {line} has {len(cells)} cells, where others have {self.width}."
                    )
            yield block

    def cells(self, block: list[Row], columns: list[int]) -> tuple[list[str], Place]:
        def place(index: int) -> str:
            row, column = divmod(index, len(columns))
            return f"line {block[row].line}, column {self.title(columns[column])}:"

        return [cells[i] for _, cells in block for i in columns], place


def _layout(path: Path, options: Options) -> _Layout:
    sheet = open_sheet(path, options.encoding, options.decimal, options.sheet)
    top = list(islice(sheet.rows(), SAMPLE_ROWS))
    if not top:
        raise ValueError("is empty.")
    names, start = header.find(
        top, [*options.by, *options.columns, *options.exclude], options.header
    )
    top = top[start:]
    if not any(is_number(cell) for row in top for cell in row.cells):
        raise ValueError("has no rows of numbers.")
    width = len(names) if names else header.usual([len(row.cells) for row in top])
    parted_numbers = all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in top)
    may_be_one = sheet.separator == "," and len(names or []) < 2 and options.decimal is None
    if may_be_one and parted_numbers and (wide := next((r for r in top if r.cells[1:]), None)):
        raise ValueError(
            f"line {wide.line} may be one number with a decimal comma, or two numbers. For one, "
            "pass --decimal ',', and for two --decimal '.'."
        )
    if names and names[0] and all(len(row.cells) == width + 1 and row.cells[-1] for row in top):
        firsts = [row.cells[0] for row in top]
        counted = len(set(firsts)) == len(firsts) and all(map(is_whole, firsts))
        if not counted and any(map(is_number, firsts)):
            raise ValueError(f"its rows have {width + 1} cells, but its header has {width} names.")
        names, width = ["", *names], width + 1  # R writes no name above the names of its rows.
    return _Layout(sheet, start, top, names, width)


def _columns(layout: _Layout, options: Options) -> tuple[list[int], list[int], list[str]]:
    """Those to use, those that are empty so far, and in words those that are left out unasked."""
    others = {layout.find(name) for name in (*options.by, *options.exclude)}
    if options.columns:
        return [i for i in map(layout.find, options.columns) if i not in others], [], []
    used, empty, left_out = [], [], []
    for i in range(layout.width):
        name, cells = layout.names[i] if layout.names else None, layout.sample(i)
        if i in others or name == "":  # A column with no name, under a header, holds row names.
            continue
        if all(map(is_missing, cells)):
            empty.append(i)
        elif not any(map(is_number, cells)):
            left_out.append(f"the text in {layout.title(i)}")
        elif (
            name
            and _IDENTIFIER.fullmatch(name)
            and all(is_whole(c) or not is_number(c) for c in cells)
        ):
            left_out.append(f"the identifier {layout.title(i)}")
        else:
            used.append(i)
    return used, empty, left_out


def _incomplete(place: str, cell: str) -> ValueError:
    problem = f"{cell!r} is not a number" if cell else "the cell is empty"
    return ValueError(f"{place} {problem}. Mend that row, or pass --skip-incomplete.")


def _check_spelling(labels: Sequence[str]) -> None:
    """Two such labels may be one group typed twice, or two groups, as are genotypes Aa and aa."""
    seen: dict[str, str] = {}
    for label in labels:
        plain = key(unicodedata.normalize("NFKC", label)).strip(".\0")
        if seen.setdefault(plain, label) != label:
            raise ValueError(
                f"the groups {seen[plain]!r} and {label!r} differ only in how they are typed. "
                "Make them the same, or pass --exact-labels to keep them apart."
            )


def _check_counters(layout: _Layout, used: list[int], points: np.ndarray) -> None:
    """A column of all the whole numbers in a range, once each, may be an identifier."""
    n = len(points)
    if n < _LEAST_COUNTED or len(used) < 2:
        return
    for i in np.flatnonzero(np.ptp(points, 0) == n - 1):
        if (np.diff(np.sort(points[:, i])) == 1).all():
            title = layout.title(used[i])
            raise ValueError(
                f"column {title} counts the rows, so it may be an identifier or a variable. Pass "
                f"--exclude {title} to leave it out, or name it in --columns to keep it."
            )


def _check_last_row(last: Row, points: np.ndarray) -> None:
    """A spreadsheet often ends in a summary of its rows."""
    if len(points) < _LEAST_SUMMED:
        return
    total = points[:-1].sum(0)
    is_total, is_mean = (
        np.allclose(points[-1], x, 1e-2, 0) for x in (total, total / (len(points) - 1))
    )
    is_named = any(map(_SUMMARY.search, last.cells))
    if (is_total and (is_named or np.count_nonzero(total) > 1)) or (is_mean and is_named):
        kind = "totals" if is_total else "means"
        raise ValueError(f"line {last.line} holds the {kind} of the rows above. Remove that row.")


def read_table(path: Path, options: Options) -> Table:
    """The columns of numbers, or those named. Only the numbers are ever held for the whole file."""
    layout = _layout(path, options)
    by, (used, empty, left_out) = list(map(layout.find, options.by)), _columns(layout, options)
    if not used:
        raise ValueError("has no column of numbers to use.")
    blocks = (layout.cells(block, used) for block in layout.blocks())
    mark = options.decimal or numbers.decimal_mark(blocks, layout.sheet.separator)

    points, groups, complete = array("d"), array("i"), bytearray()
    known: dict[tuple[str, ...], int] = {}
    for block in layout.blocks():
        cells, place = layout.cells(block, empty)
        if late := next(filter(is_number, dict.fromkeys(cells)), None):
            raise ValueError(
                f"{place(cells.index(late))} the first number, after many missing values. Name the "
                "column in --exclude, or in --columns with --skip-incomplete."
            )
        cells, place = layout.cells(block, used)
        values = numbers.values(cells, mark, place)
        if not options.skip_incomplete and (missing := np.flatnonzero(np.isnan(values))).size:
            raise _incomplete(place(missing[0]), cells[missing[0]])
        values = values.reshape(len(block), -1)
        whole = ~np.isnan(values).any(1)
        cells, place = layout.cells(block, by)
        if "" in cells and not options.skip_incomplete:
            raise _incomplete(place(cells.index("")), "")
        if by:
            texts = [unicodedata.normalize("NFC", cell) for cell in cells]
            labels = list(zip(*(texts[i :: len(by)] for i in range(len(by))), strict=True))
            whole &= list(map(all, labels))
            groups.extend(known.setdefault(x, len(known)) for x in compress(labels, whole))
        points.frombytes(values[whole].tobytes())
        complete += whole.tobytes()

    if not points:
        raise ValueError("has no complete row.")
    matrix = np.frombuffer(points).reshape(-1, len(used))
    _check_last_row(block[-1], matrix)
    if not options.columns:
        _check_counters(layout, used, matrix)
    for column in () if options.exact_labels else zip(*known, strict=True):
        _check_spelling(column)
    return Table(
        matrix,
        layout.names and [layout.names[i] for i in used],
        [" / ".join(label) for label in known],
        np.frombuffer(groups, np.intc),
        np.frombuffer(complete, bool),
        left_out,
    )


def in_order_of(table: Table, columns: list[str] | None) -> np.ndarray:
    """The points, with their columns as another table has them."""
    wanted, own = (list(map(key, names or [])) for names in (columns, table.columns))
    if not wanted or not own or wanted == own:
        return table.points
    if sorted(wanted) != sorted(own) or len(set(own)) < len(own):
        raise ValueError(
            f"has the columns {', '.join(table.columns or [])}, where an earlier table has "
            f"{', '.join(columns or [])}. Give them the same names, or choose --columns."
        )
    return table.points[:, list(map(own.index, wanted))]
