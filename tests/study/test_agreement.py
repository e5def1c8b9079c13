import numpy as np
import pytest

import jaxgm as gm
from jaxgm.study._agreement import worst_inversion
from tests.helpers import close


@pytest.mark.parametrize("levels", [6, 10**9])
def test_compare_against_counting_every_pair(levels):
    rng = np.random.default_rng(0)
    exact = rng.integers(1, levels, 200).astype(float)
    approximate = exact + rng.integers(levels, size=200)
    signs = [np.sign(x[:, None] - x[None]) for x in (approximate, exact)]
    result = gm.study.compare(np.r_[approximate, np.nan, 1], np.r_[exact, 1, np.inf])
    close(result.discordant, (signs[0] * signs[1] < 0).sum() / (200 * 199))
    close(result.kendall_tau, np.corrcoef(signs[0].ravel(), signs[1].ravel())[0, 1])
    close(result.spearman, np.corrcoef(signs[0].sum(1), signs[1].sum(1))[0, 1])
    close(result.ratio_quantiles[0.5], np.median(approximate / exact))
    assert (result.compared, result.failed) == (200, 2)


def test_compare_when_there_is_no_order():
    result = gm.study.compare([1, 2, 3], [0, 0, 0])
    assert np.isnan([result.kendall_tau, result.spearman, result.ratio_quantiles[0.5]]).all()
    assert result.discordant == 0
    assert np.isnan(gm.study.compare([], []).discordant)
    close(gm.study.compare([1, 2], [2, 1]).discordant, 1)
    with pytest.raises(ValueError, match="shape"):
        gm.study.compare([1, 2], [1])


def test_recall():
    approximate, exact = np.random.default_rng(0).random((2, 30, 40))
    hits = [
        len(set(a.argsort()[:10]) & set(e.argsort()[:10]))
        for a, e in zip(approximate, exact, strict=True)
    ]
    close(gm.study.recall(approximate, exact), np.mean(hits) / 10)
    assert gm.study.recall([[0, 3, 2, 1]], [[np.nan, 1, 2, 2]], k=2) == 1
    assert np.isnan(gm.study.recall(approximate, exact, k=40))


def test_worst_inversion_against_brute_force():
    approximate, exact = np.random.default_rng(0).uniform(1, 5, (2, 80))
    margins = np.minimum(exact[None] / exact[:, None], approximate[:, None] / approximate[None])
    assert worst_inversion(approximate, exact, 1e-6)[:2] == np.unravel_index(
        margins.argmax(), margins.shape
    )
    assert worst_inversion(exact**2, exact, 1e-6) is None
