"""The figures of a study. Importing this needs matplotlib."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from jaxgm._runtime.files import replacing
from jaxgm.study._report import NEIGHBOURS, Study, examples, short, showcase, titles
from ._pictures import COLOURS, scatter_against

_MAX_SETS = 12
_MAX_NAME = 24
# File names are shown as they are, never read as TeX.
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
}


def _name(study: Study) -> str:
    name = study.summary.get("name", "")
    return name if len(name) <= _MAX_NAME else "…" + name[1 - _MAX_NAME :]


def _colours(study: Study) -> dict[str, str]:
    return dict(zip(titles(study.summary), cycle(COLOURS), strict=False))


def _scatter(axes: Any, study: Study, measure: str) -> None:
    distances = study.distances
    scatter_against(axes, distances[measure], distances["exact"], color=_colours(study)[measure])


def _bars(axes: Any, studies: list[Study], statistic: str) -> None:
    names = titles(studies[0].summary)
    height = 1 / (len(names) + 1)
    for place, (measure, colour) in enumerate(_colours(studies[0]).items()):
        values = [100 * study.summary["measures"][measure][statistic] for study in studies]
        rows = np.arange(len(studies)) + (place - (len(names) - 1) / 2) * height
        bars = axes.barh(rows, values, height, color=colour, label=names[measure])
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7 if len(studies) > 1 else 9)
    axes.set_yticks(range(len(studies)), [_name(study) for study in studies])
    axes.margins(x=0.12, y=0.02)
    axes.invert_yaxis()


def _ranking(figure: Figure, studies: list[Study]) -> None:
    figure.set_size_inches(13, max(4.6, 1.2 * len(studies)))
    cloud, order, found = figure.subplots(1, 3, width_ratios=(1.35, 1, 1))
    summary = showcase([study.summary for study in studies])
    study = next(study for study in studies if study.summary is summary)
    measure, example = next(iter(examples(summary).items()))
    _scatter(cloud, study, measure)
    title = f"{_name(study)}: a monotone {short(measure)} would be one rising curve"
    cloud.set(ylabel="D = Dµ + DΣ" if measure == "dodson" else measure, title=title.lstrip(": "))
    if example:
        points = np.array([(pair["exact"], pair[measure]) for pair in example.values()])
        label = f"counterexample: farther, yet a smaller {short(measure)}"
        cloud.plot(*points.T, "ko-", markersize=5, label=label)
        cloud.legend(loc="upper left", frameon=False)
    _bars(order, studies, "discordant")
    order.set(title="Comparisons out of order", xlabel="% (lower is better)")
    _bars(found, studies, "recall")
    found.set(
        title=f"The {NEIGHBOURS} nearest neighbours found", xlabel="% (higher is better)", yticks=[]
    )
    figure.legend(
        *order.get_legend_handles_labels(), loc="outside lower right", ncols=6, frameon=False
    )


def _approximations(figure: Figure, studies: list[Study]) -> None:
    names = titles(studies[0].summary)
    figure.set_size_inches(14, 2.7 * len(studies))
    grid = figure.subplots(len(studies), len(names), squeeze=False)
    for row, study in zip(grid, studies, strict=True):
        for axes, measure in zip(row, names, strict=True):
            _scatter(axes, study, measure)
            tau = study.summary["measures"][measure]["kendall_tau"]
            axes.set_title(f"{names[measure]}, τ = {tau:.3f}")
        row[0].set_ylabel(_name(study))


def _separation(figure: Figure, studies: list[Study]) -> None:
    figure.set_size_inches(max(7, 3.4 * len(studies)), 4)
    row = figure.subplots(1, len(studies), squeeze=False, sharey=True)[0]
    for axes, study in zip(row, studies, strict=True):
        bands = study.summary["by_separation"]
        for measure, colour in _colours(study).items():
            shares = [100 * band["measures"][measure]["discordant"] for band in bands]
            axes.plot(shares, "o-", color=colour, label=titles(study.summary)[measure])
        axes.set_xticks(range(len(bands)), [f"{b['from']:.3g}\nto {b['to']:.3g}" for b in bands])
        axes.set(title=_name(study), xlabel="quartile of the exact distance")
    row[0].set(ylabel="% out of order within the quartile", ylim=(0, None))
    figure.legend(
        *row[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )


def figures(studies: list[Study]) -> dict[str, Figure]:
    """Of the first 12 sets, by name."""
    drawings = {"ranking": _ranking, "approximations": _approximations, "separation": _separation}
    with matplotlib.rc_context(_STYLE):
        made = {name: Figure(layout="constrained") for name in drawings}
        for name, draw in drawings.items():
            draw(made[name], studies[:_MAX_SETS])
    return made


def save(figures: dict[str, Figure], folder: Path) -> Iterator[Path]:
    """Yield each file once it is written."""
    for name, figure in figures.items():
        with matplotlib.rc_context(_STYLE), replacing(path := folder / f"{name}.png") as draft:
            figure.savefig(draft, dpi=110)
        yield path


def write_figures(folder: Path, studies: list[Study]) -> Iterator[Path]:
    return save(figures(studies), folder)
