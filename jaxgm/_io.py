"""Reading sets of Gaussians from files, and writing results."""

import json
import math
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxgm import _files
from jaxgm._gaussian import Gaussian
from jaxgm._mixture import Mixture
from jaxgm.study._inputs import patch_moments

MAX_DIMENSION = 128
_MAX_GIB = 2


class InputError(Exception):
    """A fault that the user can mend. Its message names the place and the remedy."""


class NamedSet(NamedTuple):
    name: str
    items: Gaussian | Mixture
    labels: Sequence[str] | None = None  # None: an item is known by its index.


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {error}") from None


def _array(archive: Any, key: str) -> np.ndarray:
    matches = [name for name in archive if name.lower() == key]
    if len(matches) != 1:
        raise ValueError(
            f"needs one array named `{key}`, but holds {list(archive)}. Save it with "
            "np.savez(path, means=..., covariances=...)."
        )
    return np.asarray(archive[matches[0]])


def _in_float64(means: np.ndarray, covariances: np.ndarray) -> Gaussian:
    if means.ndim not in (2, 3) or covariances.shape != (*means.shape, means.shape[-1]):
        raise ValueError(
            "`means` must have shape [n, k] and `covariances` [n, k, k], or for mixtures [n, m, k] "
            f"and [n, m, k, k], not {means.shape} and {covariances.shape}."
        )
    if means.shape[-1] > MAX_DIMENSION:
        raise ValueError(f"has dimension {means.shape[-1]}, past the limit of {MAX_DIMENSION}.")
    # Checked in the precision that it was saved in, whose rounding is not asymmetry.
    stored = Gaussian(means, covariances)
    if stored.dtype == np.float64:
        return stored
    wide = covariances.astype(np.float64)
    return Gaussian(means.astype(np.float64), (wide + wide.mT) / 2)


def _read_npz(path: Path) -> Gaussian | Mixture:
    with _files.open_npz(path, _MAX_GIB) as archive:
        gaussians = _in_float64(_array(archive, "means"), _array(archive, "covariances"))
        if len(gaussians.batch_shape) == 1:
            return gaussians
        if not any(name.lower() == "weights" for name in archive):
            raise ValueError(
                f"`means` must have shape [n, k], not {gaussians.mean.shape}. For a set of "
                "mixtures, add `weights` [n, m]."
            )
        weights = _array(archive, "weights")
    if weights.shape not in (gaussians.batch_shape, gaussians.batch_shape[1:]):
        raise ValueError(f"`weights` must have shape {gaussians.batch_shape}, not {weights.shape}.")
    return Mixture(weights, gaussians)


def _read_image(path: Path) -> np.ndarray:
    """[height, width, 1 or 3] in levels from 0 to 255, upright. Transparent pixels are NaN."""
    if find_spec("PIL") is None:
        raise ValueError(_files.missing_extra("images", "reading a photograph"))
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except Image.UnidentifiedImageError:
        raise ValueError("neither a photograph nor named .npz.") from None
    except Image.DecompressionBombError as error:
        raise ValueError(f"too large. {error}") from None
    if image.mode.startswith("I;16"):
        return np.asarray(image)[..., None] / 257
    if image.mode in ("I", "F"):
        raise ValueError("has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    pixels = np.asarray(image.convert("RGBA"))
    grey = (pixels[..., 1:3] == pixels[..., :1]).all()
    return np.where(pixels[..., 3:] > 0, pixels[..., : 1 if grey else 3], np.float32("nan"))


def read_sets(paths: Sequence[Path], patch_size: int) -> list[NamedSet]:
    """A set for each .npz, one for all the colour photographs' patches, and one for the grey."""
    sets, pools = [], defaultdict(list)
    for path in paths:
        with _blaming(path):
            if path.suffix.lower() == ".npz":
                sets.append(NamedSet(str(path), _read_npz(path)))
                continue
            path.stat()  # A missing file is reported before a missing extra.
            means, covariances, corners = patch_moments(_read_image(path), patch_size)
        opaque = np.isfinite(means).all(1)
        labels = [
            f"{path.name}, patch at row {row}, column {column}" for row, column in corners[opaque]
        ]
        kind = "colour" if means.shape[1] == 5 else "grey"
        pools[kind].append((means[opaque], covariances[opaque], np.array(labels, object)))
    for kind, parts in pools.items():
        means, covariances, names = map(np.concatenate, zip(*parts, strict=True))
        sets.append(NamedSet(f"{kind} patches", Gaussian(means, covariances), list(names)))
    return sets


def make_folder(path: Path) -> None:
    with _blaming(path):
        if path.exists() and not path.is_dir():
            raise ValueError("is a file. --out takes a folder.")
        path.mkdir(parents=True, exist_ok=True)
        if not os.access(path, os.W_OK):
            raise ValueError("is not writable. Choose another --out.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """`_files.replacing`, with a failure reported as the user's to mend."""
    with _blaming(path), _files.replacing(path) as draft:
        yield draft


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, document: dict[str, Any]) -> None:
    """Strict JSON: an undefined number is null."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(_without_nan(document), indent=1) + "\n", encoding="utf-8")
