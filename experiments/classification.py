"""Does the exact distance classify better than pyRiemann, which sees the covariances alone?

pip install --no-deps aeon; python -m experiments.classification

Only aeon's data is read: the Japanese vowels of Kudo, Toyama and Shimbo (1999). Indian Pines is
from Purdue University (CC BY 3.0), as TensorLy ships it.
"""

from importlib.metadata import distribution

import jax
import numpy as np
from pyriemann.classification import MDM, KNearestNeighbor
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tensorly.datasets import load_indian_pines

import jaxgm as gm
from experiments.benchmarks.timing import header, row
from jaxgm import interop

SIDE, BANDS, LEAST_WINDOWS = 4, 8, 10


def pines():
    """Windows that do not overlap and hold one crop, with the bands averaged in groups."""
    data = load_indian_pines()
    bands = [part.mean(-1) for part in np.array_split(np.asarray(data.tensor), BANDS, -1)]
    image, across = np.stack([np.asarray(data.ticks[0]), *bands]), len(data.tensor) // SIDE
    tiles = image[:, : across * SIDE, : across * SIDE].reshape(-1, across, SIDE, across, SIDE)
    windows = tiles.transpose(1, 3, 0, 2, 4).reshape(across**2, 1 + BANDS, SIDE**2)
    labels = np.where(np.ptp(windows[:, 0], axis=1) == 0, windows[:, 0, 0], 0).astype(int)
    kept = (labels > 0) & (np.bincount(labels)[labels] >= LEAST_WINDOWS)
    return windows[kept, 1:], labels[kept], StratifiedKFold(5, shuffle=True, random_state=0)


def vowels():
    """Utterances of 7 to 29 frames, by nine speakers, in the published split."""
    epochs, labels, folds = [], [], []
    for fold, part in (-1, "TRAIN"), (0, "TEST"):
        path = f"aeon/datasets/data/JapaneseVowels/JapaneseVowels_{part}.ts"
        for line in distribution("aeon").locate_file(path).read_text().split("@data")[1].split():
            *channels, label = line.split(":")
            epochs.append(np.array([channel.split(",") for channel in channels], float))
            labels.append(label)
            folds.append(fold)
    return epochs, np.array(labels), PredefinedSplit(folds)


def embedded(p):
    """Calvo and Oller's matrices, which are how pyRiemann can be given the means."""
    ends = np.c_[p.mean, np.ones(len(p))]
    return np.pad(p.cov, ((0, 0), (0, 1), (0, 1))) + ends[:, :, None] * ends[:, None]


def linear(*steps):
    return make_pipeline(*steps, StandardScaler(), LogisticRegression(max_iter=5000))


def compare(name, epochs, labels, folds):
    p = interop.Gaussians("oas").transform(epochs)
    theirs = MDM(), KNearestNeighbor(), linear(TangentSpace())
    centred = gm.Gaussian(p.mean - p.mean.mean(0), p.cov)
    print(f"\n{name}: {len(p)} items of {len(set(labels))} classes, k = {p.dim}")
    header("accuracy, %", "nearest centre", "5 neighbours", "logistic regression")
    for title, x, models in (
        ("jaxgm", p, (interop.MDM(), interop.KNN(), linear(interop.TangentSpace()))),
        ("pyRiemann, covariances", np.asarray(p.cov), theirs),
        ("pyRiemann, Calvo-Oller matrices", embedded(centred), theirs),
        ("the means alone", p.mean, (NearestCentroid(), KNeighborsClassifier(), linear())),
    ):
        scores = (cross_val_score(m, x, labels, cv=folds, error_score="raise") for m in models)
        row(title, *(f"{100 * s.mean():.1f}" for s in scores))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    compare("Indian Pines", *pines())
    compare("Japanese vowels", *vowels())
