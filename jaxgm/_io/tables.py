"""A table of measurements, as a spreadsheet or a person saves it."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

SUFFIXES = ".csv", ".tsv", ".txt"
_MAX_BYTES = 2**28
_SAMPLE_ROWS = 200
_MISSING = {"", "na", "n/a", "nan", "null", "none", "-", "?", "#n/a", "inf", "-inf"}
_SPACES = " \u00a0\u202f'"  # Between thousands.


def _number_pattern(decimal: str, grouping: str) -> re.Pattern:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+"
    return re.compile(rf"[-+−]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    points: np.ndarray
    columns: list[str] | None  # None if there is no header.
    groups: list[str] | None
    skipped: list[str]  # Columns of text.


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _PATTERNS.values())


def _rows(text: str, separator: str, most: int | None = None) -> list[Row]:
    """Those that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return list(itertools.islice((row for row in rows if any(row.cells)), most))


def _usual_width(rows: Sequence[Row]) -> int:
    counts = Counter(len(row.cells) for row in reversed(rows))  # A tie goes to the later rows.
    return counts.most_common(1)[0][0]


def _split(text: str) -> tuple[str, list[Row]]:
    """The separator that parts most rows around a number. A comma may be a decimal mark."""
    if not _rows(text, ",", 1):
        raise ValueError("is empty.")
    for separator in "\t;|, ":
        sample = _rows(text, separator, _SAMPLE_ROWS)
        parted = sum(len(row.cells) > 1 and any(map(_is_number, row.cells)) for row in sample)
        if parted and parted >= sum(any(map(str.isdigit, "".join(r.cells))) for r in sample) / 2:
            return separator, _rows(text, separator)
    return ";", _rows(text, ";")


def _is_heading(row: Row) -> bool:
    """Whether it has words and no numbers."""
    return not any(map(_is_number, row.cells)) and any(_key(c) not in _MISSING for c in row.cells)


def _header(rows: list[Row], by: str | None) -> tuple[list[str] | None, list[Row]]:
    """The column names, if there are any, and the rows of data. Titles above them are dropped."""
    top = rows[:_SAMPLE_ROWS]
    if by is not None:
        for i, row in enumerate(top):
            if _key(by) in map(_key, row.cells) and sum(map(bool, row.cells)) > 1:
                return row.cells, rows[i + 1 :]
    filled = Counter(sum(map(bool, row.cells)) for row in reversed(top)).most_common(1)[0][0]
    # A header may leave its first cell empty, above the row names.
    least = max(min(2, filled), filled - 1)
    found = [
        i for i, row in enumerate(top) if _is_heading(row) and sum(map(bool, row.cells)) >= least
    ]
    start = next((i for i, row in enumerate(top) if not _is_heading(row)), len(top))
    if found and (
        found[0] < start or all(len(r.cells) < filled or _is_heading(r) for r in top[: found[0]])
    ):
        i = max(i for i in found if i < max(start, found[0] + 1))
        return rows[i].cells, rows[i + 1 :]
    if start == len(top):
        return None, rows
    first, rest = rows[start], rows[start + 1 :]
    names = first.cells[1:] if not first.cells[0] else first.cells
    if len(names) > 1 and names == list(map(str, range(len(names)))):  # pandas' default names.
        if names is first.cells and all(
            c.lstrip("-").isdigit() for r in top[start:] for c in r.cells
        ):
            raise ValueError(
                f"line {first.line} may be a header or a point. Give the columns names."
            )
        return first.cells, rest
    if (
        start
        and len(first.cells) == 2
        and all(c.lstrip("-").isdigit() for r in top[start:] for c in r.cells)
    ):
        raise ValueError(
            f"line {first.line} may be one number with a decimal comma, or two numbers. "
            "Use decimal points, or name both columns."
        )
    return None, rows[start:]


def _find(names: list[str] | None, name: str) -> int:
    places = [i for i, own in enumerate(names or []) if _key(own) == _key(name)]
    if len(places) != 1:
        listed = (
            f"Its columns are: {', '.join(filter(None, names))}." if names else "Add a header row."
        )
        raise ValueError(
            f"has {'several columns' if places else 'no column'} named {name!r}. {listed}"
        )
    return places[0]


def _decimal_mark(cells: list[str], place: Callable[[int], str], separator: str) -> str:
    """The one that every cell fits. It raises if there is none, or if it could be either."""
    fits = {mark: set(filter(p.fullmatch, cells)) for mark, p in _PATTERNS.items()}
    only = {mark: fits[mark] - fits[other] for mark, other in (".,", ",.")}
    if only["."] or only[","]:
        mark = max(only, key=lambda mark: len(only[mark]))
    else:
        marks = {m for m in ".," if any(m in cell for cell in fits["."])}
        mark = "," if separator == ";" and "," in marks else "."
        if marks and (marks != {mark} or (mark == "." and separator == ";")):
            cell = next(c for c in cells if c in fits["."] and {".", ","} & set(c))
            raise ValueError(
                f"{place(cells.index(cell))} {cell!r} may have decimals or a thousands separator. "
                "Save the table with commas between the cells, decimal points and no separator."
            )
    for i, cell in enumerate(cells):
        if cell not in fits[mark]:
            problem = "the cell is empty" if not cell else f"{cell!r} is not a number"
            if _is_number(cell):
                problem = f"{cell!r} does not have the other cells' decimal mark"
            raise ValueError(f"{place(i)} {problem}. Mend or remove that row, or choose --columns.")
    return mark


def _numbers(rows: list[Row], used: list[int], titles: list[str], separator: str) -> np.ndarray:
    cells = [row.cells[i] for row in rows for i in used]

    def place(index: int) -> str:
        return f"line {rows[index // len(used)].line}, column {titles[used[index % len(used)]]}:"

    if separator == ";" or re.search(r"[^-+.\deE\n]|\n\n", "\n".join(["", *cells, ""])):
        mark = _decimal_mark(cells, place, separator)
        tidy = str.maketrans(f"−{mark}", "-.", _SPACES + ".,".replace(mark, ""))
        cells = [cell.translate(tidy) for cell in cells]
    values = np.empty(len(cells))
    for i, cell in enumerate(cells):
        try:
            values[i] = float(cell)
        except ValueError:
            values[i] = np.nan
    if not (finite := np.isfinite(values)).all():
        i = int(finite.argmin())
        raise ValueError(f"{place(i)} {cells[i]!r} is not a number. Mend or remove that row.")
    return values.reshape(len(rows), -1)


def read_table(path: Path, by: str | None, columns: Sequence[str] | None) -> Table:
    """The columns of numbers, or those named, and each row's group in the column `by`."""
    from charset_normalizer import from_path

    if path.stat().st_size > _MAX_BYTES:
        raise ValueError("is past the limit of 256 MiB for a table. Save its points as an .npy.")
    decoded = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if decoded is None:
        raise ValueError("is not text. Save it as CSV in UTF-8.")
    separator, rows = _split(str(decoded))
    names, rows = _header(rows, by)
    if not any(_is_number(cell) for row in rows for cell in row.cells):
        raise ValueError("has no rows of numbers.")
    group = None if by is None else _find(names, by)
    width = len(names) if names else _usual_width(rows)
    if names and names[0] and all(len(row.cells) == width + 1 and row.cells[-1] for row in rows):
        if any(_is_number(row.cells[0]) for row in rows):
            raise ValueError(f"its rows have {width + 1} cells, but its header has {width} names.")
        names, width, group = ["", *names], width + 1, None if group is None else group + 1  # R's.
    for line, cells in rows:
        if any(cells[width:]):
            raise ValueError(f"line {line} has {len(cells)} cells, where others have {width}.")
        cells += [""] * (width - len(cells))
    titles = [repr(name) for name in names] if names else [str(i + 1) for i in range(width)]
    # A column with no name, under a header, holds row names.
    named = [i for i in range(width) if i != group and (not names or names[i])]
    numeric = [i for i in named if any(_is_number(row.cells[i]) for row in rows)]
    used = [_find(names, name) for name in columns] if columns else numeric
    if not used:
        raise ValueError("has no column of numbers.")
    if group is not None and (blank := next((row for row in rows if not row.cells[group]), None)):
        raise ValueError(
            f"line {blank.line}, column {titles[group]} is empty. Give the row a group."
        )
    return Table(
        _numbers(rows, used, titles, separator),
        names and [names[i] for i in used],
        None if group is None else [unicodedata.normalize("NFC", row.cells[group]) for row in rows],
        []
        if columns
        else [titles[i] for i in named if i not in used and any(r.cells[i] for r in rows)],
    )


def check_spelling(groups: Sequence[str]) -> None:
    """Two such labels may be one group typed twice, or two groups, as are genotypes Aa and aa."""
    seen: dict[str, str] = {}
    for label in dict.fromkeys(groups):
        plain = _key(unicodedata.normalize("NFKC", label)).strip(".\0")
        if seen.setdefault(plain, label) != label:
            raise ValueError(
                f"the groups {seen[plain]!r} and {label!r} differ only in how they are typed. "
                "Make them the same, or pass --exact-labels to keep them apart."
            )


def in_order_of(table: Table, columns: list[str] | None) -> np.ndarray:
    """The points, with their columns as another table has them."""
    if (
        columns is None
        or table.columns is None
        or list(map(_key, columns)) == list(map(_key, table.columns))
    ):
        return table.points
    if sorted(map(_key, columns)) != sorted(map(_key, table.columns)):
        raise ValueError(
            f"has the columns {', '.join(table.columns)}, where an earlier table has "
            f"{', '.join(columns)}. Give them the same names, or choose --columns."
        )
    return table.points[:, [_find(table.columns, name) for name in columns]]
