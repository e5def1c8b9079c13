"""`jaxgm distance`, `nearest` and `fit`."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxgm as gm
from experiments import families
from jaxgm import _cli
from tests.helpers import close, mixture

pytestmark = pytest.mark.xdist_group("nearest")  # They share the compiled solver.
LABELS = ["=1+1", "NA", "Café"]
X, WHICH = families.clusters(np.random.default_rng(0), np.array([[0, 0], [9, 0], [0, 30]]), 50)
GROUPS = gm.Gaussian.from_samples(np.stack([X[i == WHICH] for i in range(3)]))


@pytest.fixture
def jaxgm(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{x},{LABELS[i]},{y}" for i in range(3) for x, y in X[i == WHICH]]
    Path("table.csv").write_text("\n".join(["x,kind,y", *rows]), encoding="utf-8")
    np.savez("set.npz", means=GROUPS.mean, covariances=GROUPS.cov)

    def run(arguments, status=0):
        assert _cli.run(arguments.split()) == status
        return capsys.readouterr()[status]

    return run


def read_csv(name):
    return list(csv.reader(Path(name).read_text(encoding="utf-8-sig").splitlines()))


def test_distance_in_each_format(jaxgm):
    expected = gm.pairwise(gm.fisher_rao, GROUPS)
    assert f"{expected[1, 2]:.6g}" in jaxgm("distance table.csv --by kind").splitlines()[2]
    for name in "d.npy", "d.npz", "new/d.CSV":
        jaxgm(f"distance table.csv --by Kind --out {name}")
    close(np.load("d.npy"), expected, 1e-10)
    with np.load("d.npz") as saved:
        close(saved["distances"], expected, 1e-10)
        assert saved["rows"].tolist() == LABELS
    header, *rows = read_csv("new/d.CSV")
    assert header[1:] == [row[0] for row in rows] == ["'=1+1", "NA", "Café"]
    close(np.array([row[1:] for row in rows], float), expected, 1e-10)


@pytest.mark.parametrize("shrinkage", ["auto", "0.1"])
def test_shrinkage_has_no_units_and_constant_columns_take_none(jaxgm, shrinkage):
    """The last columns are constant in one group, in each group, and throughout."""
    x = np.c_[X, (WHICH > 0) * X[::-1, 0], WHICH, np.full(len(X), 7)]

    def distances(x, *groups):
        for name, rows in zip("ab", groups, strict=True):
            names = ",".join("ghijkl"[: x.shape[1] + 1])
            np.savetxt(
                f"{name}.csv", np.c_[WHICH, x][rows], delimiter=",", header=names, comments=""
            )
        jaxgm(f"distance a.csv b.csv --by g --metric kl --shrinkage {shrinkage} --out d.npy")
        return np.load("d.npy")

    split = WHICH == 0, WHICH > 0
    expected = distances(x, *split)
    close(distances(x * [1e-3, 1, 1e4, 1e-5, 1e6], *split), expected, 1e-9)
    close(distances(x[:, :-1], *split), expected, 1e-9)


def test_two_tables_with_their_columns_in_another_order(jaxgm):
    np.savetxt("other.csv", X[WHICH == 1, ::-1], delimiter=",", header="Y,X", comments="")
    jaxgm("distance table.csv other.csv --metric KL --out d.npy")
    close(np.load("d.npy"), [[gm.kl(gm.Gaussian.from_samples(X), GROUPS[1])]], 1e-10)


def test_nearest(jaxgm):
    jaxgm("nearest set.npz table.csv --by kind -k 2 --out n.csv")
    assert [row[:3] for row in read_csv("n.csv")[3:5]] == [["1", "1", "NA"], ["1", "2", "'=1+1"]]
    assert len(jaxgm("nearest set.npz set.npz").splitlines()) == 1 + 3 * 3


def test_photographs_and_folders(jaxgm):
    rng = np.random.default_rng(0)
    os.mkdir("album")
    for name, spread in ("a.png", 3), ("b.PNG", 40), ("c.bmp", 4):
        Image.fromarray(rng.normal(128, spread, (30, 40, 3)).clip(0, 255).astype("u1")).save(
            f"album/{name}"
        )
    Path("album/notes.txt").write_text("not a photograph")
    lines = jaxgm("nearest album/a.png album --metric kl").splitlines()
    assert [line.split()[2] for line in lines[1:]] == ["a.png", "c.bmp", "b.PNG"]


def test_a_fit_is_a_mixture_for_the_other_commands(jaxgm):
    assert "egm: 3 spherical components for 150 points" in jaxgm(
        "fit table.csv --out a.npz --labels l.csv"
    )
    fit = gm.fit.load("a.npz")
    assert [int(row[0]) for row in read_csv("l.csv")[1:]] == fit.predict(
        X[np.argsort(WHICH, kind="stable")]
    ).tolist()
    np.save("points.npy", X)
    jaxgm("fit points.npy --components 3 --out b.csv")
    close(sorted(float(row[2]) for row in read_csv("b.csv")[1:]), np.sort(GROUPS.mean[:, 0]), 1e-4)
    np.savez("b.npz", weights=[1, 1, 2], means=GROUPS.mean, covariances=GROUPS.cov)
    jaxgm("distance a.npz b.npz --out d.npy")
    close(
        np.load("d.npy"),
        [[gm.mixtures.transport(fit.mixture, mixture([1, 1, 2], GROUPS.mean, GROUPS.cov))]],
        1e-9,
    )


def test_a_fault_is_one_line_and_loses_nothing(jaxgm):
    np.save("objects.npy", np.array([{}]))
    np.save("wide.npy", np.random.default_rng(0).random((9, 3)))
    np.savez("keyless.npz", mu=[1])
    np.savez("mix.npz", weights=[1, 1, 2], means=GROUPS.mean, covariances=GROUPS.cov)
    Path("kept.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for arguments, message in {
        "distance absent.csv --out kept.csv": "absent.csv: No such file",
        "distance objects.npy": "not an .npy of numbers",
        "distance keyless.npz": "needs one array named `means`",
        "distance set.npz wide.npy": "has 2 variables, but wide.npy has 3",
        "distance set.npz --out set.npz": "also another of this command's files",
        "distance set.npz --out d.xlsx": "ends in .csv or .npy or .npz",
        "distance set.npz --by kind": "--by is for a table",
        "distance mix.npz --metric chord": "not for mixtures",
        "distance mix.npz set.npz --metric dodson --out d.npy": "pairs components by position",
        "nearest set.npz set.npz -k 5": "holds 3 items",
        "fit table.csv --method em": "needs --components",
        "fit wide.npy --components 10": "fewer than the 10 components",
        "fit table.csv --checkpoint set.npz": "not a fit that jaxgm saved",
    }.items():
        (last,) = jaxgm(arguments, status=1).splitlines()
        assert last.startswith("jaxgm: ")
        assert message in last
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_second_process_reuses_compiled_code(jaxgm, tmp_path):
    cache = tmp_path / "cache"
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "PYTHONPATH": str(Path(gm.__file__).parent.parent),
    }
    command = [sys.executable, "-m", "jaxgm", "distance", "set.npz", "--metric", "wasserstein"]
    runs = []
    for _ in range(2):
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
        runs.append(
            (
                done.stdout,
                done.stderr,
                {p: p.stat().st_mtime_ns for p in cache.glob("*crossing*cache")},
            )
        )
    assert runs[0] == runs[1]
    assert runs[0][2]
    assert not runs[0][1]
