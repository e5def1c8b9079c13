"""Does any error of `fisher_rao` pass its `rtol`?

python -m experiments.tolerance [--pairs 100000] [--rounds 30]

The reference is the solver with all the axes, run to rounding. A pair is N(0, I) and
N(μ, diag(e²ˣ)). First come random pairs of awkward kinds. Then pairs are bred against the rules
that decide the error: for the number of axes, the shortcut, velocities, and Newton's last step.
"""

import argparse
from functools import cache, partial

import jax
import numpy as np

from experiments.benchmarks.timing import header, row
from jaxgm import Gaussian
from jaxgm._distances.pair import PAIR
from jaxgm._geometry.fisher_rao import multistart, plans, solver, values
from jaxgm._geometry.fisher_rao.frame import Diagonal
from jaxgm._runtime.batching import batched_in_passes

EPS = float(np.finfo(float).eps)
DEFAULT, WHOLE = 1e-10, plans.Plan()
MAX_X, MAX_LOG_MEAN = 7, 12  # The limits of breeding.
LIMITS = 1799, 7199  # Of the reach: just short of a stricter last step, and of the wider search.


def draw(rng, n, k):
    """x and log μ. Spectra are even, graded, clustered or repeated. Masses span many orders."""
    x = rng.uniform(-1, 1, (n, k))
    few = np.take_along_axis(x, rng.integers(rng.integers(1, k + 1, (n, 1)), size=(n, k)), 1)
    kinds = x, x**5, few + 1e-3 * x, few
    x = np.choose(rng.integers(4, size=(n, 1)), kinds) * rng.uniform(0.1, 4.5, (n, 1))
    x += rng.normal(0, 1, (n, 1))
    scatter = rng.normal(0, 1, (n, k)) * rng.uniform(0, 3, (n, 1))
    logs = scatter + rng.uniform(-0.5, 1.5, (n, 1)) * x + rng.uniform(-4, 3, (n, 1))
    closer = np.minimum(rng.uniform(-5, 15, (n, 1)), 0)
    return x * np.exp(closer), logs - np.log(k) / 2 + closer


def as_pairs(x, logs):
    return Diagonal(np.exp(logs), np.exp(x), np.zeros(len(x)))


def distances(pairs, rtol=EPS, plan=WHOLE):
    every = np.ones(len(pairs.noise), bool)
    return np.sqrt(values.in_stages(rtol, plan, every, pairs))


def errors(pairs, rtol):
    return abs(distances(pairs, rtol) / distances(pairs) - 1)


def over_the_estimate(axes, pairs):
    """The Gauss rule's error over the least `rtol`, from the default up, that would accept it."""
    small = values.compressed(axes, np.ones(len(pairs.noise), bool), pairs)
    squared = distances(Diagonal(small.mean, small.scales, pairs.noise)) ** 2 + small.rest
    error = abs(np.sqrt(squared) / distances(pairs) - 1)
    # Where the estimate is tiny, a small share of it stands in, so that breeding has a lead.
    error = np.maximum(error, 1e-4 * np.minimum(small.error, DEFAULT))
    return np.where(small.error < 0.01, error / np.maximum(small.error, DEFAULT), 0)


def by_the_shortcut(axes, rtol, pairs):
    """Its error over `rtol`, for the pairs that it vouches for."""
    squared = values.by_shortcut(rtol, axes, np.ones(len(pairs.noise), bool), pairs)
    return abs(np.sqrt(np.where(squared < 0, np.nan, squared)) / distances(pairs) - 1) / rtol


def by_velocities(axes, rtol, pairs):
    """The error in d or in a velocity, over d times `rtol`, if the small pair vouches for them."""
    chol = pairs.scales[..., None] * np.eye(pairs.scales.shape[1])
    p, q = (
        Gaussian._unchecked(0 * pairs.mean, 1.0 * (chol > 0)),
        Gaussian._unchecked(pairs.mean, chol),
    )
    found, exact = _riding(axes, rtol)(p, q), _riding(0, EPS)(p, q)
    misses = jax.tree.map(np.subtract, found.geodesic[1:], exact.geodesic[1:])
    squares = [(v.mean**2).sum(1) + (v.cov**2).sum((1, 2)) / 2 for v in misses]
    of_value = (found.value - exact.value) ** 2 / (4 * exact.value)
    return np.sqrt(np.max([of_value, *squares], 0) / exact.value) / rtol


@cache
def _riding(axes, rtol):
    return batched_in_passes(partial(solver.shortest_geodesic, multistart.single, rtol, axes), PAIR)


def within(most, score, pairs):
    """The `score` once the means are drawn in to a reach of `most`."""
    reach = np.linalg.norm([pairs.mean, pairs.mean / pairs.scales], axis=2).prod(0)
    return score(pairs._replace(mean=pairs.mean * np.sqrt(np.minimum(most / reach, 1))[:, None]))


def breed(rng, score, n, k, rounds):
    """The greatest score. Each round perturbs the best eighth of the pairs so far."""
    genes, best, scores = np.array(draw(rng, n, k)), np.zeros((2, 0, k)), np.zeros(0)
    for _ in range(rounds):
        genes = np.clip(genes, [[[-MAX_X]], [[-40]]], [[[MAX_X]], [[MAX_LOG_MEAN]]])
        scores = np.r_[scores, np.nan_to_num(score(as_pairs(*genes)))]
        kept = np.argsort(-scores)[: n // 8]
        best, scores = np.concatenate([best, genes], 1)[:, kept], scores[kept]
        change = rng.normal(0, 1, genes.shape) * (rng.random(genes.shape) < rng.random((n, 1)))
        change += rng.normal(0, 0.3, (2, n, 1))
        genes = np.tile(best, (1, 8, 1)) + change * 10 ** rng.uniform(-1.5, 0.2, (n, 1))
    return scores[0]


def at_the_limits(rng, score, k, rounds, limits):
    return max(breed(rng, partial(within, most, score), 512, k, rounds) for most in limits)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=10**5)
    parser.add_argument("--rounds", type=int, default=30)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    jax.config.update("jax_enable_x64", True)
    shares = {3: 0.4, 5: 0.3, 8: 0.15, 13: 0.12, 24: 0.025, 64: 0.005}
    header("k", "pairs", "worst error over `rtol`, at 1e-10", "at 1e-4", "NaN")
    for k, share in shares.items():
        pairs = as_pairs(*draw(rng, int(share * args.pairs), k))
        exact = distances(pairs)
        plan = partial(plans.on_the_host, k, dtype=float, pairs=args.pairs)
        found = {rtol: distances(pairs, rtol, plan(rtol)) for rtol in (DEFAULT, 1e-4)}
        worst = (f"{np.nanmax(abs(d / exact - 1)) / rtol:.2g}" for rtol, d in found.items())
        row(k, f"{len(exact):,}", *worst, np.isnan([exact, *found.values()]).any(0).sum())

    header("bred against", "k", "worst error over what the rule allows")
    for axes, k in (3, 6), (5, 8), (9, 13), (16, 22):
        score = breed(rng, partial(over_the_estimate, axes), 256 if k < 16 else 96, k, args.rounds)
        row(f"{axes} axes", k, f"{score:.2g}")
    for axes, k, rtol in (2, 8, 1e-4), (4, 8, DEFAULT), (6, 13, DEFAULT), (8, 13, DEFAULT):
        score = at_the_limits(rng, partial(by_the_shortcut, axes, rtol), k, args.rounds, LIMITS)
        row(f"the shortcut on {axes} axes, at {rtol:g}", k, f"{score:.2g}")
    for axes, k, rtol in (3, 14, 1e-4), (8, 14, DEFAULT), (11, 19, DEFAULT):
        score = breed(rng, partial(by_velocities, axes, rtol), 256, k, args.rounds)
        row(f"velocities from {axes} axes, at {rtol:g}", k, f"{score:.2g}")
    for k in 2, 3, 5, 8:
        limits = *LIMITS, np.inf
        score = at_the_limits(rng, lambda p: errors(p, DEFAULT) / DEFAULT, k, args.rounds, limits)
        row("the last step", k, f"{score:.2g}")


if __name__ == "__main__":
    main()
