import shutil
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxgm as gm
from experiments import families
from tests.helpers import close, repeated

pytestmark = pytest.mark.xdist_group("egm")
KEY = jax.random.key(0)
X = families.clusters(np.random.default_rng(0), 6.0 * np.indices((4, 3)).reshape(2, -1).T, 60)[0]
METHODS = {
    "em": partial(gm.fit.em, n_components=3, restarts=3, max_steps=2),
    "egm": gm.fit.egm,
    "agm": gm.fit.agm,
}


def same(a, b):
    repeated((*a.state, *a.history), (*b.state, *b.history))
    assert (a.steps, a.converged) == (b.steps, b.converged)


@pytest.mark.parametrize("name", METHODS)
def test_an_interrupted_fit_resumes_to_the_same_result(name, tmp_path):
    method, path, seen = METHODS[name], tmp_path / "fit.npz", []
    expected = method(KEY, X, progress=seen.append)

    def stop_at_second_step(fit):
        if len(calls := stop_at_second_step.calls):
            raise KeyboardInterrupt
        calls.append(fit)

    for _ in seen[1:]:
        stop_at_second_step.calls = []
        with pytest.raises(KeyboardInterrupt):
            method(KEY, X, checkpoint=path, progress=stop_at_second_step)
        assert not gm.fit.load(path).converged
    same(method(KEY, X, checkpoint=path), expected)
    same(gm.fit.load(path), expected)
    same(method(KEY, X, checkpoint=path, progress=pytest.fail), expected)
    assert list(tmp_path.iterdir()) == [path]


def test_a_checkpoint_of_another_fit_is_left_alone(tmp_path):
    path = tmp_path / "fit.npz"
    gm.fit.egm(KEY, X, checkpoint=path)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match="a different `points`"):
        gm.fit.egm(KEY, X[1:], checkpoint=path)
    with pytest.raises(ValueError, match="a different `tau`"):
        gm.fit.egm(KEY, X, tau=0.7, checkpoint=path)
    assert path.read_bytes() == saved


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    fit, path = gm.fit.egm(KEY, X), tmp_path / "fit.npz"
    fit.save(path)

    def fill_the_disk(file, **_):
        file.write(b"PK")
        raise OSError("No space left")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(path)
    same(gm.fit.load(path), fit)
    assert list(tmp_path.iterdir()) == [path]


def test_format_1_still_opens():
    fit = gm.fit.load(Path(__file__).parent.parent / "data/fit_format_1.npz")
    close(np.sort(fit.means[:, 0]), [1, 51])
    close(fit.log_prob([[1.0]]), [-np.log(8 * np.pi) / 2], 1e-3)
    assert np.isnan(fit.bic)


def test_a_checkpoint_from_release_0_2_resumes(tmp_path):
    """It was stopped after one step, and has other standard coordinates than today's."""
    path = shutil.copy(Path(__file__).parent.parent / "data/checkpoint_format_1.npz", tmp_path)
    x = np.c_[np.arange(40) % 2 * 500 + np.arange(40) * 37 % 41, np.arange(40) ** 2 % 43 / 64]
    unit = gm.fit.load(path).state.unit
    fit = gm.fit.em(KEY, x, 2, checkpoint=path)
    assert fit.converged
    assert fit.state.unit == unit
    close(fit.means[np.argsort(fit.means[:, 0])], [x[::2].mean(0), x[1::2].mean(0)])


def test_the_choices_are_saved(tmp_path):
    fit = gm.fit.auto(KEY, X, checkpoint=tmp_path / "fit.npz")
    for again in (
        gm.fit.load(tmp_path / "fit.npz"),
        gm.fit.auto(KEY, X, checkpoint=tmp_path / "fit.npz"),
    ):
        same(again, fit)
        assert (again.choices, again.bic) == (fit.choices, fit.bic)


def test_files_that_are_not_fits(tmp_path):
    path = tmp_path / "fit.npz"
    gm.fit.egm(KEY, X).save(path)
    good, arrays = path.read_bytes(), dict(np.load(path))
    for change, message in [
        ({"jaxgm_fit": 2}, "later jaxgm"),
        ({"centres": arrays["centres"][1:]}, "damaged: `centres`"),
        ({"weights": np.array([{}])}, "allow_pickle"),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(ValueError, match=message):
            gm.fit.load(path)
    path.write_bytes(good[:-100])
    with pytest.raises(ValueError, match=r"fit\.npz: not an \.npz"):
        gm.fit.load(path)
