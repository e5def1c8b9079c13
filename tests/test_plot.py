import io

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import jaxgm as gm
from tests.helpers import close, mixtures, wishart


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())


def test_ellipses_are_contours_of_the_marginals(ax):
    p = wishart(0, 2, 3)
    gm.plot.ellipses(p, ax=ax, variables=(2, 0), sigmas=2)
    for path, one in zip(ax.collections[0].get_paths(), p.marginal([2, 0]), strict=True):
        close(one.log_prob(path.vertices), np.full(len(path), one.log_prob(one.mean) - 2))
    with pytest.raises(ValueError, match="two of the 3 variables"):
        gm.plot.ellipses(p, ax=ax, variables=(0, 3))


def test_geodesic(ax):
    p, q = wishart(0, 2, 2)
    gm.plot.geodesic(p, q, ax=ax, steps=5)
    assert len(ax.collections[0].get_paths()) == 5
    close(ax.lines[0].get_xydata()[[0, -1]], [p.mean, q.mean])


def test_names_stay_text(ax):
    a = mixtures(0, 5, 2, 2)
    gm.plot.projection({r"$\frac$": a}, ax=ax)
    close(np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(gm.mixtures.project(a).imag))
    gm.plot.agreement([1, 3, 2], [1, 2, 3], ax=ax, name=r"$\frac$")
    assert ax.get_title() == "τ = 0.333, 33.3% out of order"


def test_mixtures_in_one_and_two_dimensions(ax):
    x, density = gm.plot.mixture(mixtures(0, 1, 3, 1)[0], np.arange(9.0), ax=ax).lines[0].get_data()
    close(np.trapezoid(density, x), 1, 2e-3)
    gm.plot.mixture(mixtures(0, 1, 3, 2)[0], np.eye(2), ax=ax)
    assert len(ax.collections[-1].get_paths()) == 3


def test_colours_move_on_and_labels_reach_the_legend(ax):
    ax.set_prop_cycle(color=["red", "green", "blue"])
    p, a = wishart(0, 2, 2), mixtures(0, 1, 3, 2)[0]
    gm.plot.ellipses(list(p), ax=ax, label="first")
    gm.plot.ellipses(a.components, ax=ax, color="black")
    gm.plot.mixture(a, ax=ax, label="second")
    gm.plot.geodesic(*p, ax=ax, steps=5, label="third")
    colours = [to_hex(c.get_edgecolor()[-1]) for c in ax.collections]
    assert colours == list(map(to_hex, ["red", "black", "green", "blue"]))
    assert sorted(ax.get_legend_handles_labels()[1]) == ["first", "second", "third"]
    close(*(c.get_paths()[0].vertices for c in ax.collections[1:3]))
