"""`jaxgm study`, and the study behind it."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import jaxgm as gm
from experiments import families
from experiments.benchmarks import baseline
from jaxgm import _cli
from jaxgm._cli.io.sources import Reader
from tests.helpers import S, close, mixture

pytestmark = pytest.mark.xdist_group("study")


@pytest.fixture
def study(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = _cli.run(["study", *arguments])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        strict = json.loads((tmp_path / "study/study.json").read_text(), parse_constant=pytest.fail)
        return strict, printed.out

    return run


def test_simulation(study, tmp_path):
    document, printed = study("--dims", "2", "--count", "40")
    (summary,) = document["sets"]
    assert document["verdict"].startswith("No")
    assert "Verdict. No" in printed
    assert (summary["pairs"], summary["failed_solves"], summary["cross_check"]["agreed"]) == (
        780,
        0,
        32,
    )
    assert sum(band["measures"]["dodson"]["compared"] for band in summary["by_separation"]) == 780

    gaussians, (i, j) = gm.study.simulate(40, 2), np.triu_indices(40, 1)
    p, q = gaussians[i], gaussians[j]
    exact = [
        baseline.fisher_rao(*one)
        for one in zip(*map(np.asarray, (p.mean, p.cov, q.mean, q.cov)), strict=True)
    ]
    close(
        summary["measures"]["dodson"]["kendall_tau"],
        stats.kendalltau(gm.dodson(p, q), exact)[0],
        1e-5,
    )
    for name in "ranking", "approximations", "separation":
        with Image.open(tmp_path / f"study/{name}.png") as figure:
            assert np.asarray(figure).std() > 10

    shot = study("--dims", "2", "--count", "40", "--solver", "shoot")[0]["sets"][0]
    assert (shot["solver"], shot["cross_check"]["solver"]) == ("shoot", "solve")
    close(
        shot["measures"]["dodson"]["kendall_tau"],
        summary["measures"]["dodson"]["kendall_tau"],
        1e-5,
    )


def test_a_sampled_file_has_a_true_counterexample_and_counts_failures(study):
    means, covariances = families.wishart(np.random.default_rng(0), 50, 2)
    means[::10] += 1e90 * np.arange(1, 6)[:, None]
    with open(r"$\bad$.NPZ", "wb") as file:
        np.savez(file, Means=means, covariances=covariances.astype(np.float32))
    document, printed = study(r"$\bad$.NPZ", "--count", "30")
    (summary,) = document["sets"]
    assert summary["failed_solves"] == summary["measures"]["dodson"]["failed"] > 0
    assert "solves failed" in document["verdict"]
    assert "sample of the 50" in printed
    nearer, farther = summary["counterexample"]["nearer"], summary["counterexample"]["farther"]
    for example in nearer, farther:
        i, j = example["indices"]
        close(
            example["exact"],
            baseline.fisher_rao(means[i], covariances[i], means[j], covariances[j]),
            1e-5,
        )
    assert nearer["exact"] < farther["exact"]
    assert nearer["dodson"] > farther["dodson"]


@pytest.mark.parametrize("spread", [0, 1])
def test_with_equal_covariances_d_is_monotone(study, spread, monkeypatch):
    monkeypatch.setattr(_cli.study, "find_spec", lambda _: None)
    np.savez("set.npz", means=spread * np.indices((3, 2)).reshape(2, -1).T, covariances=[S] * 6)
    document, printed = study("set.npz")
    assert document["verdict"].startswith("Yes")
    assert document["sets"][0]["counterexample"] is None
    assert document["sets"][0]["measures"]["dodson"]["recall"] is None
    assert 'pip install ".[plot]"' in printed


def test_patches():
    image = np.random.default_rng(0).integers(256, size=(20, 27, 3))
    image[:8, :8] = 255
    patches = gm.study.patches(image, 8)
    y, x = np.indices((8, 8))
    features = np.dstack([image[8:16, 16:24], x, y]).reshape(64, 5)
    assert len(patches) == 6
    close(patches.mean[5], features.mean(0))
    close(patches.cov[5], np.cov(features.T, bias=True) + np.eye(5) / 12, atol=1e-12)
    with pytest.raises(ValueError, match="255"):
        gm.study.patches(image / 255)


def test_a_photograph_reads_the_same_however_it_was_saved(tmp_path):
    grey = np.random.default_rng(0).integers(256, size=(32, 48), dtype=np.uint8)
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    image.convert("RGB").save(tmp_path / "rgb.BMP")
    image.convert("RGBA").save(tmp_path / "alpha.png")
    image.convert("P").save(tmp_path / "palette.png")
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for path in tmp_path.iterdir():
        close(Reader().sets([path])[0].items, gm.study.patches(grey), atol=1e-12)

    colour = np.dstack([grey, grey[::-1], grey // 2, np.full_like(grey, 255)])
    colour[0, 0, 3] = 0
    Image.fromarray(colour).save(tmp_path / "holed.png")
    sets = Reader().sets([tmp_path / name for name in ("holed.png", "deep.png", "rgb.BMP")])
    assert [(s.items.dim, len(s.items)) for s in sets] == [(5, 5), (3, 12)]
    assert sets[0].labels[0] == "holed.png, patch at row 0, column 16"


def test_bad_files_get_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    means, covariances = families.wishart(np.random.default_rng(0), 10, 2)
    np.savez("good.npz", means=means, covariances=covariances)
    np.savez("keys.npz", mu=means, covariances=covariances)
    np.savez("shape.npz", means=means[:9], covariances=covariances)
    np.savez("few.npz", means=means[:2], covariances=covariances[:2])
    np.savez("pickle.npz", means=means.astype(object), covariances=covariances)
    covariances[7] *= -1
    np.savez("indefinite.npz", means=means, covariances=covariances)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:300])
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    Image.new("L", (5, 5)).save("tiny.png")
    for arguments, cause in [
        ("absent.npz", "No such file"),
        ("keys.npz", "`means`"),
        ("shape.npz", "[n, k]"),
        ("few.npz", "at least 3"),
        ("pickle.npz", "pickle"),
        ("indefinite.npz", "index 7"),
        ("cut.npz", "not an .npz"),
        ("table.csv", "too few for 2 variables"),
        ("tiny.png", "patch size is 16"),
        ("good.npz --out table.csv", "a folder is needed"),
    ]:
        assert _cli.run(["study", *arguments.split()]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert arguments.split()[-1] in line
        assert cause in line
    assert not (tmp_path / "study").exists()


@pytest.mark.xdist_group("shortest mixtures")
def test_a_set_of_mixtures_that_overlap(study, tmp_path, capsys):
    weights, means, covariances = families.mixtures(np.random.default_rng(0), 7, 2, 1)
    np.savez("set.npz", weights=weights, means=means, covariances=covariances)
    document, printed = study("set.npz")
    assert "does not rank these mixtures" in printed
    (summary,) = document["sets"]
    assert summary["cross_check"]["agreed"] == summary["cross_check"]["pairs"] > 0
    ratios = {name: found["ratio_quantiles"] for name, found in summary["measures"].items()}
    assert {"projected_distance", "kl", "transport"} <= ratios.keys()
    assert max(ratios["hellinger"].values()) < 1.001
    assert min(ratios["paired_distance"].values()) > 0.999
    for pair in summary["counterexample"].values():
        a, b = map(mixture, pair["weights"], pair["means"], pair["covariances"])
        close(a.weights, weights[pair["indices"][0]])
        close(gm.mixtures.fisher_rao(a, b), pair["exact"], 1e-3)
    assert (tmp_path / "study/ranking.png").stat().st_size > 10_000
    assert _cli.run(["study", "set.npz", "--solver", "shoot"]) == 1
    assert "not for mixtures that overlap" in capsys.readouterr().err


def test_dodsons_mixtures_have_the_closed_form(study):
    document, _ = study("--mixtures", "--dims", "1", "2", "--count", "20")
    for summary in document["sets"]:
        assert summary["cross_check"]["agreed"] == 32
        assert len(summary["measures"]) == 4
