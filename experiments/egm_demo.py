"""How does EGM, as published, find eight clusters in the plane?

python -m experiments.egm_demo [--out DIR]

It follows the paper's demo (800 points, 50 starts of σ = 0.02, τ = 0.6) on points of its own.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxgm as gm
from experiments import families


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default="study")
    out, rng = parser.parse_args().out, np.random.default_rng(0)
    points = 0.03 * families.clusters(rng, families.separated_centres(rng, 8, 2, "packed"), 100)[0]
    init, fits = gm.Mixture(np.ones(50), gm.Gaussian(points[:50], 0.02**2 * np.eye(2))), []
    last = gm.fit.egm(
        jax.random.key(0), points, tau=0.6, init=init, published=True, progress=fits.append
    )
    print("Components at each step:", *last.history.n_components)
    figure = Figure((13, 8.4), layout="constrained")
    for ax, fit in zip(
        figure.subplots(2, 3, sharex=True, sharey=True).flat, [*fits[:5], last], strict=True
    ):
        gm.plot.mixture(fit, points, ax=ax)
        stage = "after the final EM" if fit is last else f"step {fit.steps}"
        ax.set(title=f"{stage}: {fit.n_components} components", aspect="equal")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "egm_demo.png", dpi=100)
    print(f"Wrote {out / 'egm_demo.png'}")


if __name__ == "__main__":
    main()
