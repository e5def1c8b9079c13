"""NumPy's files: an .npz of Gaussians or mixtures, and an .npy of points. Nothing is unpickled."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxgm import fit
from jaxgm._runtime.files import open_npz
from jaxgm._types import Gaussian, Mixture, SingularGaussian
from jaxgm._types.build import OR_SINGULAR

MAX_DIMENSION = 4096
ONLY_WASSERSTEIN = "Only --metric wasserstein takes a singular covariance."
_MAX_GIB = 2


def check_dimension(k: int, count: int = 1) -> None:
    """For so many Gaussians."""
    if k > MAX_DIMENSION:
        raise ValueError(f"has dimension {k}, past the limit of {MAX_DIMENSION}.")
    if count * k * k * 8 > _MAX_GIB * 2**30:
        raise ValueError(f"is past the limit of {_MAX_GIB} GiB as {count:,} full covariances.")


def _array(archive: Any, key: str, required: bool = True) -> Any:
    matches = [name for name in archive if name.lower() == key]
    if len(matches) > 1 or (required and not matches):
        raise ValueError(
            f"needs one array named `{key}`, but holds {list(archive)}. Save it with "
            "np.savez(path, means=..., covariances=...)."
        )
    return np.asarray(archive[matches[0]]) if matches else None


def _moments(archive: Any) -> tuple[np.ndarray, np.ndarray]:
    """FID tools save one Gaussian as `mu` and `sigma`."""
    if {"mu", "sigma", "means"} & set(map(str.lower, archive)) != {"mu", "sigma"}:
        return _array(archive, "means"), _array(archive, "covariances")
    mu, sigma = _array(archive, "mu"), _array(archive, "sigma")
    return (mu[None], sigma[None]) if mu.ndim == 1 else (mu, sigma)


def in_float64(means: np.ndarray, covariances: np.ndarray, allow_singular: bool) -> Gaussian:
    if means.ndim not in (2, 3) or covariances.shape != (*means.shape, means.shape[-1]):
        raise ValueError(
            "`means` must have shape [n, k] and `covariances` [n, k, k], or for mixtures [n, m, k] "
            f"and [n, m, k, k], not {means.shape} and {covariances.shape}."
        )
    check_dimension(means.shape[-1])
    # Checked in the precision that it was saved in, whose rounding is not asymmetry.
    try:
        stored = Gaussian(means, covariances)
    except ValueError as error:
        if not allow_singular:
            raise ValueError(str(error).replace(OR_SINGULAR, f" {ONLY_WASSERSTEIN}")) from None
        stored = Gaussian(means, covariances, allow_singular=True)
    if stored.dtype == np.float64:
        return stored
    if isinstance(stored, SingularGaussian):  # Its rank is judged in that precision too.
        return jax.tree.map(lambda leaf: leaf.astype(np.float64), stored)
    wide = covariances.astype(np.float64)
    return Gaussian(means.astype(np.float64), (wide + wide.mT) / 2)


def _fitted(path: Path) -> tuple[np.ndarray, Gaussian]:
    try:
        state = fit.load(path).state
    except ValueError as error:
        raise ValueError(str(error).removeprefix(f"{path}: ")) from None
    check_dimension(len(state.origin), len(state.centres))
    mixture = fit.State(*(x.astype(np.float64) for x in state)).mixture
    return np.asarray(mixture.weights), mixture.components


def read_npz(
    path: Path, weighted: bool, allow_singular: bool
) -> tuple[Gaussian | Mixture, list[str] | None]:
    """A batch, and its labels. If `weighted`, a set of Gaussians with weights is one mixture."""
    weights: Any
    with open_npz(path, _MAX_GIB) as archive:
        if "jaxgm_fit" in archive:
            weights, gaussians = _fitted(path)
        else:
            gaussians = in_float64(*_moments(archive), allow_singular)
            weights = (
                _array(archive, "weights", False) if weighted or gaussians.mean.ndim == 3 else None
            )
        labels = _array(archive, "labels", False) if weighted else None
    batch = gaussians.batch_shape
    if len(batch) == 2 and weights is None:
        raise ValueError(
            f"`means` must have shape [n, k], not {gaussians.mean.shape}. For a set of "
            "mixtures, add `weights` [n, m]."
        )
    items: Gaussian | Mixture = gaussians
    if len(batch) == 2 or (weighted and weights is not None):
        if weights.shape not in (batch, batch[-1:]):
            raise ValueError(f"`weights` must have shape {batch}, not {weights.shape}.")
        items = Mixture(weights, gaussians)
        if len(batch) == 1:
            return items[None], [path.name]
    if labels is not None and labels.shape != batch[:1]:
        raise ValueError(f"`labels` must have shape {batch[:1]}, not {labels.shape}.")
    return items, None if labels is None else labels.astype(str).tolist()


def read_npy(path: Path) -> np.ndarray:
    """Points [n, k], memory-mapped."""
    try:
        points = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"not an .npy of numbers, as np.save writes ({error})") from None
    if points.ndim not in (1, 2) or points.dtype.kind not in "biuf" or not points.size:
        raise ValueError(
            f"must hold real numbers, one point a row, not {points.dtype} of shape {points.shape}."
        )
    return points.reshape(len(points), -1)
