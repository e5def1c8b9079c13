"""`jaxgm distance`, `nearest` and `fit`."""

import csv
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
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


def test_an_option_that_is_repeated_adds_to_itself(jaxgm):
    rows = np.c_[WHICH, np.arange(len(X)) % 2, X, X[::-1]]
    np.savetxt("t.csv", rows, "%g", ",", header="label,day,x,y,u,v", comments="")
    command = "distance t.csv --metric kl --by label --by day"
    table = jaxgm(f"{command} --columns x --columns y")
    assert len(table.splitlines()) == 1 + 3 * 2
    assert table == jaxgm(f"{command} --exclude u --exclude v") == jaxgm(f"{command} --columns x y")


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


@pytest.mark.parametrize(("bits", "suffix"), [(12, "tif"), (10, "png"), (16, "pgm"), (12, "pgm")])
def test_deep_photographs_are_read_as_their_8_bit_files(jaxgm, bits, suffix):
    rng = np.random.default_rng(0)
    for name, level in ("dark", 20), ("light", 200):
        pixels = rng.normal(level, level / 8, (30, 40)).clip(0, 255).round()
        Image.fromarray(pixels.astype("u1")).save(f"{name}8.png")
        Image.fromarray((pixels * (2**bits - 1) / 255).round().astype("u2")).save(
            f"{name}.{suffix}"
        )
    jaxgm("distance dark8.png light8.png --metric kl --out a.npy")
    jaxgm(f"distance dark.{suffix} light.{suffix} --metric kl --out b.npy")
    jaxgm(f"distance dark.{suffix} light8.png --metric kl --bits {bits} --out c.npy")
    close((np.load("b.npy"), np.load("c.npy")), (np.load("a.npy"),) * 2, 1e-2)


def test_12_bits_of_colour_are_refused_and_not_cut_to_4(jaxgm):
    tifffile.imwrite(
        "deep.tif", np.random.default_rng(0).integers(4096, size=(9, 9, 3), dtype="u2")
    )
    assert "only the top 8 bits" in jaxgm("distance deep.tif", status=1)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "xlsx"])
def test_a_damaged_file_is_one_line(jaxgm, suffix):
    path, rng = Path(f"a.{suffix}"), np.random.default_rng(0)
    if suffix == "xlsx":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("other.txt", "no workbook")
    else:
        Image.fromarray(rng.integers(256, size=(200, 200, 3), dtype="u1")).save(path)
        whole = path.read_bytes()
        path.write_bytes(
            b"\0\0\0\0".join(whole.rsplit(b"IDAT", 1)) if suffix == "png" else whole[:999]
        )
    (line,) = jaxgm(f"distance {path}", status=1).splitlines()
    assert line.startswith(f"jaxgm: {path}: ")


def test_the_rows_used_are_told_first_and_skipped_ones_keep_their_place(jaxgm, capsys, monkeypatch):
    lines = Path("table.csv").read_text(encoding="utf-8").splitlines()
    Path("holes.csv").write_text("\n".join([*lines[:3], "NA,a,1", *lines[3:]]), encoding="utf-8")
    told, em = [], gm.fit.em
    monkeypatch.setattr(
        gm.fit, "em", lambda *x, **y: (told.append(capsys.readouterr().err), em(*x, **y))[1]
    )
    jaxgm("fit holes.csv --components 3 --skip-incomplete --labels l.npy")
    assert told == [
        "holes.csv: 150 rows of 2 (x, y); left out the text in 'kind', 1 incomplete row\n"
    ]
    assert np.flatnonzero(np.load("l.npy") < 0).tolist() == [2]


def test_a_fit_is_a_mixture_for_the_other_commands(jaxgm):
    said = jaxgm("fit table.csv --out a.npz --labels l.csv")
    fit = gm.fit.load("a.npz")
    best, second, _ = fit.choices
    assert f"auto: 3 {best.covariance} components for 150 points" in said
    assert f"margin of {best.log_evidence - second.log_evidence:.1f} in log evidence" in said
    assert "egm: 3 spherical components" in jaxgm("fit table.csv --method egm")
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
        "fit table.csv --covariance spherical": "--method egm",
        "fit table.csv --method auto --components 3": "--components is for --method em",
        "fit wide.npy --components 10": "fewer than the 10 components",
        "fit table.csv --checkpoint set.npz": "not a fit that jaxgm saved",
    }.items():
        *remarks, last = jaxgm(arguments, status=1).splitlines()
        assert len(remarks) == ("--checkpoint" in arguments)  # That fault is met in the work.
        assert last.startswith("jaxgm: ")
        assert message in last
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def in_a_process(cache, *command, **streams):
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "PYTHONPATH": str(Path(gm.__file__).parent.parent),
    }
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, *command], env=os.environ | settings, **streams)


COMMAND = "-m", "jaxgm", "distance", "set.npz", "--metric", "wasserstein"


def test_a_second_process_reuses_compiled_code_and_replaces_what_is_damaged(jaxgm, tmp_path):
    def run():
        done = in_a_process(tmp_path / "cache", *COMMAND)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout, {
            p: p.stat().st_mtime_ns for p in tmp_path.glob("cache/jit__run-*-cache")
        }

    output, entries = run()
    assert entries
    assert run() == (output, entries)
    for kept in 100, 0:
        for entry in entries:
            os.truncate(entry, kept)
        assert run()[0] == output
        assert all(entry.stat().st_size > 100 for entry in entries)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is always full.")
def test_a_full_standard_output_is_one_line(jaxgm, tmp_path):
    with open("/dev/full", "w") as full:
        done = in_a_process(tmp_path / "cache", *COMMAND, stdout=full)
    assert (done.returncode, done.stderr) == (
        1,
        b"jaxgm: standard output: No space left on device\n",
    )


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_leaves_no_draft(name, tmp_path):
    (path := tmp_path / "kept.npy").write_text("earlier")
    program = f"""
import pathlib, signal
from jaxgm._runtime.files import replacing
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with replacing(pathlib.Path({str(path)!r})) as draft:
    draft.write_text("half")
    signal.raise_signal(signal.{name})
"""
    assert in_a_process(tmp_path, "-c", program).returncode == -getattr(signal, name)
    assert [(p, p.read_text()) for p in tmp_path.iterdir()] == [(path, "earlier")]


def test_ctrl_c_ends_a_long_table_and_leaves_no_draft(tmp_path):
    """The table would take hours. The draft appears just before its solver starts to compile."""
    means, covariances = families.wishart(np.random.default_rng(0), 3000, 40)
    np.savez(tmp_path / "set.npz", means=100 * means, covariances=covariances)
    program = """
import signal, sys, threading, time, pathlib
from jaxgm._cli import main
def interrupt():
    while not list(pathlib.Path("out").iterdir()):
        time.sleep(0.1)
    time.sleep(1)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
sys.exit(main())
"""
    (tmp_path / "out").mkdir()
    arguments = "distance", "set.npz", "--out", "out/table.npy"
    done = in_a_process(tmp_path / "cache", "-c", program, *arguments, cwd=tmp_path, timeout=120)
    assert (done.returncode, list((tmp_path / "out").iterdir())) == (130, [])


def test_fid_statistics_and_fewer_rows_than_columns(jaxgm):
    x = np.random.default_rng(0).standard_normal((2, 20, 200)).astype(np.float32)
    centred = (x - x.mean(1, keepdims=True)).astype(float) / 20**0.5
    nuclear = np.linalg.norm(centred[0] @ centred[1].T, "nuc")
    expected = np.square(np.diff(x.mean(1), axis=0)).sum() + np.square(centred).sum() - 2 * nuclear
    np.savez("a.npz", mu=x[0].mean(0), sigma=np.cov(x[0].T, bias=True).astype(np.float32))
    np.save("b.npy", x[1])
    jaxgm("distance a.npz b.npy --metric wasserstein --out d.npy")
    close(np.load("d.npy") ** 2, [[expected]], 1e-5)
    assert "Only --metric wasserstein" in jaxgm("distance a.npz", 1)
    np.save("wide.npy", np.zeros((2, 4097)))
    assert "past the limit of 4096" in jaxgm("distance wide.npy", 1)
