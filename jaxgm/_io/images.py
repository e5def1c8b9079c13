"""Photographs."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from jaxgm._files import missing_extra

SUFFIXES = ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"


def read_image(path: Path) -> np.ndarray:
    """[height, width, 1 or 3] in levels from 0 to 255, upright. Transparent pixels are NaN."""
    path.stat()  # A missing file is reported before a missing extra.
    if find_spec("PIL") is None:
        raise ValueError(missing_extra("images", "reading a photograph"))
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except Image.UnidentifiedImageError:
        raise ValueError(
            "not a photograph. Other files must be named .npz, .npy, .csv, .tsv or .txt."
        ) from None
    except Image.DecompressionBombError as error:
        raise ValueError(f"too large. {error}") from None
    if image.mode.startswith("I;16"):
        return np.asarray(image)[..., None] / 257
    if image.mode in ("I", "F"):
        raise ValueError("has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    pixels = np.asarray(image.convert("RGBA"))
    grey = (pixels[..., 1:3] == pixels[..., :1]).all()
    return np.where(pixels[..., 3:] > 0, pixels[..., : 1 if grey else 3], np.float32("nan"))
