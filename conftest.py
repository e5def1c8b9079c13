"""Settings shared by the tests and the doctests."""

import gc
from pathlib import Path

import jax
import pytest

import jaxgm

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

# Linux gives a process 65,530 memory maps, and XLA crashes when it cannot have another. Each
# compiled kernel takes three, and JAX keeps them all.
MAPS, FREED_PAST, MOST_MAPS = Path("/proc/self/maps"), 22_000, 65_530 // 2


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
