"""A path between two mixtures."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxgm import mixtures
from jaxgm._types import Mixture
from ._pictures import _axes, _fading, ellipses

_BETWEEN = 10  # Points of a track for each step.
_FAINT = 1e-3  # A lighter component has no track, and does not widen the axes.


def mixture_path(
    a: Mixture,
    b: Mixture,
    *,
    path: Callable[[Mixture, Mixture, Any], Mixture] = mixtures.geodesic,
    ax: Any = None,
    steps: int = 7,
    variables: Sequence[int] = (0, 1),
    sigmas: float = 1,
    color: Any = None,
    label: str | None = None,
) -> Any:
    """The mixtures at `steps` even times from `a` (faint) to `b`, by `path`, such as `interpolate`.

    Each component is an ellipse at `sigmas` standard deviations, thicker if it is heavier, on the
    track of its mean. In one dimension each mixture is its density.
    """
    if a.batch_shape or b.batch_shape or len({*a.dims, *b.dims}) > 1 or steps < 2:
        raise ValueError(
            "`a` and `b` must be single mixtures in one space, and `steps` at least 2."
        )
    ax, along = _axes(ax), path(a, b, np.linspace(0, 1, _BETWEEN * (steps - 1) + 1))
    (key,) = ax.plot([], [], color=color, label=label)
    shown, colours = along[::_BETWEEN], _fading(key.get_color(), steps)
    p, weights = shown.components, np.asarray(shown.weights)
    if p.dim == 1:
        grid = np.asarray(p.mean) + np.asarray(p.chol)[..., 0] * np.linspace(-4, 4, 41)
        grid = np.sort(grid[weights > _FAINT], None)
        densities = np.exp(shown[:, None].log_prob(grid[:, None]))
        for density, colour in zip(densities, colours, strict=True):
            ax.plot(grid, density, color=colour)
        return ax
    colours, widths = colours.repeat(weights.shape[1], 0), 3 * (weights / weights.max()).ravel()
    ellipses(p, ax=ax, variables=variables, sigmas=sigmas, edgecolors=colours, linewidths=widths)
    means = np.asarray(along.components.mean)[:, weights.max(0) > _FAINT][..., list(variables)]
    ax.plot(means[..., 0], means[..., 1], color="0.5", linewidth=0.7)
    ax.set_aspect("equal", "datalim")
    return ax
