"""Where our expansion and purge depart from the paper's. docs/fitting.md lists the reasons."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._state import State
from . import published, starts
from .method import Method, Phase, Rules

# Unchecked, a component in a crowd grows over its neighbours, and then over theirs.
_MOST_EXPANSION = 2
_SLOW_PURGE = 2 / 3  # The expansion ends when a step purges less: merging is then quicker.
_SHRINK = 0.75  # With a `size`, each step keeps this share of the components.


def _capped_variance(expansion: Array, features: Array, mean: Array) -> Array:
    inner = published.outer_and_inner(features, mean)[1]
    most = jnp.where(inner > 0, _MOST_EXPANSION * inner, jnp.inf)
    return jnp.fmin(published.expanded_variance(expansion, features, mean), most)


def _steadied(state: State, n: int, phase: Phase) -> State:
    """Each variance as if it had one more point, of the typical spread, so that none collapses.

    The final fit does this only to components of under three points.
    """
    sizes, variances = n * state.weights, state.scales**2
    extra = np.clip(3 - sizes, 0, 1) if phase == Phase.POLISH else 1
    typical = np.minimum(state.weights @ variances, np.where(sizes < 8, np.inf, 4 * variances))
    return state._replace(scales=np.sqrt((sizes * variances + extra * typical) / (sizes + extra)))


def _as_in_a_plane(state: State) -> float:
    """The power that takes a factor of an overlap from D dimensions to two."""
    return min(1, 2 / float(state.dim))


RULES = Rules(
    start=starts.spread_out,
    variance=_capped_variance,
    steadied=_steadied,
    purge=lambda method, state: published.purge(method, state, _as_in_a_plane(state)),
    after_expanding=lambda method, before, after, quiet: (
        Phase.WEIGH if after > (1 - _SLOW_PURGE) * before else Phase.EXPAND
    ),
    # The means move less and less: at steps 4, 8, 16 and so on.
    searches=lambda step: step >= 4 and step.bit_count() == 1,
    rough=True,
)


def down_to(size: int, rules: Rules) -> Rules:
    """For a vocabulary: each step purges those that overlap most, until `size` are left."""

    def purge(method: Method, state: State) -> np.ndarray:
        # Per dimension, the weights decide among near components, so the words come out balanced.
        power = _as_in_a_plane(state)
        scores = published.overlaps(method, state, np.inf, power, power)
        return np.argsort(np.argsort(scores, kind="stable")) < max(size, int(_SHRINK * len(scores)))

    def after_expanding(method: Method, before: int, after: int, quiet: int) -> Phase:
        return Phase.POLISH if after <= size else Phase.EXPAND

    return rules._replace(purge=purge, after_expanding=after_expanding)
