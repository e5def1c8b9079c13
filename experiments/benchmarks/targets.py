"""Does each distance meet its target, against a peer in the same run?

python -m experiments.benchmarks.targets

It is in float64, on standard normal means and Wishart covariances with 2k + 2 degrees of freedom.
Each time is the best of several. It exits with 1 if a value is wrong or a target is missed.
"""

import subprocess
import sys

import jax
import numpy as np
from pyriemann.geometry import distance as pyriemann

import jaxgm as gm
from experiments import families
from experiments.benchmarks import baseline
from experiments.benchmarks.timing import header, row, start, timed

FIRST_CALL = """
import time, jax, numpy, jaxgm as gm
from experiments import families
jax.config.update("jax_enable_x64", True)
p = gm.Gaussian(*families.wishart(numpy.random.default_rng(0), {pairs}, {k}))
q = p[::-1]
begin = time.perf_counter()
assert numpy.isfinite(gm.fisher_rao(p, q)).all()
print(time.perf_counter() - begin)
"""


def sides(rng, n, k):
    return [*families.wishart(rng, n, k), *families.wishart(rng, n, k)]


def gaussians(arrays):
    return gm.Gaussian(*arrays[:2]), gm.Gaussian(*arrays[2:])


def table_rate(metric, arrays):
    """Validation and factoring count, as they do for the peers."""
    table, _, seconds = timed(lambda: gm.pairwise(metric, *gaussians(arrays)))
    assert np.isfinite(table).all()
    return np.asarray(table), table.size / seconds


def baseline_rate(arrays, table):
    sample = [a[: max(3, 600 // a.shape[-1] ** 2)] for a in arrays]
    values, _, seconds = timed(
        lambda: [baseline.fisher_rao(*x) for x in zip(*sample, strict=True)], repeats=2
    )
    np.testing.assert_allclose(np.diag(table)[: len(values)], values, 1e-6)
    return len(values) / seconds


def pyriemann_rate(name, arrays):
    """Its fastest call, on the covariances alone."""
    a, b = arrays[1][: len(arrays[1]) // 3], arrays[3]
    calls = [
        lambda: pyriemann.pairwise_distance(a[: 9 if name == "wasserstein" else None], b, name),
        lambda: getattr(pyriemann, f"distance_{name}")(a[:, None], b[None]),
    ]
    runs = [timed(call, repeats=2) for call in calls]
    return runs[1][0], max(values.size / seconds for values, _, seconds in runs)


def rates(rng):
    header("`pairwise` of", "k", "pairs/s", "peer", "its pairs/s", "ratio", "target")

    def report(metric, k, rate, peer, theirs, target):
        ratio = f"{rate / theirs:,.{0 if rate > 50 * theirs else 1}f}x"
        row(f"`{metric.__name__}`", k, f"{rate:,.0f}", peer, f"{theirs:,.0f}", ratio, f"{target}x")
        return rate >= target * theirs

    for k, target in (2, 2), (3, 1), (5, 500), (10, 100), (32, 300):
        arrays = sides(rng, max(40, int(4000 / k**1.5)), k)
        table, rate = table_rate(gm.fisher_rao, arrays)
        theirs = baseline_rate(arrays, table)
        peer = (
            ("pyRiemann", pyriemann_rate("riemann", arrays)[1]) if k < 5 else ("baseline", theirs)
        )
        yield report(gm.fisher_rao, k, rate, *peer, target)
    for metric, name in (gm.covariance_distance, "riemann"), (gm.wasserstein, "wasserstein"):
        for k, target in (3, 8), (5, 4), (16, 2):
            arrays = sides(rng, 4500 // k, k)
            (table, rate), (values, theirs) = (
                table_rate(metric, arrays),
                pyriemann_rate(name, arrays),
            )
            gaps = ((arrays[0][: len(values), None] - arrays[2][None]) ** 2).sum(-1)
            expected = values**2 / 2 if name == "riemann" else values**2 + gaps
            np.testing.assert_allclose(table[: len(values)] ** 2, expected, 1e-9)
            yield report(metric, k, rate, "pyRiemann", theirs, target)


def interfaces(rng):
    header(
        "k",
        "batched call, pairs/s",
        "value and gradient (2x)",
        "`jit(vmap)` (1.5x)",
        "1% far pairs (2x)",
    )
    for k in 2, 3, 5, 10, 32:
        n = max(400, int(2e6 / k**2.5))
        arrays = sides(rng, n, k)
        values, _, plain = timed(gm.fisher_rao, *gaussians(arrays))
        times = []
        for f in jax.value_and_grad(gm.fisher_rao, (0, 1)), gm.fisher_rao:
            result, _, seconds = timed(jax.jit(jax.vmap(f)), *gaussians(arrays))
            np.testing.assert_allclose(jax.tree.leaves(result)[0], values, 1e-11)
            times.append(seconds)
        places = rng.permutation(n)[: n // 100]
        for array, far in zip(arrays, families.several_geodesics(rng, len(places), k), strict=True):
            array[places] = far
        values, _, seconds = timed(gm.fisher_rao, *gaussians(arrays))
        assert (values[places] > 12).all()
        ratios = np.array([*times, seconds]) / plain
        row(k, f"{n / plain:,.0f}", *(f"{ratio:.2f}x" for ratio in ratios))
        yield (ratios <= [2, 1.5, 2]).all()


def latency(rng):
    arrays = sides(rng, 100, 3)
    pairs = list(zip(*gaussians(arrays), strict=True))
    values, _, seconds = timed(lambda: [gm.fisher_rao(*pair).block_until_ready() for pair in pairs])
    ratio = len(pairs) / seconds / baseline_rate(arrays, np.diag(values))
    print(
        f"\nOne pair, k = 3: {seconds / len(pairs) * 1e6:.0f} µs, {ratio:.1f}x the baseline (5x)."
    )
    yield ratio >= 5
    dims = 2, 3, 5, 8, 12, 16, 32, 64
    header("first call, in a new process (5 s)", *(f"k = {k}" for k in dims))
    for pairs in 1, 1000:
        programs = (FIRST_CALL.format(k=k, pairs=pairs if k < 32 else min(pairs, 20)) for k in dims)
        seconds = [float(subprocess.check_output([sys.executable, "-c", p])) for p in programs]
        row("one pair" if pairs == 1 else "a batch", *(f"{s:.1f} s" for s in seconds))
        yield max(seconds) < 5


def main():
    start()
    rng = np.random.default_rng(0)
    met = [outcome for part in (rates, interfaces, latency) for outcome in part(rng)]
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    main()
