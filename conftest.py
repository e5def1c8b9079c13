"""Settings shared by the tests and the doctests."""

import gc
import os
import re
import tempfile
from pathlib import Path

import jax
import pytest

import jaxgm

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # So that workers can share a GPU.

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

gc.set_threshold(100_000)  # Tracing makes many objects, and collecting took a fifth of its time.

# Compiling is most of the time, so the workers share what they compile, for this run only.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _shared = tempfile.TemporaryDirectory()
    os.environ["JAXGM_TEST_CACHE"] = _shared.name
jax.config.update("jax_compilation_cache_dir", os.environ["JAXGM_TEST_CACHE"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)

# Linux gives a process 65,530 memory maps, and XLA crashes when it cannot have another. Each
# compiled kernel takes three, and JAX keeps them all.
MAPS, FREED_PAST, MOST_MAPS = Path("/proc/self/maps"), 40_000, 55_000


THOROUGH = Path(__file__).parent / "tests/thorough.txt"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    patterns = [x for x in THOROUGH.read_text().splitlines() if x and not x.startswith("#")]
    for item in items:
        if any(re.match(pattern, item.name) for pattern in patterns):
            item.add_marker("thorough")


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        _shared.cleanup()


@pytest.fixture(autouse=True)
def _bounded_compiled_code():
    yield
    maps = MAPS.read_bytes().count(b"\n") if MAPS.exists() else 0
    if maps > FREED_PAST:
        jax.clear_caches()
        gc.collect()
    assert maps < MOST_MAPS


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace["gm"] = jaxgm
