"""How much faster is the exact distance than the baseline, through each interface?

python -m experiments.benchmarks.exact_distance [--dims 2 3 5]

Everything is float64, on standard normal means and Wishart covariances with 2k + 2 degrees of
freedom. Rates are pairs a second, the best of five. It exits with 1 if a value is wrong or a
target is missed.
"""

import argparse

import jax
import numpy as np

import jaxgm as gm
from experiments import families
from experiments.benchmarks import baseline
from experiments.benchmarks.timing import header, row, start, timed

TARGETS = {2: 1000, 3: 400, 5: 100}  # For `pairwise`, in multiples of the baseline.


def from_arrays(mean_p, cov_p, mean_q, cov_q):
    """Validation and factoring count, as they do for the baseline."""
    return gm.pairwise(gm.fisher_rao, gm.Gaussian(mean_p, cov_p), gm.Gaussian(mean_q, cov_q))


def measure(rng, k):
    n = max(8, int(3000 / k**1.5))
    arrays = *families.wishart(rng, n, k), *families.wishart(rng, n, k)
    sample = [a[: max(3, 600 // k**2)] for a in arrays]
    expected, _, seconds = timed(
        lambda: [baseline.fisher_rao(*one) for one in zip(*sample, strict=True)]
    )
    baseline_rate = len(expected) / seconds

    table, first_call, seconds = timed(from_arrays, *arrays)
    np.testing.assert_allclose(np.diag(table)[: len(expected)], expected, 1e-6)
    assert np.isfinite(table).all()
    rate = n * n / seconds

    p, q = gm.Gaussian(*arrays[:2]), gm.Gaussian(*arrays[2:])
    rows, columns = np.indices((n, n)).reshape(2, -1)[:, : n * n // 4]
    batch, values = (p[rows], q[columns]), np.ravel(table)[: len(rows)]
    interfaces = [
        gm.fisher_rao,
        jax.jit(jax.vmap(gm.fisher_rao)),
        jax.jit(jax.vmap(jax.value_and_grad(gm.fisher_rao, (0, 1)))),
    ]
    rates = []
    for interface in interfaces:
        result, _, seconds = timed(interface, *batch)
        np.testing.assert_allclose(jax.tree.leaves(result)[0], values, 1e-11)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
        rates.append(len(rows) / seconds)
    one, _, single = timed(gm.fisher_rao, p[0], q[0])
    np.testing.assert_allclose(one, table[0, 0], 1e-11)

    ratio, target = rate / baseline_rate, TARGETS.get(k)
    cells = [
        k,
        f"{baseline_rate:,.0f}",
        f"{rate:,.0f}",
        f"{ratio:,.0f}x",
        f"{target:,}x" if target else "",
    ]
    cells += [f"{r:,.0f}" for r in rates] + [f"{single * 1e6:,.0f} µs", f"{first_call:.1f} s"]
    row(*cells)
    return ratio >= (target or 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dims", type=int, nargs="+", default=[2, 3, 5, 10, 32])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    start()
    columns = ["k", "baseline", "`pairwise`", "ratio", "target", "batched call", "`jit(vmap)`"]
    columns += ["value and gradient", "one pair", "first `pairwise`"]
    header(*columns)
    rng = np.random.default_rng(args.seed)
    met = [measure(rng, k) for k in args.dims]
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    main()
