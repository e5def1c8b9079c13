"""On real data, how does the exact distance compare with pyRiemann's for the covariances alone?

python -m experiments.benchmarks.real_data [FILE.npz ...]

Every pair is taken as it comes. A file adds a set of your own, with `means` and `covariances`.
Indian Pines is a hyperspectral image from Purdue University (CC BY 3.0), as TensorLy ships it. The
photographs are scikit-image's. It exits with 1 if a value is wrong or a target is missed.
"""

import argparse
from functools import partial
from pathlib import Path

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pyriemann.geometry.distance import pairwise_distance
from pyriemann.geometry.mean import mean_riemann
from skimage import data
from tensorly.datasets import load_indian_pines

import jaxgm as gm
from experiments import families
from experiments.benchmarks.survey import OPERATIONS, interfaces
from experiments.benchmarks.timing import duration, header, in_turns, row, start, timed

# The least ratios to pyRiemann, and the most `eigh`s for one large pair.
ON_REAL, ON_WISHART, FOR_BARYCENTER, MOST_EIGHS = 0.5, {2: 3, 3: 2}, 0.25, 3
PATCHES, PAIRS = ((16, 16, 1), (16, 16, 3)), 512


def moments(samples):
    centred = samples - samples.mean(-2, keepdims=True)
    return samples.mean(-2), centred.mT @ centred / samples.shape[-2]


def windows(image, side, count):
    """A Gaussian over the pixels of each of some square windows, placed at random."""
    rng, views = np.random.default_rng(0), sliding_window_view(image, (side, side), (0, 1))
    rows, columns = views.shape[:2]
    chosen = views[np.divmod(rng.choice(rows * columns, count, replace=False), columns)]
    return moments(chosen.reshape(count, -1, side * side).mT.astype(float))


def real_sets(count=500):
    yield "colours of a photograph", windows(data.chelsea(), 16, count)
    pines = np.asarray(load_indian_pines().tensor)
    for k in 5, 8, 16, 32, 64:
        bands = np.stack([part.mean(-1) for part in np.array_split(pines, k, -1)], -1)
        yield "Indian Pines", windows(bands, 16, count)


def sets_in(files):
    for path in files:
        with np.load(path) as arrays:
            yield path.stem, (arrays["means"].astype(float), arrays["covariances"].astype(float))


def two_photographs(shape):
    """A Gaussian over the patches of each."""
    views = (sliding_window_view(x, shape)[::3, ::3] for x in (data.chelsea(), data.coffee()))
    both = [moments(x.reshape(-1, np.prod(shape)).astype(float)) for x in views]
    return tuple(map(np.stack, zip(*both, strict=True)))


def wishart_sets():
    for k in 2, 3, 5, 8, 16, 32, 64:
        yield "Wishart", families.wishart(np.random.default_rng(0), 1000, k)


def table(name, means, covariances):
    """Half of the set against the other half, cut to what takes about a second."""
    k = means.shape[1]
    n = min(len(means) // 2, max(32, 1500 // k))
    halves = slice(n), slice(n, 2 * n)

    def ours(dtype=float, **options):
        sides = (gm.Gaussian(means[s].astype(dtype), covariances[s].astype(dtype)) for s in halves)
        return gm.pairwise(partial(gm.fisher_rao, **options), *sides, progress=False)

    peer = partial(pairwise_distance, *(covariances[s] for s in halves))
    first = timed(ours, repeats=0)[1]
    (d, loose, floor), seconds = in_turns(ours, partial(ours, rtol=1e-4), peer, rounds=3)
    assert (d >= floor / 2**0.5 * (1 - 1e-8)).all()
    np.testing.assert_allclose(loose, d, 1e-4)
    ratios = (f"{seconds[2] / s:.2g}x" for s in seconds[:2])
    distances = f"{np.median(d):.0f}, {d.max():.0f}"
    row(name, k, distances, duration(seconds[0] / n**2), *ratios, f"{first:.1f} s")
    return seconds[2] / seconds[0] >= (ON_WISHART.get(k, 1) if name == "Wishart" else ON_REAL)


def centre(name, means, covariances):
    items = gm.Gaussian(means[:100], covariances[:100])
    first = timed(gm.barycenter, items, repeats=0)[1]
    calls = partial(gm.barycenter, items), partial(mean_riemann, covariances[:100])
    (found, _), (ours, peer) = in_turns(*calls, rounds=3)
    assert gm.norm(found, jax.tree.map(lambda x: x.mean(0), gm.log(found, items))) < 1e-9
    row(name, items.dim, duration(ours), f"{peer / ours:.2g}x", f"{first:.1f} s")
    return peer / ours >= FOR_BARYCENTER


def beyond_the_value(name, means, covariances):
    """`wasserstein`, `log` and the gradient, on pairs that are drawn from the set."""
    first = np.arange(PAIRS) % len(means)
    second = (first + np.random.default_rng(0).integers(1, len(means), PAIRS)) % len(means)
    (p, q), ratios = (gm.Gaussian(means[i], covariances[i]) for i in (first, second)), []
    for ours, theirs in OPERATIONS["wasserstein"], OPERATIONS["log"]:
        calls = partial(ours, p, q), partial(theirs, covariances[first], covariances[second])
        seconds = in_turns(*calls, rounds=3)[1]
        ratios.append(f"{duration(seconds[0] / PAIRS)}, {seconds[1] / seconds[0]:.2g}x")
    value, with_gradient = interfaces(gm.fisher_rao)
    compiling = timed(with_gradient, p, q, repeats=0)[1]
    (d, (again, _)), seconds = in_turns(
        partial(value, p, q), partial(with_gradient, p, q), rounds=3
    )
    np.testing.assert_allclose([again, gm.norm(p, gm.log(p, q))], [d, d], 1e-8)
    row(name, p.dim, *ratios, *(duration(s / PAIRS) for s in seconds), f"{compiling:.0f} s")
    return seconds[1] <= 3 * seconds[0]


def large_pair(shape):
    p, q = gm.Gaussian(*two_photographs(shape))
    with_gradient = jax.jit(jax.value_and_grad(gm.fisher_rao))
    calls = partial(gm.fisher_rao, p, q), partial(with_gradient, p, q)
    (d, (again, _), _), seconds = in_turns(
        *calls, partial(np.linalg.eigh, np.array(p.cov)), rounds=3
    )
    np.testing.assert_allclose(d, again, 1e-9)
    row(p.dim, f"{d:.0f}", duration(seconds[0]), *(f"{s / seconds[2]:.1f}" for s in seconds[:2]))
    return seconds[0] <= MOST_EIGHS * seconds[2] and seconds[1] <= 3 * seconds[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    real = [*real_sets(), *sets_in(parser.parse_args().files)]
    start()
    header("set", "k", "median and greatest d", "a pair", "ratio", "at `rtol=1e-4`", "first call")
    met = [table(name, *arrays) for name, arrays in (*real, *wishart_sets())]
    header("`barycenter` of 100", "k", "time", "ratio", "first call")
    met += [centre(name, *arrays) for name, arrays in real if 8 <= arrays[0].shape[1] <= 32]
    header(
        "set",
        "k",
        "`wasserstein`",
        "`log`",
        "`jit` of the value",
        "with its gradient",
        "its first call",
    )
    met += [
        beyond_the_value(name, *arrays) for name, arrays in real if arrays[0].shape[1] in (16, 32)
    ]
    header("k", "d", "one pair", "in `eigh`s", "with its gradient")
    met += [large_pair(shape) for shape in PATCHES]
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    main()
