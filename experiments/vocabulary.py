"""Is a visual vocabulary from `agm` as good as one from faiss' k-means, and is it sooner?

python -m experiments.vocabulary [--size 8000]

The descriptors are OpenCV's SIFT, on the photographs that ship with scikit-image. For retrieval the
photographs are cut into tiles. A query is a tile that has been turned, rescaled, sheared, blurred
and given noise, and the tiles are ranked by the cosine of their tf-idf word counts.
"""

import argparse
from importlib.resources import files

import cv2
import faiss
import jax
import numpy as np
from scipy import sparse

import jaxgm as gm
from experiments.benchmarks.timing import header, row, start, timed

PHOTOGRAPHS = (
    *("astronaut.png", "brick.png", "camera.png", "cell.png", "chelsea.png", "coffee.png"),
    *("coins.png", "grass.png", "gravel.png", "hubble_deep_field.jpg", "ihc.png", "moon.png"),
    *("motorcycle_left.png", "page.png", "retina.jpg", "rocket.jpg", "text.png"),
)
TILE, COPIES, LEAST_DESCRIPTORS = 96, 3, 20


def describe(image):
    points, descriptors = cv2.SIFT_create(
        nOctaveLayers=5, contrastThreshold=0.005
    ).detectAndCompute(image, None)
    return np.reshape([p.pt for p in points], (-1, 2)), descriptors if points else np.zeros(
        (0, 128), "f"
    )


def transformed(rng, image, centre):
    angle, scale, shear = rng.uniform([0, 0.55, -0.3], [360, 1.1, 0.3])
    linear = cv2.getRotationMatrix2D((0, 0), angle, scale)[:, :2] @ [[1, shear], [0, 1]]
    side = int(TILE * scale * 0.8)
    warp = np.c_[linear, side / 2 - linear @ centre]
    copy = cv2.warpAffine(image, warp, (side, side), borderMode=cv2.BORDER_REFLECT)
    noisy = cv2.GaussianBlur(copy, (0, 0), 0.7) + rng.normal(0, 3, copy.shape)
    return noisy.clip(0, 255).astype(np.uint8)


def collect():
    """All the descriptors, those of each tile, and those of COPIES queries for each tile."""
    rng, everything, tiles, queries = np.random.default_rng(0), [], [], []
    for name in PHOTOGRAPHS:
        image = cv2.imread(str(files("skimage.data") / name), cv2.IMREAD_GRAYSCALE)
        places, descriptors = describe(image)
        everything.append(descriptors)
        for cell in np.ndindex(image.shape[1] // TILE, image.shape[0] // TILE):
            inside = descriptors[(places // TILE == cell).all(1)]
            if len(inside) >= LEAST_DESCRIPTORS:
                tiles.append(inside)
                centre = (np.array(cell) + 0.5) * TILE
                queries += [describe(transformed(rng, image, centre))[1] for _ in range(COPIES)]
    return np.concatenate(everything), tiles, queries


def judge(words, descriptors, tiles, queries):
    """The mean squared quantisation error, and the mean reciprocal rank of the right tile."""
    index = faiss.IndexFlatL2(128)
    index.add(np.asarray(words, np.float32))

    def counts(images):
        labels = index.search(np.concatenate(images), 1)[1][:, 0]
        owners = np.repeat(np.arange(len(images)), list(map(len, images)))
        return sparse.csr_array((np.ones(len(labels)), (owners, labels)), (len(images), len(words)))

    known, asked = counts(tiles), counts(queries)
    idf = np.log(len(tiles) / np.maximum((known > 0).sum(0), 1))
    known, asked = known * idf, asked * idf
    scores = (asked @ known.T).toarray() / np.sqrt((known**2).sum(1))
    right = scores[np.arange(len(queries)), np.arange(len(queries)) // COPIES]
    return index.search(descriptors, 1)[0].mean(), np.mean(1 / (scores >= right[:, None]).sum(1))


def kmeans(descriptors, size, steps):
    model = faiss.Kmeans(
        128, size, niter=steps, min_points_per_centroid=1, max_points_per_centroid=10**6
    )
    model.train(descriptors)
    return model.centroids


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=8000)
    size, key = parser.parse_args().size, jax.random.key(0)
    start()
    descriptors, tiles, queries = collect()
    print(f"{len(descriptors):,} descriptors, {len(tiles)} tiles, {len(queries):,} queries.")
    few = descriptors[np.random.default_rng(0).permutation(len(descriptors))[:4000]]
    counts = (gm.fit.egm(key, few, published=p).n_components for p in (False, True))
    print("On 4,000 of them, egm keeps {} components, and {} as published.".format(*counts))
    header("method", "words", "first call", "again", "squared error", "mean reciprocal rank")
    for name, method in {
        "faiss k-means, 25 steps (its default)": lambda: kmeans(descriptors, size, 25),
        "faiss k-means, 10 steps": lambda: kmeans(descriptors, size, 10),
        "`agm`": lambda: gm.fit.agm(key, descriptors, size=size).means,
        '`agm(search="faiss")`': lambda: (
            gm.fit.agm(key, descriptors, size=size, search="faiss").means
        ),
    }.items():
        words, first, again = timed(method, repeats=1)
        error, rank = judge(words, descriptors, tiles, queries)
        row(
            name,
            f"{len(words):,}",
            f"{first:.1f} s",
            f"{again:.1f} s",
            f"{error:,.0f}",
            f"{rank:.3f}",
        )


if __name__ == "__main__":
    main()
