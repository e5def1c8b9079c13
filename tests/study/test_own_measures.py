import numpy as np
import pytest

import jaxgm as gm
from tests.helpers import close


@pytest.mark.xdist_group("study")
def test_a_users_measures_get_the_whole_report(tmp_path):
    def in_numpy(p, q):
        return float(np.linalg.norm(np.asarray(p.mean) - np.asarray(q.mean)))

    items, name = gm.study.simulate(20, 2), r"$\frac$"
    measures = {name: lambda p, q: abs(p.mean - q.mean).sum(), "gap": in_numpy, "d": gm.fisher_rao}
    result = gm.study.run(list(items), measures=measures)
    i, j = np.triu_indices(20, 1)
    close(result.distances["gap"], np.linalg.norm(items.mean[i] - items.mean[j], axis=1))
    close(result.distances[name], abs(items.mean[i] - items.mean[j]).sum(1))
    nearer, farther = result.summary["counterexamples"]["gap"].values()
    assert nearer["exact"] < farther["exact"]
    assert nearer["gap"] > farther["gap"] == in_numpy(*items[farther["indices"]])
    report = result.report()
    assert report.count("gap, for d in") == 4
    assert "No: gap does not rank" in report
    assert "Yes: d ranks" in report
    assert gm.plot.study(result, tmp_path)["ranking"].axes[0].get_ylabel() == name
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_a_faulty_measure_is_named():
    items = gm.study.simulate(20, 2)
    with pytest.raises(ValueError, match="'mine' must return one number"):
        gm.study.run(items, measures={"mine": lambda p, q: p.mean})
    with pytest.raises(ValueError, match="cannot be named 'exact'"):
        gm.study.run(items, measures={"exact": gm.kl})
