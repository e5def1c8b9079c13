"""On JAX's default device, how does the exact distance compare with library calls for DΣ alone?

python -m experiments.benchmarks.accelerator [--pairs 1000000]

The peers are vmapped `jnp.linalg`, and PyTorch if it is installed. Rates are pairs a second.
"""

import argparse
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np

import jaxgm as gm
from experiments import families
from experiments.benchmarks.timing import header, row, start, timed


@jax.jit
@jax.vmap
def by_jax(a, b):
    whitened = jax.scipy.linalg.solve_triangular(a, b, lower=True)
    return jnp.linalg.norm(jnp.log(jnp.linalg.svdvals(whitened))) * 2**0.5


def by_torch(a, b):
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    a, b = (torch.tensor(np.asarray(x), device=device) for x in (a, b))

    def run():
        values = torch.linalg.svdvals(torch.linalg.solve_triangular(a, b, upper=False))
        return (values.log().norm(dim=-1) * 2**0.5).cpu().numpy()

    return timed(run, repeats=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=10**7, help="at k = 3; fewer for a larger k")
    most, rng = parser.parse_args().pairs, np.random.default_rng(0)
    start()
    header("k", "dtype", "`fisher_rao`", "`covariance_distance`", "`jnp.linalg`", "PyTorch")
    for k in 2, 3, 5, 16:
        n = int(most * min(1, (3 / k) ** 3))
        arrays = families.wishart(rng, n, k), families.wishart(rng, n, k)
        for dtype in "float64", "float32":
            p, q = (gm.Gaussian(mean.astype(dtype), cov.astype(dtype)) for mean, cov in arrays)
            runs = [timed(gm.fisher_rao, p, q, repeats=2), timed(gm.covariance_distance, p, q)]
            runs.append(timed(by_jax, p.chol, q.chol, repeats=2))
            runs += [by_torch(p.chol, q.chol)] if find_spec("torch") else []
            assert (runs[0][0] >= runs[1][0] * (1 - 1e-4)).all()
            for values, _, _ in runs[2:]:
                np.testing.assert_allclose(runs[1][0], values, 1e-3, 1e-4)
            row(k, dtype, *(f"{n / seconds:,.0f}" for _, _, seconds in runs))


if __name__ == "__main__":
    main()
