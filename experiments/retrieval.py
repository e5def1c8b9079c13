"""Does the exact distance retrieve real data better than its approximations?

python -m experiments.retrieval {photographs,tensors}

Each item is a query against all the others, and is scored by its average precision (mAP). The gap
to the exact distance has a 95% interval from resampling whole classes.
"""

import argparse
from functools import partial
from importlib.resources import files

import jax
import numpy as np
from PIL import Image

import jaxgm as gm
from experiments.benchmarks.timing import header, row

OF_GAUSSIANS = (
    gm.fisher_rao,
    gm.dodson,
    gm.chord,
    gm.calvo_oller,
    gm.jeffreys,
    gm.bhattacharyya,
    gm.wasserstein,
)
OF_MIXTURES = {
    **{
        f"`transport` over `{f.__name__}`": partial(gm.mixtures.transport, ground=f)
        for f in (gm.fisher_rao, gm.dodson, gm.wasserstein)
    },
    **{
        f"`{f.__name__}`": f
        for f in (gm.mixtures.cauchy_schwarz, gm.mixtures.kl, gm.mixtures.projected_distance)
    },
}
COLOUR = (
    "astronaut.png chelsea.png coffee.png hubble_deep_field.jpg "
    "ihc.png motorcycle_left.png retina.jpg rocket.jpg"
)
GREY = "brick.png camera.png coins.png grass.png gravel.png moon.png"
TILE, TILES, COMPONENTS = 48, 30, 3


def average_precision(table, labels):
    table = np.where(np.eye(len(labels), dtype=bool), np.inf, np.nan_to_num(table, nan=1e300))
    hits = labels[np.argsort(table, 1, kind="stable")[:, :-1]] == labels[:, None]
    return (hits * hits.cumsum(1) / np.arange(1, len(labels))).sum(1) / hits.sum(1)


def compare(title, metrics, items, labels):
    """The first metric is the exact one."""
    header(title, "mAP", "gap to the first", "failed pairs")
    classes, exact = np.unique(labels), None
    draws = np.random.default_rng(0).integers(len(classes), size=(2000, len(classes)))
    for name, metric in metrics.items():
        table = np.asarray(gm.pairwise(metric, items))
        precision = average_precision(table, labels)
        scores = 100 * np.array([precision[labels == c].mean() for c in classes])
        exact = scores if exact is None else exact
        low, high = np.quantile((scores - exact)[draws].mean(1), [0.025, 0.975])
        gap = (
            "" if scores is exact else f"{np.mean(scores - exact):+.1f} ({low:+.1f} to {high:+.1f})"
        )
        row(name, f"{scores.mean():.1f}", gap, np.isnan(table).sum())


def named(metrics):
    return {f"`{f.__name__}`": f for f in metrics}


def texture_features(grey):
    """Brightness, and the size of its first and second differences."""
    down, across = np.gradient(grey)
    return np.dstack([grey, *np.abs([across, down, np.gradient(across)[1], np.gradient(down)[0]])])


def tiles(rng, name, mode):
    """Tiles that do not overlap. Noise within a level keeps a flat one from being singular."""
    pixels = np.asarray(Image.open(files("skimage.data") / name).convert(mode), float)
    pixels += rng.uniform(-0.5, 0.5, pixels.shape)
    features = pixels if mode == "RGB" else texture_features(pixels)
    rows, columns = (n // TILE for n in features.shape[:2])
    cut = features[: rows * TILE, : columns * TILE].reshape(rows, TILE, columns, TILE, -1)
    return rng.permutation(cut.swapaxes(1, 2).reshape(rows * columns, TILE**2, -1))[:TILES]


def photographs():
    """A tile should retrieve the other tiles of its photograph."""
    rng, key = np.random.default_rng(0), jax.random.key(0)
    for title, names, mode in ("colour", COLOUR, "RGB"), ("texture", f"{GREY} {COLOUR}", "L"):
        samples = np.concatenate([tiles(rng, name, mode) for name in names.split()])
        labels = np.arange(len(samples)) // TILES
        compare(
            f"{title}, one Gaussian", named(OF_GAUSSIANS), gm.Gaussian.from_samples(samples), labels
        )
        fits = [gm.fit.em(key, x, COMPONENTS).mixture for x in samples]
        compare(
            f"{title}, {COMPONENTS} components",
            OF_MIXTURES,
            jax.tree.map(lambda *x: np.stack(x), *fits),
            labels,
        )


def tensors():
    """A voxel's tensor, fitted to half of the gradient directions, should find the other half's.

    With equal means D, `chord` and Calvo-Oller are the exact distance. So the rankings are compared
    again with each voxel's place as its mean.
    """
    from dipy.core.gradients import gradient_table
    from dipy.data import get_fnames
    from dipy.io import read_bvals_bvecs
    from dipy.io.image import load_nifti
    from dipy.reconst.dti import TensorModel

    image, *directions = get_fnames(name="small_64D")
    signal, (b_values, b_vectors) = load_nifti(image)[0], read_bvals_bvecs(*directions)

    def fitted(chosen):
        table = gradient_table(b_values[chosen], bvecs=b_vectors[chosen])
        return TensorModel(table).fit(signal[..., chosen]).quadratic_form.reshape(-1, 3, 3)

    whole, *halves = (
        fitted(np.r_[0, rows])
        for rows in (np.arange(1, 65), np.arange(1, 65, 2), np.arange(2, 65, 2))
    )
    values = np.linalg.eigvalsh(whole)
    print(f"{len(whole):,} tensors; {(values[:, 0] < 1e-8).sum()} are nearly singular.")
    labels = np.tile(np.arange(len(whole)), 2)
    compare(
        "the other half's tensor",
        named(OF_GAUSSIANS),
        gm.Gaussian(np.zeros(3), np.concatenate(halves)),
        labels,
    )

    # A tensor is a covariance once it is given a time: here, that in which water spreads one voxel.
    places = np.indices(signal.shape[:3]).reshape(3, -1).T
    items = gm.Gaussian(places, whole / np.median(values))
    exact, upper = np.asarray(gm.pairwise(gm.fisher_rao, items)), np.triu_indices(len(whole), 1)
    header(
        "with each voxel's place as its mean",
        "τ",
        "recall@10 of the exact neighbours",
        "failed pairs",
    )
    for name, metric in named(OF_GAUSSIANS).items():
        table = np.array(gm.pairwise(metric, items))
        tau = gm.study.compare(table[upper], exact[upper]).kendall_tau
        others = (np.where(np.eye(len(whole), dtype=bool), np.nan, x) for x in (table, exact))
        row(name, f"{tau:.3f}", f"{gm.study.recall(*others):.1%}", np.isnan(table).sum())


def main():
    parts = {f.__name__: f for f in (photographs, tensors)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", choices=parts)
    jax.config.update("jax_enable_x64", True)
    parts[parser.parse_args().data]()


if __name__ == "__main__":
    main()
