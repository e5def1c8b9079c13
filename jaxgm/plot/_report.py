"""A study's figures, for the library. matplotlib is imported only when they are drawn."""

from os import PathLike
from pathlib import Path
from typing import Any

from jaxgm._runtime.files import needing
from jaxgm.study import Study


def study(result: Study, folder: str | PathLike[str] | None = None) -> dict[str, Any]:
    """The figures of `jaxgm study`, by name. With a `folder`, they are also saved there as PNG."""
    needing("matplotlib", "plot", "drawing")
    from . import _study

    figures = _study.figures([result])
    if folder is not None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        list(_study.save(figures, Path(folder)))
    return figures
