"""Closed-form guesses at the shortest lift.

Most give each axis a *timing*, which says how late the mean moves along it. Their twist is
Ω_ij = ½ μᵢ μⱼ (timingᵢ - timingⱼ), with the difference clipped to [-1, 1].
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgm._distances.lift import length_term
from jaxgm._distances.one_axis import diagonal_twist
from jaxgm._linalg import dense, long_row, loops
from jaxgm._linalg.scalars import epsilon
from .frame import Pair

_TIMED = 5  # Past this k, the guess from one axis saves more than it costs.

# Each stage adds to the distance. One cut is known to be too few, and four leave a margin.
_MAX_CUTS = 4
_MOVE = 0.05  # Squared, and in the wider of the two deviations.
# Added to the length of a guess with a minor cut, so that those do not crowd out the rest. It is
# more than a winning start's own length has been seen to exceed its geodesic by.
_HANDICAP = 0.4
# The guesses that get another cut, those kept for each number of cuts, and those kept in all.
_BEAM, _GUESSES_PER_CUT, _MAX_GUESSES = 2, 4, 10
# Cuts among close scales can fill those places, and all lead to one geodesic. So the single cuts at
# this many of the widest gaps are kept too.
_WIDEST_GAPS = 2


def smooth_timing(pair: Pair) -> Array:
    """The mean moves late where the variance grows.

    ⅔ (b - 1) / (b + 1) is right to first order in log b for a small μ. The damping, whose form
    and constant are fitted to solved pairs, straightens the path as μ grows.
    """
    mean, scales = pair.mean, pair.scales
    root = jnp.sqrt(1 + dense.add_up(mean * mean / (1 + scales * scales)) / 14)
    damping = jnp.where(pair.remote, jnp.inf, 1.5 * root * jnp.sqrt(root))
    return (scales - 1) / (scales + 1) / damping[None]


def lag_of(timing: Array) -> Array:
    return jnp.clip(timing[:, None] - timing[None], -1, 1)


def timed_twist(pair: Pair) -> Array:
    return dense.outer(pair.mean, pair.mean) * lag_of(smooth_timing(pair)) / 2


def usual_twist(pair: Pair) -> Array:
    """The guess for a pair with one geodesic."""
    if len(pair.mean) <= _TIMED:
        return timed_twist(pair)
    twist = diagonal_twist(pair.mean, pair.scales)
    return dense.select(dense.every(jnp.isfinite(twist)) & ~pair.remote, twist, 0.0)


def length_of(lifted: Array) -> Array:
    """Of the curve with this K, or infinity."""
    total = dense.add_up(length_term(jnp.maximum(long_row.rough_values(lifted), 1)))
    return jnp.nan_to_num(jnp.sqrt(total), nan=jnp.inf, posinf=jnp.inf)


def _same(a: Array, b: Array) -> Array:
    return abs(a - b) <= 16 * epsilon(a) * jnp.minimum(a, b)


def _shortest(timings: Array, lengths: Array, count: int) -> tuple[Array, Array]:
    """The `count` shortest guesses of each lane, in order. Repeats get an infinite length."""
    places = jnp.arange(len(lengths))[:, None]

    def ahead(lengths: Array) -> Array:
        """At [i, j], whether i comes before j. XLA's own sort is slow on a CPU."""
        a, b = lengths[:, None], lengths[None]
        return (a < b) | ((a == b) & (places[:, None] < places[None]))

    repeats = (ahead(lengths) & _same(lengths[:, None], lengths[None])).any(0)
    lengths = jnp.where(repeats, jnp.inf, lengths)
    taken = ahead(lengths).sum(0)[:, None] == places[None, :count]
    return (
        jnp.where(taken[:, :, None], timings[:, None], 0).sum(0),
        jnp.where(taken, lengths[:, None], 0).sum(0),
    )


def guess_count(k: int) -> int:
    return min(2 ** (k - 1) + 1, _MAX_GUESSES) + _WIDEST_GAPS * (k - 1 > _GUESSES_PER_CUT)


def _minor_cuts(pair: Pair, later: Array) -> Array:
    """Whether the cut after each axis is nearly the same as another, or as none.

    Cuts that differ only in axes along which the mean hardly moves mostly lead to one geodesic. So
    a cut is major only where the moves after it add up to another `_MOVE`.
    """
    moves = jnp.minimum((pair.mean / jnp.maximum(pair.scales, 1)) ** 2 / _MOVE, 1)[None]
    after, from_here = (
        jnp.floor(jnp.where(axes, moves, 0).sum(1)) for axes in (later, ~dense.transpose(later))
    )
    return later.any(1) & ((from_here == after) | (after == 0))


def ranked_guesses(pair: Pair) -> tuple[Array, Array]:
    """Timings [count, k, lanes] and their lengths [count, lanes], shortest first.

    Between far Gaussians the mean moves in stages, from the axes that shrink most to those that
    grow most, and each way of cutting the axes into stages can have a geodesic of its own. A beam
    search adds one cut at a time. With no cut, the guess is the chord.
    """
    mean, (k, lanes), later = pair.mean, pair.mean.shape, pair.scales[None] > pair.scales[:, None]
    cuts, minor = later.astype(mean.dtype), _minor_cuts(pair, later)

    def length(timing: Array) -> Array:
        made = (~later | (timing[None] >= timing[:, None] + 1)).all(1)
        handicap = _HANDICAP * (made & minor).any(0).astype(mean.dtype)
        return length_of(pair.lift(lag=lag_of(timing))) + handicap

    def add_cut(beam: tuple[Array, Array], first: Array) -> tuple[Any, Any]:
        timings = (beam[0][:, None] + cuts[None]).reshape(-1, k, lanes)
        # The first beam has one entry. Its spare places measure the smooth guess.
        spare = first & (jnp.arange(len(timings)) >= k)[:, None]
        tried = jnp.where(spare[..., None], smooth[None], timings)
        measured = loops.each(length, tried)
        lengths = jnp.where(spare | _same(measured, jnp.repeat(beam[1], k, 0)), jnp.inf, measured)
        timings, lengths = _shortest(timings, lengths, _GUESSES_PER_CUT)
        return (timings[:_BEAM], lengths[:_BEAM]), (timings, lengths, measured)

    smooth, levels = smooth_timing(pair), max(1, min(k - 1, _MAX_CUTS))
    beam = jnp.zeros((_BEAM, k, lanes), mean.dtype), jnp.full((_BEAM, lanes), jnp.inf, mean.dtype)
    firsts = loops.varying(jnp.arange(levels) == 0, mean)
    _, (timings, lengths, measured) = loops.scan(add_cut, beam, firsts)
    timings = jnp.concatenate([smooth[None], timings.reshape(-1, k, lanes)])
    lengths = jnp.concatenate([measured[:1, -1], lengths.reshape(-1, lanes)])
    if guess_count(k) > _MAX_GUESSES:
        above = jnp.where(later, pair.scales[None], jnp.inf).min(1)
        narrowness = jnp.where(later.any(1), pair.scales / above, jnp.inf)
        singles = jnp.concatenate([cuts, measured[0, :k, None]], 1)  # Each with its length.
        widest, _ = _shortest(singles, narrowness, _WIDEST_GAPS)
        timings, lengths = _shortest(timings, lengths, _MAX_GUESSES)
        timings = jnp.concatenate([timings, widest[:, :-1]])
        lengths = jnp.concatenate([lengths, widest[:, -1]])
    return _shortest(timings, lengths, guess_count(k))
