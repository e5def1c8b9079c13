"""The one reader behind every command: from a file or a folder to points, Gaussians or mixtures."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgm._gaussian import Gaussian
from jaxgm._io import arrays, groups, images, tables
from jaxgm._io.errors import InputError, blaming
from jaxgm._mixture import Mixture
from jaxgm.study._inputs import PIXEL_FEATURES, image_moments, patch_moments, pixel_features


class NamedSet(NamedTuple):
    name: str
    items: Gaussian | Mixture
    labels: Sequence[str] | None = None  # None: an item is known by its index.


def _photographs(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    with blaming(path):
        files = (p for p in path.iterdir() if not p.name.startswith("."))
        found = sorted(p for p in files if p.suffix.lower() in images.SUFFIXES)
        if not found:
            raise ValueError("is a folder with no photographs in it.")
    return found


def _is_photograph(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() not in (".npz", ".npy", *tables.SUFFIXES)


@dataclass
class Reader:
    """The options for reading. `tell` takes remarks for the user. `track` wraps slow loops."""

    by: str | None = None
    columns: list[str] | None = None
    exact_labels: bool = False
    shrinkage: float | str = 0.0
    patch: int | None = None
    tell: Callable[[str], None] = print
    track: Callable[[Any], Any] = iter
    names: list[str] | None = (
        None  # Of the first table's columns. Later ones are put in that order.
    )

    def _table(self, path: Path) -> tuple[np.ndarray, list[str] | None]:
        table = tables.read_table(path, self.by, self.columns)
        if not self.exact_labels:
            tables.check_spelling(table.groups or [])
        points = tables.in_order_of(table, self.names)
        self.names = self.names or table.columns
        listed = ", ".join(table.columns[:12]) if table.columns else "columns with no header"
        skipped = f"; left out the text in {', '.join(table.skipped)}" if table.skipped else ""
        self.tell(f"{path}: {len(points):,} rows of {points.shape[1]} ({listed}){skipped}")
        return points, table.groups

    def points(self, path: Path) -> np.ndarray:
        with blaming(path):
            if path.is_dir() or path.suffix.lower() == ".npz":
                raise ValueError("points must be in a table, an .npy or one photograph.")
            if not _is_photograph(path):
                return (
                    arrays.read_npy(path) if path.suffix.lower() == ".npy" else self._table(path)[0]
                )
            self.names = list(PIXEL_FEATURES)
            return pixel_features(images.read_image(path))

    def _groups(self, path: Path) -> list[groups.Group]:
        with blaming(path):
            is_table = path.suffix.lower() in tables.SUFFIXES
            points, labels = self._table(path) if is_table else (arrays.read_npy(path), None)
            arrays.check_dimension(points.shape[1])
            return groups.summarised(points, labels)

    def _of_groups(
        self, path: Path, own: list[groups.Group], every: list[groups.Group]
    ) -> NamedSet:
        with blaming(path):
            pooled = groups.pooled_variances([g for g in every if len(g.mean) == len(own[0].mean)])
            moments = [(g.mean, groups.covariance(g, self.shrinkage, pooled)) for g in own]
            return NamedSet(str(path), _stacked(moments), [g.label or path.name for g in own])

    def _whole_photographs(self, path: Path) -> NamedSet:
        files, moments = _photographs(path), []
        for file in self.track(files):
            with blaming(file):
                moments.append(image_moments(images.read_image(file)))
        return NamedSet(str(path), _stacked(moments), [file.name for file in files])

    def _patches(self, paths: Sequence[Path], size: int) -> list[NamedSet]:
        """One set for all the colour photographs, and one for the grey."""
        pools = defaultdict(list)
        for path in self.track([file for given in paths for file in _photographs(given)]):
            with blaming(path):
                means, covariances, corners = patch_moments(images.read_image(path), size)
            opaque = np.isfinite(means).all(1)
            labels = [f"{path.name}, patch at row {i}, column {j}" for i, j in corners[opaque]]
            kind = "colour" if means.shape[1] == 5 else "grey"
            pools[kind].append((means[opaque], covariances[opaque], np.array(labels, object)))
        sets = []
        for kind, parts in pools.items():
            means, covariances, names = map(np.concatenate, zip(*parts, strict=True))
            sets.append(NamedSet(f"{kind} patches", Gaussian(means, covariances), list(names)))
        return sets

    def compared(self, paths: Sequence[Path], weighted: bool = True) -> list[NamedSet]:
        """A set for each file. If `weighted`, an .npz that weighs its Gaussians is one mixture."""
        of_points = [p for p in paths if not _is_photograph(p) and p.suffix.lower() != ".npz"]
        found = {path: self._groups(path) for path in of_points}
        every = [group for own in found.values() for group in own]
        return [
            self._of_groups(p, found[p], every) if p in found else self._one_set(p, weighted)
            for p in paths
        ]

    def _one_set(self, path: Path, weighted: bool) -> NamedSet:
        if _is_photograph(path):
            sets = (
                self._patches([path], self.patch) if self.patch else [self._whole_photographs(path)]
            )
            if len(sets) > 1:
                raise InputError(f"{path}: colour and grey patches cannot be compared. Part them.")
            return sets[0]
        with blaming(path):
            return NamedSet(str(path), *arrays.read_npz(path, weighted))

    def check_options(self, paths: Sequence[Path]) -> None:
        """An option that no file would use is a mistake."""
        if not any(path.suffix.lower() in tables.SUFFIXES for path in paths):
            for name in "by", "columns":
                if getattr(self, name):
                    raise InputError(f"--{name} is for a table: a .csv, .tsv or .txt.")

    def sets(self, paths: Sequence[Path]) -> list[NamedSet]:
        """A set for each file, except that the patches of photographs are pooled."""
        sets = []
        for path in paths:
            if not _is_photograph(path):
                self.names = None
                sets += self.compared([path], weighted=False)
        return sets + self._patches(list(filter(_is_photograph, paths)), self.patch or 16)


def _stacked(moments: list[tuple[np.ndarray, np.ndarray]]) -> Gaussian:
    return Gaussian(*jax.tree.map(lambda *x: np.stack(x), *moments))
