"""The examples in the README, the docs and the notebooks run, and the API page lists every name."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jaxgm as gm
from docs import build_reference

ROOT = Path(__file__).parent.parent


def code(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return [
        "".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"
    ]


PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("notebooks/*.ipynb")),
]


@pytest.mark.parametrize("path", [path for path in PAGES if code(path)], ids=lambda path: path.name)
def test_examples_print_what_their_comments_say(path, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {}
    for block in code(path):
        exec(block, names)
        printed = capsys.readouterr().out
        for promised in re.findall(r"print\(.*\)  # (.*)", block):
            assert promised.removesuffix("...") in printed
    plt.close("all")


def test_the_reference_is_built_from_todays_docstrings():
    built = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert built == build_reference.page(), "Run: make reference"


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert {name for name in vars(gm) if not name.startswith("_")} == set(gm.__all__)
    inner = (
        f"{m}.{name}"
        for m in ("fit", "interop", "mixtures", "plot", "study")
        for name in getattr(gm, m).__all__
    )
    for name in *gm.__all__, *inner:
        assert re.search(rf"`{name}\b", page), name
