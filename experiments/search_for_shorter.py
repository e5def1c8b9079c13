"""Is there a pair with a shorter geodesic than the one that `fisher_rao` returns?

    python -m experiments.search_for_shorter [--pairs 4096] [--generations 6]

Pairs run from N(0, I) to N(μ, diag(b²)), which covers every pair. Each meets a field of rivals: a
dense scan of the twist in NumPy at k = 2, and descents from random starts at every k. The pairs that
come nearest to beating the solver's rules breed the next generation.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

import jaxgm as gm
from jaxgm._geodesics.newton import descend
from jaxgm._geodesics.starts import start
from jaxgm._linalg.batching import two_pass

MAX_DISTANCE, RANDOM_STARTS, SCAN_POINTS = 30, 24, 2001
BEATEN = 1e-7  # A rival wins if it is shorter by this share, which is above rounding at d = 30.


def lifts(mean, scales, timing):
    """K for the twists Ω_ij = ½ μᵢ μⱼ timing_ij."""
    unit = np.eye(mean.shape[-1])
    shear = unit + mean[..., None] * mean[..., None, :] * (1 - timing) / 2
    return (shear / scales[..., None, :] + unit * scales[..., None, :]) / 2


def lengths(lifted):
    kappa = np.maximum(np.linalg.svd(lifted, compute_uv=False), 1)
    return np.sqrt(2 * (np.arccosh(kappa) ** 2).sum(-1))


def _descent(_, mean, scales, lifted):
    end = descend(mean, scales, lifted, mean[0] == mean[0], 1e-12, jnp.bool_(False))
    return jnp.sqrt(end.value), None


descent = jax.jit(two_pass(_descent, (1, 1, 2)))


def scan(mean, scales):
    """The least length on a grid that is dense near the narrow valleys at timing -1, 0 and 1."""
    offsets = np.sinh(np.linspace(-25, 25, SCAN_POINTS)) / np.sinh(25) * 1.5
    timing = np.r_[offsets - 1, offsets, offsets + 1][:, None, None] * np.array([[0, 1], [-1, 0]])
    best = []
    for m, b in zip(mean, scales, strict=True):
        lifted = lifts(m, b, timing)
        # For a 2 x 2 matrix, κ₁ ± κ₂ have closed forms.
        (w, x), (y, z) = lifted.transpose(1, 2, 0)
        top = (np.hypot(w + z, x - y) + np.hypot(w - z, x + y)) / 2
        kappa = np.maximum([top, np.abs(w * z - x * y) / top], 1)
        best.append(lifted[(np.arccosh(kappa) ** 2).sum(0).argmin()])
    return np.array(best)


def random_timing(rng, n, k):
    """The axes move in two to k groups, in random order or roughly by scale; or at any timing."""
    order = np.arange(k) * rng.choice([0, 1], (n, 1)) + rng.normal(0, 1.5, (n, k))
    cuts = np.where(rng.random((n, k, 1)) < rng.random((n, 1, 1)), order[..., None], np.inf)
    cuts[:, 0, 0] = order[np.arange(n), rng.integers(k, size=n)]
    level = (order[:, None] > cuts).sum(1)
    free = np.triu(rng.uniform(-1.2, 1.2, (n, k, k)), 1)
    grouped = np.sign(level[:, :, None] - level[:, None])
    return np.where(rng.random((n, 1, 1)) < 0.15, free - free.mT, grouped)


def contest(rng, mean, scales):
    """Our solution, the best rival, where each of our own starts begins, and where it ends."""
    n, k = mean.shape
    p = gm.Gaussian(np.zeros(k), np.eye(k))
    ours = gm.solve(p, gm.Gaussian.from_cholesky(mean, scales[:, None] * np.eye(k)))
    own = [np.moveaxis(start(jnp.full(1, i), mean.T, scales.T), -1, 0) for i in range(k + 1)]
    rivals = [lifts(mean, scales, random_timing(rng, n, k)) for _ in range(RANDOM_STARTS)]
    rivals += [scan(mean, scales)] if k == 2 else []
    ends = np.array([descent(mean, scales, lifted) for lifted in own + rivals])
    begins = np.array([lengths(lifted) for lifted in own])
    return ours, np.nanmin(ends, 0), begins, ends[: k + 1]


def fresh(rng, n, k):
    log_scales = rng.uniform(-1, 1, (n, k)) * rng.uniform(1, 9, (n, 1))
    log_mean = rng.uniform(-1, 6, (n, 1)) + rng.normal(0, 1, (n, k)) * rng.uniform(0, 2, (n, 1))
    return np.stack([log_mean + np.maximum(log_scales, 0) * rng.random((n, 1)), log_scales], 1)


def decode(genes):
    """μ, whose signs do not matter, and b, in ascending order of b."""
    genes = np.take_along_axis(genes, genes[:, 1:].argsort(-1), -1)
    return np.exp(genes[:, 0]), np.exp(genes[:, 1])


def search(rng, k, n, generations):
    rows, parents = [], np.empty((0, 2, k))
    for _ in range(generations):
        genes = fresh(rng, 8 * n, k)
        if len(parents):
            children = parents[rng.integers(len(parents), size=6 * n)]
            genes[: 6 * n] = children + rng.normal(size=children.shape) * rng.uniform(
                0.02, 0.7, (6 * n, 1, 1)
            )
        genes = rng.permutation(genes)
        genes = genes[lengths(lifts(*decode(genes), 0)) < MAX_DISTANCE][:n]
        mean, scales = decode(genes)
        ours, rival, begins, ends = contest(rng, mean, scales)
        d = np.asarray(ours.distance)
        tricky = ends[0] > rival * (1 + 1e-4)
        # A hurried rival descent can stop short, so ask whether the first start really fails.
        tricky &= settled_first_start(mean, scales) > rival * (1 + BEATEN)
        wins = ends <= np.maximum(ends.min(0), rival) * (1 + 1e-4)
        offset = np.sqrt((mean**2 + (mean / scales) ** 2).sum(1))
        climb = np.where(wins, begins, np.inf).min(0) - d
        risks = np.where(
            tricky, [d, scales[:, -1] / scales[:, 0], offset, -climb, rival / d], np.inf
        )
        nearest = np.unique(risks.argsort(1)[:, :16])
        parents = np.r_[genes[nearest[tricky[nearest]]], genes[tricky][:16]]
        beaten = rival < d * (1 - BEATEN)
        for m, b in list(zip(mean[beaten], scales[beaten], strict=True))[:2]:
            print(f"  beaten at mean={m.tolist()}, scales={b.tolist()}")
        rows.append(
            [tricky.sum(), beaten.sum(), np.isnan(d).sum(), *risks.min(1)[:4], ours.steps.max()]
        )
    rows = np.array(rows)
    tricky, beaten, failed = rows[:, :3].sum(0).astype(int)
    d, ratio, offset, climb = rows[:, 3:7].min(0)
    print(
        f"| {k} | {n * generations:,} | {tricky:,} | {beaten} | {failed} | {d:.1f} | {ratio:.0f} "
        f"| {offset:.0f} | {-climb:.2f} | {rows[:, 7].max():.0f} |",
        flush=True,
    )
    return beaten + failed


def _settled(_, mean, scales):
    lifted = start(jnp.zeros(1, int), mean, scales)
    return jnp.sqrt(
        descend(mean, scales, lifted, mean[0] == mean[0], 1e-12, jnp.bool_(True)).value
    ), None


settled_first_start = jax.jit(two_pass(_settled, (1, 1)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=4096, help="in a generation at k = 2 to 4")
    parser.add_argument("--generations", type=int, default=6)
    parser.add_argument("--dims", type=int, nargs="+", default=range(2, 9))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(args.seed)
    print(
        "| k | pairs | first start loses | beaten | NaN | least d | least max b / min b "
        "| least offset | winning start's excess | most steps |"
    )
    print("|---" * 10 + "|")
    losses = [
        search(rng, k, args.pairs // (1 if k < 5 else 4), args.generations) for k in args.dims
    ]
    raise SystemExit(int(any(losses)))


if __name__ == "__main__":
    main()
