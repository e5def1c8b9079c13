"""The rules of docs/architecture.md, checked on the source."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

from jaxgm._distances.traits import DECLARED

ROOT = Path(__file__).parent.parent
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in (ROOT / "jaxgm").glob("*/**/*.py")
}
PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
LAYERS = re.findall(r"^\| `(\w+)/` \|", PAGE, re.MULTILINE)


def imported_by(module):
    """The modules of jaxgm that it imports, anywhere in its text."""
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("jaxgm"))
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(relative, module.rpartition(".")[0])
            for alias in node.names if base.startswith("jaxgm") else ():
                named = f"{base}.{alias.name}"
                tried = named, f"{named}.__init__", base, f"{base}.__init__"
                yield next((name for name in tried if name in SOURCES), "jaxgm")


IMPORTS = {module: set(imported_by(module)) for module in SOURCES}


def layer(module):
    """The package itself has every layer but the last, the command."""
    return len(LAYERS) - 2 if module == "jaxgm" else LAYERS.index(module.split(".")[1])


def test_imports_point_one_way():
    assert set(LAYERS) == {module.split(".")[1] for module in SOURCES}
    assert "jaxgm._linalg.dense" in IMPORTS["jaxgm._distances.dodson"]
    assert not [(a, b) for a in IMPORTS for b in IMPORTS[a] if layer(b) > layer(a)]
    graphlib.TopologicalSorter(IMPORTS).prepare()  # It raises for a cycle.


def test_formulas_hold_no_tuning():
    tuning = {"jaxgm._linalg.fusion", "jaxgm._runtime.sizes"}
    formulas = [m for m in SOURCES if m.split(".")[1] in ("_distances", "_geometry")]
    tuned = {
        m.rpartition(".")[2] for m in formulas if IMPORTS[m] & tuning or "on_cpu" in SOURCES[m]
    }
    assert tuned == {"shortcuts", "preconditioner", "values", "diagonal"}
    assert [m for m, text in SOURCES.items() if "default_backend" in text] == [
        "jaxgm._linalg.methods"
    ]


def test_no_code_asks_which_distance_it_has():
    names = {f.__name__ for f in DECLARED}
    for module, text in SOURCES.items():
        for test in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Compare)):
            operands = [x for side in test.comparators for x in getattr(side, "elts", [side])]
            compared = {getattr(x, "id", getattr(x, "attr", None)) for x in operands}
            assert not compared & names, f"{module}: {ast.unparse(test)}"


def test_the_docs_name_files_and_functions_that_exist():
    """They are written as `file.py`, or as `file.py:function`."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    for name, function in re.findall(r"`([\w/]+\.py)(?::(\w+))?`", text):
        paths = [*ROOT.glob(name), *(ROOT / "jaxgm").glob(f"**/{name}")]
        assert paths, name
        if function:
            sources = "".join(path.read_text(encoding="utf-8") for path in paths)
            assert re.search(rf"def {function}[(\[]", sources), function
