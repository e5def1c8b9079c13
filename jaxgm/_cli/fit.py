"""`jaxgm fit`."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxgm as gm
from jaxgm.fit._state import COVARIANCES
from . import common
from .common import Add
from .io import results
from .io.errors import InputError, blaming

_SHOWN_COMPONENTS, _SHOWN_COLUMNS = 20, 8
_OWNERS = {"covariance": ["em", "auto"], "search": ["agm"], "components": ["em", "egm", "agm"]}


def of_fit(add: Add) -> None:
    add("points POINTS", "a table, an .npy or a photograph", type=Path)
    add(
        "--method",
        "auto chooses the number of components and their kind; egm chooses the number of spheres, "
        "and agm is for thousands; em needs --components (default: em if that is given, or auto)",
        choices=("auto", "egm", "agm", "em"),
    )
    add(
        "--components N",
        "how many; for egm and agm, about how many",
        type=common.whole_number(1, 10**8),
    )
    add("--covariance", "for em (default: full) or auto (default: its choice)", choices=COVARIANCES)
    add("--search", "for agm (default: exact)", choices=("exact", "faiss"))
    add("--out FILE", "the fit as .npz, its table as .csv or means as .npy", type=Path)
    add("--labels FILE", "each point's component, as .csv or .npy", type=Path)
    add("--checkpoint FILE", "an .npz to save to, and to resume from", type=Path)
    common.add_files(add)
    common.add_seed(add)


def _settings(args: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    method = args.method or ("agm" if args.search else "em" if args.components else "auto")
    for option, owners in _OWNERS.items():
        if getattr(args, option) and method not in owners:
            raise InputError(f"--{option} is for --method {' or '.join(owners)}.")
    if method == "em" and not args.components:
        raise InputError("--method em needs --components. To have the number chosen, use auto.")
    if (method, args.covariance) == ("auto", "spherical"):
        raise InputError("For spheres, pass --components, or --method egm to choose their number.")
    settings = {"n_components" if method == "em" else "size": args.components}
    settings |= {name: getattr(args, name) for name in ("covariance", "search", "checkpoint")}
    return method, {name: value for name, value in settings.items() if value}


def _rows(fitted: gm.fit.Fit, names: list[str]) -> list[list[Any]]:
    """Each component's weight, mean and standard deviations."""
    variances = np.asarray(fitted.covariances)
    variances = np.linalg.diagonal(variances) if variances.ndim == 3 else variances
    spreads = ["sd"] if variances.ndim == 1 else [f"sd of {name}" for name in names]
    values = np.column_stack([fitted.weights, fitted.means, np.sqrt(variances)]).tolist()
    return [["component", "weight", *names, *spreads], *([i, *row] for i, row in enumerate(values))]


def fit(args: argparse.Namespace) -> None:
    """a mixture fitted to points"""
    (method, settings), taken = _settings(args), [args.points]
    reader = common.reader(args, taken)
    allowed = results.SUFFIXES, (".csv", ".npy"), (".npz",)
    for path, suffixes in zip((args.out, args.labels, args.checkpoint), allowed, strict=True):
        if path:
            results.check_output(path, taken, suffixes)
            taken.append(path)
    points, complete = reader.points(args.points)
    common.say_remarks(args)
    try:
        with blaming(args.points):
            fitted = getattr(gm.fit, method)(jax.random.key(args.seed), points, **settings)
    except ImportError as error:
        raise InputError(error) from None
    names = reader.names or [f"x{i + 1}" for i in range(points.shape[1])]
    rows = _rows(fitted, names)
    if args.out and args.out.suffix.lower() == ".npz":
        with blaming(args.out):
            fitted.save(args.out)
    elif args.out:
        results.write(args.out, fitted.means, {"names": names}, rows)
    if args.labels:
        labels = found = np.asarray(fitted.predict(points))
        if complete is not None:  # A row that was skipped keeps its place.
            labels = np.full(len(complete), -1, found.dtype)
            labels[complete] = found
        results.write(args.labels, labels, {}, itertools.chain([["component"]], labels[:, None]))
    print(
        f"{method}: {fitted.n_components:,} {fitted.state.covariance} components for "
        f"{len(points):,} points, {'' if fitted.converged else 'NOT '}converged after "
        f"{fitted.steps} steps. Mean log density {fitted.log_likelihood:.6g}."
    )
    for other in fitted.choices[1:]:
        print(
            f"It beats {other.n_components:,} {other.covariance} by a margin of "
            f"{fitted.choices[0].log_evidence - other.log_evidence:,.1f} in log evidence."
        )
    if fitted.n_components <= _SHOWN_COMPONENTS and len(names) <= _SHOWN_COLUMNS:
        common.print_aligned(rows)
    for path in filter(None, (args.out, args.labels)):
        print(f"Wrote {path}")
