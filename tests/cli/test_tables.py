"""A table as people save it gives the clean one's numbers, or a message that names the cause."""

import pytest

from jaxgm._io.errors import InputError
from jaxgm._io.sources import Reader
from jaxgm._io.tables import read_table

CLEAN = "site,größe,mass\nNA,1.5,-2\nCafé €,1234.25,3e-2\nNA,0.125,4\n"
POINTS, GROUPS = [[1.5, -2], [1234.25, 0.03], [0.125, 4]], ["NA", "Café €", "NA"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": GERMAN.encode(),
    "thousands": GERMAN.replace("1234", "1.234").encode(),
    "quoted thousands": CLEAN.replace("1234.25", '"1,234.25"').encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "tabs and decimal commas": GERMAN.replace(";", "\t").encode(),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n,,\n\n")).encode(),
    "titles": ("Survey, 2024\nby the field team,,\n\n" + CLEAN).encode(),
    "Excel's hint": ("sep=;\n" + GERMAN).encode(),
    "spaces and an empty column": CLEAN.replace(",", " , ").replace("\n", ",\n").encode(),
    "pandas' index": ",site,größe,mass\n0,NA,1.5,-2\n1,Café €,1234.25,3e-2\n2,NA,0.125,4".encode(),
    "a minus sign": CLEAN.replace("-2\nC", "−2\nC").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_table(name, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(SAVED[name])
    for by in "SITE", None:
        table = read_table(path, by, None)
        assert (table.points.tolist(), table.columns) == (POINTS, ["größe", "mass"])
        assert (table.groups, table.skipped) == ((GROUPS, []) if by else (None, ["'site'"]))


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("# saved by NumPy\n1.0e+00  2\n3 4.5\n", [[1, 2], [3, 4.5]]),
        ("0,1\n0.5,2\n", [[0.5, 2]]),
        ("a,1,2\nb,3,4\n", [[1, 2], [3, 4]]),
        ("height in cm\n1.5\n2\n", [[1.5], [2]]),
    ],
)
def test_tables_with_no_ordinary_header(text, points, tmp_path):
    (path := tmp_path / "table.csv").write_text(text)
    assert read_table(path, None, None).points.tolist() == points


@pytest.mark.parametrize(
    ("text", "by", "message"),
    [
        (CLEAN.replace("1.5", "1.5x"), None, "line 2, column 'größe': '1.5x' is not a number"),
        (CLEAN.replace("1.5", "NaN"), None, "line 2, column 'größe': 'NaN' is not a number"),
        (CLEAN.replace("1.5", "1e999"), None, "line 2, column 'größe': '1e999' is not a number"),
        (CLEAN.replace("1.5", ""), None, "line 2, column 'größe': the cell is empty"),
        (CLEAN.replace(",4", ""), None, "line 4, column 'mass': the cell is empty"),
        (CLEAN.replace(",4", ",4,5"), None, "line 4 has 4 cells"),
        (CLEAN.replace("NA,1", ",1"), "site", "line 2, column 'site' is empty"),
        (CLEAN.replace("NA,0", "na,0"), "site", "'NA' and 'na' differ only in how"),
        (CLEAN, "place", "no column named 'place'. Its columns are: site, größe, mass"),
        (CLEAN, "site", "the group 'NA' has 2 rows, too few for 2 variables. Pass --shrinkage"),
        ("1,x\n2,3\n4,5\n", None, "line 1, column 2: 'x' is not a number"),
        ("a\tb\n1,234\t2\n3\t4\n", None, "line 2, column 'a': '1,234' may have decimals or a"),
        ("mass\n1,5\n2,25\n", None, "may be one number with a decimal comma"),
        ("a,b\n1,2\n1,3\n1,5\n", None, "has a column that is constant"),
        ("a,b\n", None, "no rows"),
        ("\n\n", None, "is empty"),
    ],
)
def test_faults(text, by, message, tmp_path):
    (path := tmp_path / "table.csv").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        Reader(by=by).compared([path])
