"""The one reader behind every command: from a file or a folder to points, Gaussians or mixtures."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgm._types import Gaussian, Mixture
from jaxgm.study._inputs import PIXEL_FEATURES, image_moments, patch_moments, pixel_features
from . import arrays, groups, images, tables
from .errors import InputError, blaming

_LISTED = 12  # Columns, in a remark.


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

    of_tables: tables.Options = field(default_factory=tables.Options)
    shrinkage: float | str = 0.0
    allow_singular: bool = False
    patch: int | None = None
    bits: int = 0  # Of 16-bit photographs. 0 leaves it to `prepare`.
    tell: Callable[[str], None] = print
    track: Callable[[Any], Any] = iter
    # Of the first table's columns. Later ones are put in that order.
    names: list[str] | None = None

    def _table(self, path: Path) -> tables.Table:
        table = tables.read_table(path, self.of_tables)
        points = tables.in_order_of(table, self.names)
        self.names = self.names or table.columns
        listed = ", ".join(table.columns[:_LISTED]) if table.columns else "columns with no header"
        listed += ", ..." * (len(table.columns or []) > _LISTED)
        left_out = list(table.left_out)
        if skipped := len(table.complete) - len(points):
            left_out.append(f"{skipped:,} incomplete row{'s' * (skipped > 1)}")
        remark = f"; left out {', '.join(left_out)}" if left_out else ""
        self.tell(f"{path}: {len(points):,} rows of {points.shape[1]} ({listed}){remark}")
        return table._replace(points=points)

    def points(self, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
        """The points and, for a table, which of its rows they are."""
        with blaming(path):
            if path.is_dir() or path.suffix.lower() == ".npz":
                raise ValueError("points must be in a table, an .npy or one photograph.")
            if path.suffix.lower() == ".npy":
                return arrays.read_npy(path), None
            if not _is_photograph(path):
                table = self._table(path)
                return table.points, table.complete
            self.names = list(PIXEL_FEATURES)
            return pixel_features(images.read_image(path, self.bits)), None

    def _groups(self, path: Path) -> list[groups.Group]:
        with blaming(path):
            table = self._table(path) if path.suffix.lower() in tables.SUFFIXES else None
            points = table.points if table else arrays.read_npy(path)
            arrays.check_dimension(points.shape[1], len((table and table.labels) or [None]))
            if table and table.labels:
                return groups.by_label(points, table.labels, table.groups)
            return [groups.summarised(None, points, range(len(points)))]

    def _of_groups(
        self, path: Path, own: list[groups.Group], every: list[groups.Group]
    ) -> NamedSet:
        with blaming(path):
            pooled = groups.pooled_variances([g for g in every if len(g.mean) == len(own[0].mean)])
            covariances = [
                groups.covariance(g, self.shrinkage, pooled, self.allow_singular) for g in own
            ]
            means = np.array([g.mean for g in own])
            items = arrays.in_float64(means, np.array(covariances), self.allow_singular)
            return NamedSet(str(path), items, [g.label or path.name for g in own])

    def _whole_photographs(self, path: Path) -> NamedSet:
        files, moments = _photographs(path), []
        for file in self.track(files):
            with blaming(file):
                moments.append(image_moments(images.read_image(file, self.bits)))
        return NamedSet(str(path), _stacked(moments), [file.name for file in files])

    def _patches(self, paths: Sequence[Path], size: int) -> list[NamedSet]:
        """One set for all the colour photographs, and one for the grey."""
        pools = defaultdict(list)
        for path in self.track([file for given in paths for file in _photographs(given)]):
            with blaming(path):
                means, covariances, corners = patch_moments(
                    images.read_image(path, self.bits), size
                )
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
            return NamedSet(str(path), *arrays.read_npz(path, weighted, self.allow_singular))

    def prepare(self, paths: Sequence[Path]) -> None:
        """Refuse an option that no file would use, and settle what the photographs must share."""
        if not any(path.suffix.lower() in tables.SUFFIXES for path in paths):
            for name, value in vars(self.of_tables).items():
                if value != getattr(tables.Options, name) and name != "exact_labels":
                    raise InputError(
                        f"--{name.replace('_', '-')} is for a table: {', '.join(tables.SUFFIXES)}."
                    )
        if self.bits:
            return
        # One depth for all, or a dark photograph would be brightened.
        for file in (file for path in filter(_is_photograph, paths) for file in _photographs(path)):
            with blaming(file):
                self.bits = max(self.bits, images.bits_used(file))
        if 0 < self.bits < 16:
            self.tell(
                f"The 16-bit photographs hold {self.bits}-bit data. --bits 16 overrules that."
            )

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
