"""On JAX's default device, how does the exact distance compare with library calls for DΣ alone?

python -m experiments.benchmarks.accelerator [--at-once 4] [--only table] [FILE.npz ...]

The sets are those of `real_data`. The peers whiten by matrix products and call `eigvalsh`, in JAX
and, if it is installed, in PyTorch. Each row has a new process. Some of those compile side by side,
and are then timed one at a time. A wrong value is an error.
"""

import argparse
import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxgm as gm
from experiments.benchmarks import baseline, real_data
from experiments.benchmarks.timing import duration, header, row, start, timed

BATCH_ENTRIES, PEER_ENTRIES = 2**25, 2**22


def peers(p, q):
    """Calls for DΣ between the first items of two batches."""
    n = min(len(p), 2**14, PEER_ENTRIES // p.dim**2)
    factors = np.asarray(p.chol[:n], float), np.asarray(q.chol[:n], float)
    arrays = [x.astype(p.dtype) for x in (np.linalg.inv(factors[0]), factors[1] @ factors[1].mT)]

    def distance(xp, whiten, cov):
        return ((xp.log(xp.linalg.eigvalsh(whiten @ cov @ whiten.mT)) ** 2).sum(-1) / 2) ** 0.5

    in_jax = jax.default_matmul_precision("highest")(jax.jit(partial(distance, jnp)))
    calls = [partial(in_jax, *map(jnp.asarray, arrays))]
    if find_spec("torch"):
        import torch

        device = "cuda" if jax.default_backend() == "gpu" else "cpu"
        most = n if p.dim <= 32 else 64  # Past that order, it takes one matrix at a time.
        tensors = [torch.tensor(x[:most], device=device) for x in arrays]
        calls.append(lambda: distance(torch, *tensors).cpu().numpy())
    return calls


def check(p, q, exact, of_covariances):
    """The first pairs against NumPy's DΣ and, where that is quick, SciPy's BFGS."""
    slack, n = (1e-4 if p.dtype == np.float32 else 1e-7), min(len(p), 8)
    assert (exact >= of_covariances * (1 - slack)).all()
    (m, a), (w, b) = ([np.asarray(x[:n], float) for x in (s.mean, s.chol)] for s in (p, q))
    floor = np.linalg.norm(np.log(np.linalg.svdvals(np.linalg.solve(a, b))), axis=1) * 2**0.5
    np.testing.assert_allclose(of_covariances.ravel()[:n], floor, slack)
    if p.dim <= 8:
        known = list(map(baseline.fisher_rao, m, a @ a.mT, w, b @ b.mT))
        np.testing.assert_allclose(exact.ravel()[:n], known, max(slack, 1e-5))


def table(xs, ys, p, q):
    return (partial(gm.pairwise, f, xs, ys) for f in (gm.fisher_rao, gm.covariance_distance))


def batch(xs, ys, p, q):
    return (partial(jax.jit(f), p, q) for f in (gm.fisher_rao, gm.covariance_distance))


def gradient(xs, ys, p, q):
    def with_gradient(f):
        both = jax.jit(jax.vmap(jax.value_and_grad(f, (0, 1))))
        return lambda: jax.block_until_ready(both(p, q))[0]

    return map(with_gradient, (gm.fisher_rao, gm.covariance_distance))


def measure(compiled, alone, way, dtype, name, means, covariances):
    """A row: half of the set against the other half. A batch goes round those pairs in order."""
    jax.config.update("jax_enable_x64", True)
    try:
        n, k = len(means) // 2, means.shape[1]
        items = gm.Gaussian(means.astype(dtype), covariances.astype(dtype))
        pairs = n * n if way is table or n == 1 else BATCH_ENTRIES // k**2
        listed = min(pairs, PEER_ENTRIES // k**2) if way is table else pairs
        rows, columns = np.divmod(np.arange(listed) % n**2, n)
        p, q = items[rows], items[n + columns]
        calls = [*way(items[:n], items[n : 2 * n], p, q), *peers(p, q)]
        results, firsts, _ = zip(*(timed(call, repeats=0) for call in calls), strict=True)
        check(p, q, *map(np.asarray, results[:2]))
    finally:
        compiled.wait()
    with alone:
        seconds = [timed(call, patience=0.1)[2] for call in calls]
    exact, covariance, *others = (s / x.size for s, x in zip(seconds, results, strict=True))
    times = map(duration, (covariance, min(others), exact))
    return name, k, dtype, f"{pairs:,}", *times, f"{min(others) / exact:.2g}x", f"{firsts[0]:.0f} s"


def cases(files):
    own = list(real_data.sets_in(files))
    for name, arrays in (*real_data.real_sets(2000), *own):
        count = 2000 if arrays[0].shape[1] <= 16 else 500
        for dtype in "float64", "float32":
            yield table, dtype, name, *(x[:count] for x in arrays)
    for shape in real_data.PATCHES:
        yield batch, "float64", "patches of two photographs", *real_data.two_photographs(shape)
    wishart = {arrays[0].shape[1]: arrays for _, arrays in real_data.wishart_sets()}
    for way, dimensions in (batch, (2, 3, 5, 16)), (gradient, (3, 16, 64)):
        for k, dtype in itertools.product(dimensions, ("float64", "float32")):
            yield way, dtype, "Wishart", *wishart[k]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--at-once", type=int, default=4, help="processes; each can need 12 GB")
    parser.add_argument("--only", nargs="*", choices=["table", "batch", "gradient"])
    args, context = parser.parse_args(), multiprocessing.get_context("spawn")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    start()
    wanted = [x for x in cases(args.files) if not args.only or x[0].__name__ in args.only]
    times = "`covariance_distance`", "best peer", "`fisher_rao`"
    header("call", "set", "k", "dtype", "pairs", *times, "ratio", "first call")
    errors = []
    for group in itertools.batched(wanted, args.at_once):
        with context.Manager() as shared, ProcessPoolExecutor(len(group), context) as pool:
            turns = shared.Barrier(len(group)), shared.Lock()
            futures = [pool.submit(measure, *turns, *case) for case in group]
            for case, future in zip(group, futures, strict=True):
                errors.append(error := future.exception())
                row(case[0].__name__, *([*case[1:3], repr(error)] if error else future.result()))
    raise SystemExit(int(any(errors)))


if __name__ == "__main__":
    main()
