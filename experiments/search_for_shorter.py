"""Is there a pair with a shorter geodesic than the one that `fisher_rao` returns?

    python -m experiments.search_for_shorter [--pairs 4096] [--generations 6]

Pairs run from N(0, I) to N(μ, diag(b²)), which covers every pair. Each meets a field of rivals: a
dense scan of the twist in NumPy at k = 2, and descents from random starts at every k. The pairs
that come nearest to beating the solver's rules breed the next generation.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxgm as gm
from jaxgm._distances.lift import lift
from jaxgm._geometry.fisher_rao import newton
from jaxgm._geometry.fisher_rao.frame import Pair
from jaxgm._geometry.fisher_rao.starts import lag_of, ranked_guesses, smooth_timing
from jaxgm._linalg import dense
from jaxgm._runtime.batching import batched_in_passes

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


def _descent(share_left, _, mean, scales, lifted):
    pair = Pair.of(mean, scales)
    pair = pair._replace(verging=jnp.ones_like(pair.rivals))  # For a stricter test of convergence.
    end = jax.lax.while_loop(
        lambda now: now.active.mean() > share_left,
        partial(newton.step, pair, 1e-12),
        newton.begin(dense.matmul(pair.mirror, lifted), jnp.isfinite(lifted[0, 0])),
    )
    return jnp.sqrt(end.best.value), None


# A rival need not finish: wherever it stops, it is a curve from p to q.
descent, hurried_descent = (
    jax.jit(batched_in_passes(partial(_descent, s), (1, 1, 2))) for s in (0, 1 / 8)
)


@jax.jit
def own_starts(mean, scales):
    """K for the smooth guess and then for the ranked ones, and the lengths of the ranked ones."""
    pair = Pair.of(mean.T, scales.T)
    timings, begins = ranked_guesses(pair)
    timings = jnp.concatenate([smooth_timing(pair)[None], timings])
    lifted = jax.vmap(lambda timing: lift(mean.T, scales.T, lag=lag_of(timing)))(timings)
    return jnp.moveaxis(lifted, -1, 1), begins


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
    """For each pair: whether it has several minima, was lost, or failed; and its margins."""
    n, k = mean.shape
    p = gm.Gaussian(np.zeros(k), np.eye(k))
    d = np.asarray(gm.fisher_rao(p, gm.Gaussian.from_cholesky(mean, scales[:, None] * np.eye(k))))
    rivals = [lifts(mean, scales, random_timing(rng, n, k)) for _ in range(RANDOM_STARTS)]
    rivals += [scan(mean, scales)] if k == 2 else []
    rival = np.nanmin([hurried_descent(mean, scales, lifted) for lifted in rivals], 0)

    starts, begins = map(np.asarray, own_starts(mean, scales))
    starts = np.where((begins < d + 2)[..., None, None], starts[1:], np.nan), starts[:1]
    ranked, (smooth,) = ([descent(mean, scales, lifted) for lifted in group] for group in starts)
    ends = np.array([*ranked, smooth])
    several = (np.isfinite(ends) & (ends > d * (1 + 100 * BEATEN))).any(0)
    winner = (np.array(ranked) <= d * (1 + BEATEN)).argmax(0)
    # The solver's rules hold while these stay large.
    margins = {
        "distance": d,
        "ratio": scales[:, -1] / scales[:, 0],
        "reach": np.linalg.norm(mean, axis=1) * np.linalg.norm(mean / scales, axis=1),
        "excess": d - begins[winner, np.arange(n)],
        "rank": -winner - rng.random(n) / 2,
    }
    margins = np.where(several, list(margins.values()), np.inf)
    return several, rival < d * (1 - BEATEN), np.isnan(d), margins


def fresh(rng, n, k):
    """log μ and log b. In half of the pairs μ grows with b, which favours many stages."""
    log_scales = rng.uniform(-1, 1, (n, k)) * rng.uniform(1, 9, (n, 1))
    noise = rng.normal(0, 1, (n, k)) * rng.uniform(0, 2, (n, 1))
    loose = rng.uniform(-1, 6, (n, 1)) + np.maximum(log_scales, 0) * rng.random((n, 1))
    staged = rng.uniform(0, 3, (n, 1)) + (
        log_scales - log_scales.min(1, keepdims=True)
    ) * rng.uniform(0.3, 0.6, (n, 1))
    return np.stack(
        [np.where(rng.random((n, 1)) < 0.5, loose + noise, staged + noise / 3), log_scales], 1
    )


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
        several, beaten, failed, margins = contest(rng, mean, scales)
        nearest = np.unique(margins.argsort(1)[:, :16])
        parents = np.r_[genes[nearest[several[nearest]]], genes[several][:32], genes[beaten]]
        for m, b in list(zip(mean[beaten | failed], scales[beaten | failed], strict=True))[:2]:
            print(f"  lost at mean={m.tolist()}, scales={b.tolist()}")
        rows.append([several.sum(), beaten.sum(), failed.sum(), *margins.min(1)])
    several, beaten, failed = np.array(rows)[:, :3].sum(0).astype(int)
    d, ratio, reach, excess, rank = np.array(rows)[:, 3:].min(0)
    print(
        f"| {k} | {n * generations:,} | {several:,} | {beaten} | {failed} | {d:.1f} | {ratio:.0f} "
        f"| {reach:,.0f} | {-excess:.2f} | {np.floor(1 - rank):.0f} |",
        flush=True,
    )
    return beaten + failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=4096, help="in a generation at k = 2 to 4")
    parser.add_argument("--generations", type=int, default=6)
    parser.add_argument("--dims", type=int, nargs="+", default=[*range(2, 9), 12])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(args.seed)
    print(
        "| k | pairs | with several minima | beaten | NaN | least d | least max b / min b "
        "| least reach | winning start's excess | its rank |"
    )
    print("|---" * 10 + "|")
    losses = [
        search(rng, k, args.pairs // (1 if k < 5 else 4 if k < 9 else 16), args.generations)
        for k in args.dims
    ]
    raise SystemExit(int(any(losses)))


if __name__ == "__main__":
    main()
