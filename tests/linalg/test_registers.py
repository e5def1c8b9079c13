"""The solver gives the same when it is rewritten entry by entry, as it is for a GPU's registers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jaxgm as gm
from jaxgm._geometry.fisher_rao import multistart, values
from jaxgm._linalg import decompose
from jaxgm._linalg.registers import entries, launch, marking, tables
from tests.helpers import close, wishart

LANES = 300


@pytest.fixture(autouse=True)
def _marking(monkeypatch):
    monkeypatch.setattr(marking, "on_cpu", lambda: False)


def marked(f, *args):
    """The operands and the parameters of the one piece of work that `f` marks."""
    closed = jax.make_jaxpr(f)(*args)
    [eqn] = (eqn for eqn in closed.eqns if eqn.primitive.name == "in_registers")
    known = closed.jaxpr.replace(eqns=closed.eqns[: closed.eqns.index(eqn)], outvars=eqn.invars)
    return jax.core.eval_jaxpr(known, closed.consts, *jax.tree.leaves(args)), eqn.params


@pytest.fixture
def solver(monkeypatch):
    """Its distances, and its work. The devices that steer a CPU's compiler are left out."""
    for module in "fusion", "scalars":
        monkeypatch.setattr(f"jaxgm._linalg.{module}.on_cpu", lambda: False)
    pair = wishart(0, LANES, 2), wishart(1, LANES, 2)
    on_lanes = jax.tree.map(lambda a: np.moveaxis(a, 0, -1), pair)
    operands, params = marked(partial(values._whole, multistart.single, 1e-10, 1), *on_lanes)
    monkeypatch.undo()
    return gm.fisher_rao(*pair, squared=True), operands, params


def test_entry_by_entry_the_distance_is_the_same(solver):
    expected, operands, params = solver
    work, scope = params["work"], entries.Scope(LANES, partial(jnp.full, LANES))

    def table(a):
        return tables.table_of(a.reshape(-1, LANES) if a.ndim else [a], scope.shape(a.shape))

    assert tables.can_evaluate(work)
    found, _ = jax.jit(
        lambda *xs: [t.item() for t in tables.evaluate(scope, work, *map(table, xs))]
    )(*operands)
    close(found, expected, 1e-11)


def test_it_lowers_to_one_launch_and_no_loop(solver):
    _, operands, params = solver
    launched = jax.jit(partial(launch.by_mosaic, **params))
    text = export.export(launched, platforms=["cuda"])(*operands).mlir_module()
    assert text.count("custom_call @mosaic_gpu") == 1
    assert "stablehlo.while" not in text


def test_marked_work_goes_through_vmap():
    a = np.random.default_rng(0).standard_normal((2, LANES, 3, 3))
    found = jax.jit(jax.vmap(decompose.singular_values))(np.moveaxis(a, 1, -1))
    close(np.sort(found.mT), np.sort(np.linalg.svdvals(a)), 1e-11)
