"""How much faster is `mixtures.transport` than POT's `gmm_ot_loss`, through each interface?

python -m experiments.benchmarks.transport

Rates are pairs of mixtures a second, in float64. It exits with 1 if a target is missed.
"""

import jax
import numpy as np
from ot.gmm import gmm_ot_loss

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import header, row, start, timed

# Components, dimension, mixtures on each side, and the target for `pairwise` in multiples of POT.
CASES = (8, 3, 150, 10), (8, 16, 24, 4), (3, 2, 500, None), (64, 3, 16, None)


def from_arrays(*sides):
    """Validation and factoring count, as they do for POT."""
    return gm.pairwise(gm.mixtures.transport, *(gm.Mixture(w, gm.Gaussian(*p)) for w, *p in sides))


def measure(rng, m, k, n, target):
    sides = families.mixtures(rng, n, m, k), families.mixtures(rng, n, m, k)
    pairs = list(zip(*sides[0], *sides[1], strict=True))
    losses, _, seconds = timed(
        lambda: [gmm_ot_loss(x, y, s, t, w, v) for w, x, s, v, y, t in pairs]
    )
    peer = n / seconds
    table, first_call, seconds = timed(from_arrays, *sides)
    np.testing.assert_allclose(np.diag(table), np.sqrt(losses), 1e-8)
    rate = n * n / seconds

    a, b = (gm.Mixture(w, gm.Gaussian(*p)) for w, *p in sides)
    rows, columns = np.indices((n, n)).reshape(2, -1)[:, : n * n // 4]
    rates = []
    for interface, x, y in [
        (gm.mixtures.transport, a[rows], b[columns]),
        (jax.jit(jax.vmap(jax.value_and_grad(gm.mixtures.transport, (0, 1)))), a[rows], b[columns]),
        (gm.mixtures.transport, a[0], b[0]),
    ]:
        result, _, seconds = timed(interface, x, y)
        values = np.ravel(jax.tree.leaves(result)[0])
        np.testing.assert_allclose(values, np.ravel(table)[: len(values)], 1e-10)
        rates.append(f"{len(values) / seconds:,.0f}")
    cells = f"{peer:,.0f}", f"{rate:,.0f}", f"{rate / peer:.1f}x", f"{target}x" if target else ""
    row(m, k, *cells, *rates, f"{first_call:.1f} s")
    return rate / peer >= (target or 0)


def main():
    start()
    columns = "components", "k", "POT", "`pairwise`", "ratio", "target", "batched call"
    header(*columns, "value and gradient", "one pair", "first `pairwise`")
    rng = np.random.default_rng(0)
    met = [measure(rng, *case) for case in CASES]
    raise SystemExit(int(not all(met)))


if __name__ == "__main__":
    main()
