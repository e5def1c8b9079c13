"""Gaussians, mixtures and studies on matplotlib's axes.

Each function takes a legend's `label`, and a `color`: by default the next in the axes' cycle.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxgm import mixtures, study
from jaxgm._geometry.fisher_rao import distance as shortest
from jaxgm._runtime.files import needing
from jaxgm._types import Gaussian, Mixture, as_batch
from jaxgm._types.check import as_array
from jaxgm.fit import Fit

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#777777", "#56B4E9", "#E69F00", "#000000"
_MAX_POINTS = 20_000


def _axes(ax: Any) -> Any:
    return needing("matplotlib.pyplot", "plot", "drawing").gca() if ax is None else ax


def _colour(ax: Any, color: Any) -> Any:
    """`color`, or else the next in the axes' cycle."""
    (line,) = ax.plot([], [], color=color)
    line.remove()
    return line.get_color()


def _fading(colour: Any, steps: int) -> np.ndarray:
    """For the steps of a path, from faint to full."""
    from matplotlib.colors import to_rgba_array

    return to_rgba_array(colour, np.linspace(0.3, 1, steps))


def _dots(ax: Any, x: np.ndarray, y: np.ndarray, **style: Any) -> Any:
    """A sample of many points, more transparent the more there are."""
    shown = np.random.default_rng(0).permutation(len(x))[:_MAX_POINTS]
    alpha = float(np.clip(2000 / max(1, len(shown)), 0.1, 0.8))
    return ax.scatter(x[shown], y[shown], **{"s": 5, "linewidths": 0, "alpha": alpha} | style)


def _plane(dim: int, variables: Sequence[int]) -> list[int]:
    if len(variables) != 2 or max(variables) >= dim:
        raise ValueError(f"An ellipse needs two of the {dim} variables, not {tuple(variables)}.")
    return list(variables)


def ellipses(
    p: Gaussian | Sequence[Gaussian],
    *,
    ax: Any = None,
    variables: Sequence[int] = (0, 1),
    sigmas: float = 1,
    color: Any = None,
    label: str | None = None,
    **style: Any,
) -> Any:
    """Each Gaussian's contour at `sigmas` standard deviations, in the plane of two `variables`.

    `style` goes to matplotlib's PolyCollection.
    """
    ax, items = _axes(ax), as_batch(p)
    flat = items.marginal(_plane(items.dim, variables))
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.collections import PolyCollection

    style = {"facecolor": "none", "label": label} | normalize_kwargs(style, PolyCollection)
    if "edgecolor" not in style:
        style["edgecolor"] = _colour(ax, color)
    angles = np.linspace(0, 2 * np.pi, 97)
    circle = sigmas * np.array([np.cos(angles), np.sin(angles)])
    rings = np.asarray(flat.chol).reshape(-1, 2, 2) @ circle
    outlines = (np.asarray(flat.mean).reshape(-1, 2, 1) + rings).mT
    ax.add_collection(PolyCollection(list(outlines), **style))
    ax.autoscale_view()
    return ax


def geodesic(
    p: Gaussian,
    q: Gaussian,
    *,
    ax: Any = None,
    steps: int = 11,
    variables: Sequence[int] = (0, 1),
    sigmas: float = 1,
    color: Any = None,
    label: str | None = None,
) -> Any:
    """Ellipses at `steps` even times along the geodesic from `p` (faint) to `q`, and its means."""
    if p.batch_shape or q.batch_shape or steps < 2:
        raise ValueError("`p` and `q` must be single Gaussians, and `steps` at least 2.")
    ax, fine = _axes(ax), 10
    path = shortest.geodesic(p, q, np.linspace(0, 1, fine * (steps - 1) + 1))
    means = np.asarray(path.mean)[:, _plane(p.dim, variables)].T
    (line,) = ax.plot(*means, ".-", color=color, label=label, linewidth=1, markevery=fine)
    fading = _fading(line.get_color(), steps)
    ellipses(path[::fine], ax=ax, variables=variables, sigmas=sigmas, edgecolors=fading)
    ax.set_aspect("equal", "datalim")
    return ax


def scatter_against(ax: Any, approximate: np.ndarray, exact: np.ndarray, **style: Any) -> None:
    _dots(ax, exact, approximate, **style)
    # On far pairs some measures grow exponentially, and a linear axis would show only those.
    positive = approximate[approximate > 0]
    if len(positive) and positive.max() > 10 * np.median(positive):
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="y", which="minor", labelleft=False)
    ax.set_xlabel("exact distance d")


def agreement(
    approximate: ArrayLike,
    exact: ArrayLike,
    *,
    ax: Any = None,
    name: str = "approximation",
    color: Any = None,
    label: str | None = None,
) -> Any:
    """An approximation against the truth, pair by pair. A monotone one is a single rising curve."""
    ax, found = _axes(ax), study.compare(approximate, exact)
    style = {"color": _colour(ax, color), "label": label}
    scatter_against(ax, np.ravel(approximate), np.ravel(exact), **style)
    ax.set_ylabel(name, parse_math=False)
    ax.set_title(f"τ = {found.kendall_tau:.3f}, {found.discordant:.1%} out of order")
    return ax


def projection(
    sets: Mixture | Mapping[str, Mixture],
    *,
    ax: Any = None,
    color: Any = None,
    label: str | None = None,
) -> Any:
    """Mixtures in Dodson's complex plane, as in his Figure 2: a batch, or several by name.

    Each batch's mean is a larger point.
    """
    ax, named = _axes(ax), sets if isinstance(sets, Mapping) else {label: sets}
    handles = []
    for name, batch in named.items():
        z, colour = np.ravel(mixtures.project(as_batch(batch))), _colour(ax, color)
        handles.append(_dots(ax, z.real, z.imag, color=colour, label=name, s=10, alpha=0.5))
        ax.scatter(z.real.mean(), z.imag.mean(), s=130, color=colour, edgecolors="k", zorder=3)
    if named is sets:
        for text in ax.legend(handles, map(str, named), frameon=False, markerscale=2).get_texts():
            text.set_parse_math(False)
    ax.set(xlabel="‖µ‖, equation 15", ylabel="‖Σ‖, equation 16")
    return ax


def mixture(
    a: Mixture | Fit,
    points: ArrayLike | None = None,
    *,
    ax: Any = None,
    variables: Sequence[int] = (0, 1),
    sigmas: float = 1,
    color: Any = None,
    label: str | None = None,
) -> Any:
    """A mixture or a fit, as ellipses at `sigmas` standard deviations, over the `points` if given.

    A heavier component has a thicker line. In one dimension it is the density over a histogram.
    """
    ax, a = _axes(ax), a.mixture if isinstance(a, Fit) else a
    if a.batch_shape or len(set(a.dims)) > 1:
        raise ValueError("`a` must be a single mixture, whose components share a dimension.")
    p, weights = a.components, np.asarray(a.weights)
    points = None if points is None else as_array("points", points)
    if p.dim == 1:
        grid = np.sort(
            np.ravel(np.asarray(p.mean) + np.asarray(p.chol)[:, 0] * np.linspace(-4, 4, 81))
        )
        if points is not None:
            ax.hist(np.ravel(points), "auto", density=True, color="0.8")
        ax.plot(grid, np.exp(a.log_prob(grid[:, None])), color=color, label=label)
        return ax
    if points is not None:
        _dots(ax, *np.asarray(points)[:, _plane(p.dim, variables)].T, color="0.45")
    widths = 0.4 + 1.8 * weights / weights.max()
    return ellipses(
        p, ax=ax, variables=variables, sigmas=sigmas, color=color, label=label, linewidths=widths
    )
