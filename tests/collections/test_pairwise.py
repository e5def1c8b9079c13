import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgm as gm
from jaxgm._distances import traits
from jaxgm._linalg.methods import on_cpu
from tests import textbook
from tests.helpers import close, mixtures, wishart


def test_an_asymmetric_metric_is_not_mirrored():
    xs = gm.Gaussian([[0], [0]], [[[1]], [[4]]])
    close(gm.pairwise(gm.kl, xs), [[0, 0.318147], [0.806853, 0]], 2e-6)


@pytest.mark.parametrize(("n", "m"), [(301, 407), (1, 70_001), (70_001, 2), (0, 3)])
def test_tiles_cover_the_table(n, m):
    def metric(p, q):  # Written for one pair: it does not broadcast.
        return p.mean[0] - 2 * jnp.trace(q.cov)

    xs, ys = wishart(0, n, 2), wishart(1, m, 2)
    close(
        gm.pairwise(metric, xs, ys),
        xs.mean[:, :1] - 2 * np.trace(ys.cov, 0, 1, 2)[None],
        atol=1e-14,
    )


def test_value_and_gradient_across_tiles():
    xs, ys = wishart(0, 301, 2), wishart(1, 407, 2)
    weights = np.random.default_rng(0).standard_normal((301, 407))

    def weighted(table):
        return jax.value_and_grad(lambda xs, ys: (weights * table(xs, ys)).sum(), (0, 1))(xs, ys)

    expected = weighted(lambda xs, ys: gm.fisher_rao(xs[:, None], ys))
    close(weighted(lambda xs, ys: gm.pairwise(gm.fisher_rao, xs, ys)), expected, 1e-9)


def test_inside_transformations_and_scoped_settings():
    xs, ys = wishart(0, 301, 2), wishart(1, 407, 2)
    table = np.asarray(gm.pairwise(gm.kl, xs, ys))
    close(table, gm.kl(xs[:, None], ys))
    close(jax.jit(lambda: gm.pairwise(gm.kl, xs, ys))(), table)
    scaled = jax.grad(lambda s: gm.pairwise(lambda p, q: s * gm.kl(p, q), xs, ys).sum())
    close(scaled(2.0), table.sum())
    with jax.enable_x64(False):
        narrow = gm.pairwise(gm.kl, wishart(0, 301, 2, np.float32), wishart(1, 407, 2, np.float32))
    assert narrow.dtype == np.float32
    close(narrow, table, 1e-4)


@pytest.mark.parametrize("how", ["tiles", "listed pairs", "under jit"])
@pytest.mark.skipif(not on_cpu(), reason="It counts on a CPU's sizes.")
def test_a_symmetric_metric_is_computed_once_for_each_pair(how, monkeypatch):
    n, counts = 2048, []  # Whole tiles, so that no padding is counted.

    def counted(p, q):
        """A callback under `vmap` sees each tile whole."""
        shape = jax.ShapeDtypeStruct((), p.dtype)
        return jax.pure_callback(gaps, shape, p.mean, q.mean, vmap_method="broadcast_all")

    def gaps(a, b):
        counts.append(a.size)
        return abs(np.asarray(a) - np.asarray(b))[..., 0]

    def on_piece(piece, _):
        (p, q), rows = piece.pools, piece.rows[:, : piece.size]
        return gaps(p.mean[rows[0]], q.mean[rows[2]])

    listed = on_piece if how == "listed pairs" else None
    monkeypatch.setitem(traits._TRAITS, id(counted), traits.Traits(True, on_piece=listed))
    table = partial(gm.pairwise, counted)
    xs = wishart(0, n, 1)
    close((jax.jit(table) if how == "under jit" else table)(xs), abs(xs.mean - xs.mean.T))
    # A tile on the diagonal is computed whole, unless its pairs are listed.
    assert n * (n + 1) / 2 <= sum(counts) <= (n * (n + 1) / 2 if listed else 0.6 * n * n)


def test_a_mirrored_table_and_its_gradient():
    xs = wishart(0, 700, 2)
    for metric in gm.fisher_rao, gm.jeffreys:
        table, full = gm.pairwise(metric, xs), gm.pairwise(metric, xs, xs)
        assert (table == table.T).all()
        close(table, full, 1e-11)
    weights = np.random.default_rng(0).standard_normal((700, 700))

    def weighted(table):
        return jax.value_and_grad(lambda xs: (weights * table(xs)).sum())(xs)

    close(
        weighted(partial(gm.pairwise, gm.jeffreys)),
        weighted(lambda xs: gm.jeffreys(xs[:, None], xs)),
        1e-9,
    )
    a = mixtures(0, 4, 2, 2)
    one_way = gm.pairwise(partial(gm.mixtures.transport, ground=gm.kl), a)
    assert abs(one_way - one_way.T).max() > 0.1


def test_a_memory_mapped_output_with_progress(tmp_path):
    xs, reports = wishart(0, 700, 2), []
    out = np.lib.format.open_memmap(tmp_path / "table.npy", "w+", np.float32, (700, 700))
    assert gm.pairwise(gm.jeffreys, xs, out=out, progress=lambda *done: reports.append(done)) is out
    close(np.load(tmp_path / "table.npy"), gm.pairwise(gm.jeffreys, xs), 1e-7)
    assert len(reports) > 2 * on_cpu()
    assert reports[-1] == (700**2, 700**2)
    with pytest.raises(ValueError, match=r"shape \(700, 3\)"):
        gm.pairwise(gm.kl, xs, xs[:3], out=out)


ON_THREADS = """
import os, sys, jax, numpy as np, jaxgm as gm
from tests.helpers import wishart
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_compilation_cache_dir", os.environ["JAXGM_TEST_CACHE"])
np.save(sys.argv[1], gm.pairwise(gm.fisher_rao, wishart(0, 40, 32), wishart(1, 30, 32)))
"""


def test_large_matrices_on_threads_do_not_deadlock(tmp_path):
    """In a process of its own, which a time limit can end."""
    command = sys.executable, "-c", ON_THREADS, tmp_path / "table.npy"
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    table, (rows, columns) = np.load(tmp_path / "table.npy"), np.indices((40, 30)).reshape(2, -1)
    p, q = wishart(0, 40, 32)[rows], wishart(1, 30, 32)[columns]
    close(table.ravel(), gm.fisher_rao(p, q), 1e-10)
    known = textbook.closed_forms(*map(np.asarray, (p.mean, p.cov, q.mean, q.cov)))
    assert ((known["calvo_oller"] < table.ravel()) & (table.ravel() < known["chord"])).all()


@pytest.mark.skipif(not on_cpu(), reason="It counts on a CPU's sizes.")
def test_workspace_is_bounded():
    n, k = 10_000, 16
    xs = jax.eval_shape(lambda: gm.Gaussian(jnp.zeros((n, k)), jnp.eye(k)))

    def workspace(f):
        return jax.jit(f).lower(xs).compile().memory_analysis().temp_size_in_bytes

    assert workspace(lambda xs: gm.pairwise(gm.fisher_rao, xs)) < 1e8
    # A gradient holds the table's cotangent.
    assert workspace(jax.grad(lambda xs: gm.pairwise(gm.fisher_rao, xs).sum())) < 8 * n * n + 2e8


def test_bad_arguments():
    xs = wishart(0, 3, 2)
    with pytest.raises(ValueError, match="one batch axis"):
        gm.pairwise(gm.kl, xs[0])
    with pytest.raises(TypeError, match="batch of Gaussians"):
        gm.pairwise(gm.kl, xs, xs.cov)
    with pytest.raises(TypeError, match="must be a function"):
        gm.pairwise("kl", xs)
    with pytest.raises(ValueError, match="one number"):
        gm.pairwise(gm.bounds, xs)
