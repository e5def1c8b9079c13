"""Mark work that may run in registers. The choice is made once the target is known."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.extend import core
from jax.interpreters import batching, mlir

from jaxgm._linalg.methods import on_cpu
from . import launch, tables

# The axis of the lanes is known by its length, so there must be more of them than of anything else.
_LEAST_LANES = 256


def _by_xla(*operands: Array, work: core.ClosedJaxpr, lanes: int) -> list[Array]:
    return core.jaxpr_as_fun(work)(*operands)


def _vmapped(operands: Any, axes: Any, **params: Any) -> tuple[list[Array], list[int]]:
    results = jax.vmap(partial(_by_xla, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


def _has_hopper() -> bool:
    """The only kind of card that this has run on."""
    return all(getattr(d, "compute_capability", None) == "9.0" for d in jax.local_devices())


def _for_cuda(context: Any, *operands: Any, work: core.ClosedJaxpr, lanes: int) -> Any:
    """XLA keeps what is exported, which must suit any card, and what is spread over several."""
    module = context.module_context
    alone = getattr(module.axis_context, "num_devices", None) == 1
    fits = alone and not module.lowering_parameters.for_export and tables.can_evaluate(work)
    way = launch.by_mosaic if fits and _has_hopper() else _by_xla
    return mlir.lower_fun(partial(way, work=work, lanes=lanes))(context, *operands)


_marked = core.Primitive("in_registers")
_marked.multiple_results = True
_marked.def_impl(_by_xla)
_marked.def_abstract_eval(lambda *_, work, lanes: work.out_avals)
batching.primitive_batchers[_marked] = _vmapped
mlir.register_lowering(_marked, mlir.lower_fun(_by_xla))
mlir.register_lowering(_marked, _for_cuda, "cuda")


def in_registers[T](compute: Callable[[], T], like: Array, most: int) -> T:
    """compute(), whose results are all on the lanes of `like`. It has no derivative.

    It is left to XLA if `like` is longer than `most`. A reduction over the lanes may see only a
    block of them, so it should steer nothing but the effort that is spent.
    """
    if on_cpu() or len(like) > most or (lanes := like.shape[-1]) < _LEAST_LANES:
        return compute()
    closed, shapes = jax.make_jaxpr(compute, return_shape=True)()
    # What `compute` closes over becomes operands, except for small constants, which can be folded.
    used = closed.consts
    places = [i for i, x in enumerate(used) if isinstance(x, jax.core.Tracer) or lanes in x.shape]

    def opened(*operands: Array) -> list[Array]:
        given = dict(zip(places, operands, strict=True))
        return jax.core.eval_jaxpr(closed.jaxpr, [given.get(i, x) for i, x in enumerate(used)])

    operands = [lax.stop_gradient(used[i]) for i in places]
    results = _marked.bind(*operands, work=jax.make_jaxpr(opened)(*operands), lanes=lanes)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
