"""A study in words: its tables, its counterexample and its verdict."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._measures import KINDS

Summary = dict[str, Any]

NEIGHBOURS = 10
_WIDTH = 96


@dataclass(frozen=True)
class Study:
    """The outcome for one set. `gm.plot.study` draws it.

    Attributes:
        summary: the statistics as plain lists and dicts; docs/study.md lists the keys.
        distances: "exact" and each approximation, for the pairs of `np.triu_indices(n, 1)`.
    """

    summary: Summary
    distances: dict[str, np.ndarray]

    def report(self) -> str:
        """What `jaxgm study` prints: the table, the quartiles, a counterexample and a verdict."""
        return report([self.summary])


def titles(summary: Summary) -> dict[str, str]:
    """The title of each approximation. A user's own has only its name."""
    known = KINDS[summary["kind"]].approximations
    return {name: known[name][0] if name in known else name for name in summary["measures"]}


def examples(summary: Summary) -> dict[str, Any]:
    """The measures that are on trial, the user's or else D, with their counterexamples."""
    return summary.get("counterexamples", {"dodson": summary["counterexample"]})


def short(measure: str) -> str:
    return "D" if measure == "dodson" else measure


def _number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else format(value, style)


def _row(label: str, *cells: str) -> str:
    widths = 7, 7, 14, 11, 9, 8, 8
    return f"  {label:<28}" + "".join(c.rjust(w) for c, w in zip(cells, widths, strict=True))


def _statistics_row(label: str, statistics: Summary) -> str:
    return _row(
        label,
        _number(statistics["kendall_tau"], ".3f"),
        _number(statistics["spearman"], ".3f"),
        _number(statistics["discordant"], ".2%"),
        _number(statistics["recall"], ".1%"),
        *(_number(statistics["ratio_quantiles"][q], "#.3g") for q in (0.05, 0.5, 0.95)),
    )


def table(summary: Summary) -> str:
    """One set's statistics: every measure over all pairs, and those on trial by separation."""
    check = summary["cross_check"]
    items = (
        "Gaussians of dimension"
        if summary["kind"] == "gaussians"
        else f"mixtures of {summary['components']} components, up to dimension"
    )
    lines = [
        f"{summary.get('name', 'The set')}: {summary['gaussians']:,} {items} "
        f"{summary['dimension']}, {summary['pairs']:,} pairs, "
        f"{summary['failed_solves']:,} failed solves"
    ]
    if summary.get("available", 0) > summary["gaussians"]:
        lines.append(f"  A random sample of the {summary['available']:,}; --count takes more.")
    lines.append(
        _row("", "tau", "rho", "out of order", f"recall@{NEIGHBOURS}", "ratio 5%", "50%", "95%")
    )
    lines += [_statistics_row(titles(summary)[name], s) for name, s in summary["measures"].items()]
    lines += [
        _statistics_row(
            f"{short(name)}, for d in {band['from']:#.3g} to {band['to']:#.3g}",
            band["measures"][name],
        )
        for name in examples(summary)
        for band in summary["by_separation"]
    ]
    lines.append(
        f"  Cross-check: {check['solver']} agrees on {check['agreed']} of {check['pairs']} sampled "
        f"pairs (largest difference {_number(check['largest_difference'], '.0e')}; "
        f"{check['failed']} unsolved)."
    )
    return "\n".join(lines)


def showcase(summaries: list[Summary]) -> Summary:
    """The set whose counterexample is shown: that of lowest dimension, the easiest to check."""
    return min(summaries, key=lambda s: (s["counterexample"] is None, s["dimension"]))


def counterexample(summary: Summary, name: str) -> str:
    """The counterexample, with the Gaussians' parameters if they fit on a line."""
    names: dict[int, str] = {}
    lines, comparisons = [f"Counterexample, from {summary.get('name', 'the set')}:"], []
    for pair in examples(summary)[name].values():
        labels = pair.get("labels") or [f"item {i}" for i in pair["indices"]]
        for i, label, mean, cov in zip(
            pair["indices"], labels, pair["means"], pair["covariances"], strict=True
        ):
            if i not in names:
                names[i] = "pqrs"[len(names)]
                fits = summary["kind"] == "gaussians" and len(mean) <= 2
                values = f" = N({_listed(mean)}, {_listed(cov)})" if fits else ""
                lines.append(f"  {names[i]}: {label}{values}")
        both = ", ".join(names[i] for i in pair["indices"])
        comparisons.append(
            f"  d({both}) = {pair['exact']:<10.6g} {short(name)}({both}) = {pair[name]:.6g}"
        )
    return "\n".join(
        [
            *lines,
            *comparisons,
            f"  The first pair is the nearer, but {short(name)} calls it the farther.",
        ]
    )


def _listed(values: list[Any]) -> str:
    return "[" + ", ".join(_listed(v) if isinstance(v, list) else f"{v:.4g}" for v in values) + "]"


def _span(summaries: list[Summary], measure: str, statistic: str) -> str | None:
    values = [s["measures"][measure][statistic] for s in summaries]
    values = [v for v in values if not math.isnan(v)]
    style = ".2%" if 0 < min(values, default=0) < 1e-3 else ".1%"
    return (
        " to ".join(dict.fromkeys(format(f(values), style) for f in (min, max))) if values else None
    )


def _performance(summaries: list[Summary], measure: str) -> str:
    found = _span(summaries, measure, "recall")
    return f"puts {_span(summaries, measure, 'discordant')} of comparisons out of order" + (
        f" and finds {found} of the {NEIGHBOURS} nearest neighbours" if found else ""
    )


def verdict(summaries: list[Summary], name: str = "dodson") -> str:
    """Whether a measure ranks sets of one kind as the exact distance does, in plain words."""
    noun, names = KINDS[summaries[0]["kind"]].noun, titles(summaries[0])
    failed, pairs = (sum(s[key] for s in summaries) for key in ("failed_solves", "pairs"))
    judged = [s for s in summaries if s["measures"][name]["compared"] > 1]
    if not judged:
        words = "Undecided: too few distances could be computed."
    elif any(examples(s)[name] for s in judged):
        words = f"No: {short(name)} does not rank these {noun} as the exact distance does."
        words += f" It {_performance(judged, name)}."
        shares = {other: sum(s["measures"][other]["discordant"] for s in judged) for other in names}
        best = min(names, key=lambda other: (math.isnan(shares[other]), shares[other]))
        if best != name:
            words += f" The best approximation here is {names[best]},"
            words += f" which {_performance(judged, best)}."
    else:
        words = (
            f"Yes: {short(name)} ranks these {noun} as the exact distance does, to within rounding."
        )
    if failed:
        words += f" {failed:,} of {pairs:,} solves failed, and those pairs are left out."
    checks = [s["cross_check"] for s in summaries]
    if disputed := sum(c["pairs"] - c["agreed"] - c["failed"] for c in checks):
        words += f" The solvers differ on {disputed} sampled pairs: one can find a longer geodesic."
    return words


def report(summaries: list[Summary]) -> str:
    """Everything that `jaxgm study` prints."""
    parts = [table(summary) for summary in summaries]
    for name, example in examples(shown := showcase(summaries)).items():
        if example:
            parts.append(counterexample(shown, name))
        parts.append(textwrap.fill(f"Verdict. {verdict(summaries, name)}", _WIDTH))
    return "\n\n".join(parts)
