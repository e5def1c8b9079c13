"""Concrete batches, which the host runs in pieces."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jaxgm as gm
from experiments import families
from jaxgm._runtime import sizes, threads
from jaxgm._runtime.batching import batched, batched_in_passes, batched_scalar
from jaxgm._runtime.chunks import run_where
from jaxgm._runtime.pieces import Job
from tests import textbook
from tests.helpers import close, compilations, mixtures, wishart


def everything(n):
    """Work on n items that no other size may compile again, checked as it goes."""
    rng = np.random.default_rng(n)
    (mean, cov), lengths = families.wishart(rng, n, 2), rng.uniform(1, 2, n)
    velocity = textbook.random_velocity(rng, cov, lengths)
    p, q = gm.Gaussian(mean, cov), gm.Gaussian(*textbook.exp(mean, cov, *velocity))
    close(p.cov, cov, 1e-12, 1e-15)
    close(gm.fisher_rao(p, q), lengths, 1e-10)
    close(gm.fisher_rao(p[:, None], q[:3]), gm.pairwise(gm.fisher_rao, p, q[:3]), 0)
    v = gm.log(p, q)
    close(v, gm.Tangent(*velocity), 0, 1e-9)
    close(gm.exp(p, (v + v) / 2), q, 0, 1e-8)
    close(gm.kl(p[::-1], q[::-1]), np.asarray(gm.kl(p, q))[::-1], 0)
    pull = jax.tree.map(lambda x: np.mean(np.asarray(x), 0), gm.log(gm.barycenter(p), p))
    assert abs(pull.mean).max() + abs(pull.cov).max() < 1e-9
    x = rng.standard_normal((n + 2, 2))
    close(gm.Gaussian.from_samples(x).cov, np.cov(x.T, bias=True), 1e-9)
    a = mixtures(0, n, 2, 2)
    assert (np.asarray(gm.mixtures.transport(a, a)) == 0).all()


def test_other_sizes_compile_nothing():
    """An accelerator has a few classes of size."""
    everything(133)
    with compilations() as seen:
        for n in 134, 1, 2, 17, *((512, 513, 3000) if sizes.on_cpu() else (200,)):
            everything(n)
    assert seen == []
    with compilations() as seen:
        jax.jit(lambda x: x + 1)(0)
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((70_001,), ()),
        ((70_001,), (70_001,)),
        ((701, 1), (303,)),
        ((5, 1, 9001), (3, 1)),
        ((2, 40_000, 1), (2, 1, 3)),
    ],
)
def test_pieces_cover_a_broadcast_batch(left, right):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((*left, 2, 2)), rng.standard_normal((*right, 2))
    close(_as_matrices(x, y), x - y[..., None], 0)
    close(_as_numbers(x, y), x[..., 1, 0] - y[..., 1], 0)


_as_matrices = batched(lambda x, y: x - y[:, None], (2, 1))
_as_numbers = batched_scalar(lambda x, y: x[1, 0] - y[1], (2, 1))


def test_a_batch_past_the_limit_is_refused():
    p = wishart(0, 2**15 + 1, 2)
    with pytest.raises(ValueError, match="past the limit"):
        gm.kl(p[:, None], p)


def test_the_kernel_for_rare_items_is_compiled_only_when_one_comes():
    traced = []

    def light(_, x):
        return (jnp.where(x > 0, x, jnp.nan), x[None] * 2), None

    def full(_, x):
        traced.append(True)
        return (-x, x[None] * 3), None

    run, x = batched_in_passes(full, (0,), light), np.arange(1.0, 50_000)
    close(run(x), (x, 2 * x[:, None]), 0)
    assert not traced
    x[::7] *= -1
    with jax.debug_nans(True):
        close(run(x), (abs(x), np.where(x > 0, 2 * x, 3 * x)[:, None]), 0)


def test_results_do_not_change_with_the_arrays_that_they_came_from():
    leaves = jax.tree.map(np.array, wishart(0, 2**15, 2))
    part, before = leaves[:], leaves.mean.copy()
    leaves.mean[:] = 0
    close(part.mean, before, 0)


def test_overlapping_jobs_leave_blas_as_they_found_it():
    def limits():
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    first, second = (threads.on_cores(32 * 32, 2, slow=True) for _ in range(2))
    threads._blas()
    with threadpool_limits(2, "blas"):
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        during = limits()
        second.__exit__(None, None, None)
        assert (1 in during, limits()) == (True, {2})


def test_an_interrupt_does_not_wait_for_the_work_in_hand(monkeypatch):
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    begun, released, ended = threading.Event(), threading.Event(), []

    def work(_):
        begun.set()
        ended.append(released.wait(60))

    def items():
        yield 0
        begun.wait(60)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(threads.in_order(work, items()))
    assert not ended
    released.set()


def test_an_accelerator_gets_sizes_in_proportion_to_the_job(monkeypatch):
    monkeypatch.setattr(sizes, "on_cpu", lambda: False)
    for n in 3, 100, 1000:
        job = Job((2, 2), (np.zeros((n, 1, 2, 2)), np.zeros((n, 2, 2))), scalar=True)
        assert min(n * n, 2**20) <= job.capacity <= max(256, 16 * n * n)
        assert n <= sizes.block_rows(2, n) <= max(256, 16 * n)


def test_chosen_items_run_in_the_order_of_their_cost_and_come_back_in_their_own():
    x = np.random.default_rng(0).permutation(12.0 + np.arange(12))
    wanted, cost = x != 14, np.select([x == 12, x == 23], [np.nan, np.inf], x)

    def with_its_chunks_least(_, lanes):
        return (lanes, 0 * lanes + lanes.min()), None

    same, least = run_where(with_its_chunks_least, 4, jnp.array(wanted), jnp.array(x), cost=cost)
    close(same[wanted], x[wanted])
    close(least[wanted], np.select([x < 17, x < 21], [12, 17], 21)[wanted])
