"""Work for every core. XLA keeps a loop of small kernels on one."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import jax

from jaxgm._linalg.methods import on_cpu
from .sizes import THREADED_BLAS, worker_count

# The settings of JAX that a `with` block changes in its own thread alone.
_SCOPED: list[Any] = [
    *(jax.enable_x64, jax.default_device, jax.default_matmul_precision, jax.debug_nans),
    *(jax.debug_infs, jax.numpy_dtype_promotion, jax.numpy_rank_promotion, jax.check_tracer_leaks),
    *(jax.transfer_guard_host_to_device, jax.transfer_guard_device_to_host, jax.log_compiles),
]


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, __name__)


def _in_this_scope(function: Callable[..., Any]) -> Callable[..., Any]:
    """A scoped setting holds only in the thread that made it, so it is carried over."""
    settings = [(setting, setting.value) for setting in _SCOPED]

    def scoped(*args: Any) -> Any:
        with ExitStack() as stack:
            for setting, value in settings:
                if setting.value != value:
                    stack.enter_context(setting(value))
            return jax.block_until_ready(function(*args))

    return scoped


def on_devices(function: Callable[[int], Any], devices: dict[int, Any], at_once: bool) -> list[Any]:
    """function(i) with devices[i] as the default device, if that is not None."""

    def placed(i: int) -> Any:
        with nullcontext() if devices[i] is None else jax.default_device(devices[i]):
            return function(i)

    if len(devices) == 1 or not at_once:
        return list(map(placed, devices))
    with ThreadPoolExecutor(len(devices)) as pool:
        return list(pool.map(_in_this_scope(placed), devices))


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  It loads the BLAS that JAX calls.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last to leave restores what the first one found."""
    with _blas_lock:
        _blas_limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


@contextmanager
def on_cores(entries: int, parts: int, *, slow: bool) -> Iterator[Callable[..., Iterator[Any]]]:
    """The `map` for work on matrices with so many `entries`: `in_order`, unless it is brief.

    For large ones OpenBLAS would start threads of its own, which fight ours for the cores.
    """
    with one_blas_thread() if parts > 1 and entries >= THREADED_BLAS**2 else nullcontext():
        yield in_order if parts > 1 or slow else map


def in_order(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, with a thread for each core. Only a few results wait to be taken.

    The caller only waits, so it answers Ctrl-C even while a worker compiles.
    """
    workers = worker_count()
    # A worker that waited for others could leave none free.
    if not on_cpu() or threading.current_thread().name.startswith(__name__):
        yield from map(function, items)
        return
    compute = _in_this_scope(function)
    waiting: deque[Future] = deque()
    try:
        for item in items:
            waiting.append(_pool(workers).submit(compute, item))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except Exception:  # Ctrl-C does not wait for the work in hand.
        wait([future for future in waiting if not future.cancel()])
        raise
    finally:
        for future in waiting:
            future.cancel()
