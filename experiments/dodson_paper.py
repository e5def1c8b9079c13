"""Which of Dodson's Table 1, Figure 1 and Figure 2 can be reproduced?

python -m experiments.dodson_paper {table1,figure1,figure2} [--out DIR]

The paper averages 20 random draws. Its seed is unknown, so Table 1 is compared with the spread of
such averages. docs/mixtures.md gives the two readings of its recipe that this depends on.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import jaxgm as gm

DIMS = 2, 3, 4, 5
WEIGHTS = {"A": (0.1, 0.2, 0.3, 0.4), "B": (0.25,) * 4, "C": (0.4, 0.3, 0.2, 0.1)}
PAIRS = "AB", "BC", "AC"
SHRUNK = {"f": None, "g": 2, "h": 5}  # The dimension of the covariance that is divided by 5.
DRAWS = 20
# Dodson's Table 1: a row for each of f, g and h, and a column for each of PAIRS.
PUBLISHED = {
    "D#µ": np.array([[0.6085, 0.5635, 0.5868], [0.7087, 0.7694, 0.7522], [0.9002, 0.7126, 0.7774]]),
    "D#Σ": np.array([[0.8607, 0.8110, 0.8537]] * 3),
}
MEASURES = {"D#µ": gm.mixtures.mean_distance, "D#Σ": gm.mixtures.covariance_distance}
# Nine values are compared. By chance, one is beyond three errors in about 2% of tables.
WITHIN = 3


def mixtures(n, seed):
    """For each of f, g and h, the mixtures A, B and C. All three families share their draws."""
    drawn = {
        name: gm.study.simulate_mixtures(n, DIMS, weights=weights, seed=3 * seed + i)
        for i, (name, weights) in enumerate(WEIGHTS.items())
    }

    def shrunk(a, k):
        parts = [gm.Gaussian(p.mean, p.cov / 5) if p.dim == k else p for p in a.components]
        return gm.Mixture(a.weights, parts)

    return {family: {x: shrunk(a, k) for x, a in drawn.items()} for family, k in SHRUNK.items()}


def distances(measure, families):
    """[family, pair, draw]."""
    return np.array([[measure(abc[x], abc[y]) for x, y in PAIRS] for abc in families.values()])


def table(n=20_000, seed=0):
    """For each measure, its expected table and the standard error of an average of 20 draws."""
    families = mixtures(n, seed)
    values = {name: distances(measure, families) for name, measure in MEASURES.items()}
    return {name: (x.mean(-1), x.std(-1) / DRAWS**0.5) for name, x in values.items()}


def print_table(args):
    print("Each cell: the paper's value, ours ± the error of 20 draws, and the gap in errors.")
    for name, (expected, error) in table(seed=args.seed).items():
        gaps = (PUBLISHED[name] - expected) / error
        print(f"\n| {name} | " + " | ".join(f"({x}, {y})" for x, y in PAIRS) + " |")
        print("|---" * 4 + "|")
        for family, *row in zip(SHRUNK, PUBLISHED[name], expected, error, gaps, strict=True):
            cells = ("{:.4f}, {:.3f} ± {:.3f}, {:+.1f}".format(*c) for c in zip(*row, strict=True))
            print(f"| {family} | " + " | ".join(cells) + " |")
        outcome = "Reproduced" if abs(gaps).max() <= WITHIN else "NOT reproduced"
        print(f"\n{outcome}: the gaps are {abs(gaps).min():.1f} to {abs(gaps).max():.1f} errors.")
        if np.allclose(expected, expected[0], rtol=1e-12, atol=0):
            print("Reproduced: it is the same for f, g and h.")


def figure1(figure, seed):
    values = distances(gm.mixtures.mean_distance, mixtures(DRAWS, seed))
    figure.set_size_inches(11, 8)
    panels = figure.subplots(3, 3, sharex=True, sharey=True)
    for (row, column), axes in np.ndenumerate(panels):
        x, published = values[row, column], PUBLISHED["D#µ"][row, column]
        mean, error = x.mean(), x.std(ddof=1) / DRAWS**0.5
        title = "D#µ({0}{1}, {0}{2})".format(list(SHRUNK)[row], *PAIRS[column])
        axes.plot(np.arange(1, DRAWS + 1), x, "o", color="#0072B2", label="a draw")
        axes.axhspan(mean - error, mean + error, alpha=0.25, label="their mean ± standard error")
        axes.axhline(published, color="#D55E00", label="the paper's mean")
        axes.set(title=title, xticks=[1, 5, 10, 15, 20], xlabel="draw" if row == 2 else "")
        print(f"{title}: {mean:.3f} ± {error:.3f}; the paper has {published}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    print(
        "The paper's single draws cannot be reproduced without its seed. For the means, see table1."
    )


def figure2(figure, seed):
    figure.set_size_inches(13, 4.6)
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, (family, abc) in zip(panels, mixtures(250, seed).items(), strict=True):
        gm.plot.projection({f"{name}: {WEIGHTS[name]}": a for name, a in abc.items()}, ax=axes)
        for name, a in abc.items():
            z = np.asarray(gm.mixtures.project(a))
            x, y = z.real, z.imag
            print(
                f"{family}{name}: ‖µ‖ = {x.mean():.3f} ± {x.std() / len(z) ** 0.5:.3f}, "
                f"‖Σ‖ = {y.mean():.1f} ± {y.std() / len(z) ** 0.5:.1f}"
            )
        change = f"Σ{SHRUNK[family]} / 5" if SHRUNK[family] else "as drawn"
        axes.set_title(f"{family}: {change}")
    print(
        "The paper prints no values for Figure 2, so none is checked. It claims that weightings "
        "and covariance changes move the means: compare the gaps above with their errors."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["table1", "figure1", "figure2"])
    parser.add_argument("--out", type=Path, default="study")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if args.what == "table1":
        return print_table(args)
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    {"figure1": figure1, "figure2": figure2}[args.what](figure, args.seed)
    args.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out / f"{args.what}.png", dpi=110)
    print(f"Wrote {args.out / args.what}.png")


if __name__ == "__main__":
    main()
