"""Settings shared by the tests and the doctests."""

import jax
import pytest

import jaxgm

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace["gm"] = jaxgm
