"""From a formula for one pair of Gaussians to a public function."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, cast

import jax

from jaxgm._runtime import host
from jaxgm._runtime.batching import batched, batched_scalar, in_one_pass, itemwise
from jaxgm._runtime.chunks import Kernel
from jaxgm._runtime.compiling import Bound
from jaxgm._runtime.pieces import Piece
from jaxgm._types import DIAGONAL, Gaussian, alike, are_diagonal, check
from jaxgm._types.batch import Batch
from .diagonal import Way, also_diagonal, as_written, summed, with_full_factors
from .supports import ON_ONE_SUPPORT, Rule, may_be_singular
from .traits import traits_of


def unbatched(function: Any) -> Kernel:
    """The formula of a decorated function, for use inside another."""
    return function.kernel


def formula[F: Kernel](
    shortcut: Kernel | None = None,
    *,
    scalar: bool = True,
    diagonal: Way = with_full_factors,
    singular: Rule = ON_ONE_SUPPORT,
) -> Callable[[F], F]:
    """Check the arguments of the decorated function, and batch and compile it.

    Its body gets each Gaussian or Tangent on lanes: `p.mean` is [k, lanes] and `p.chol` is
    [k, k, lanes]. A `bool` argument is static.

    Args:
        shortcut: takes the same arguments, and gives the value sooner, or else NaN.
        scalar: whether the result is one number.
        diagonal: how it takes diagonal Gaussians.
        singular: how a distance takes those that may be singular. Other functions refuse them.
    """

    def decorate(body: F) -> F:
        signature = inspect.signature(body)
        hints = {name: x.annotation for name, x in signature.parameters.items()}
        kinds = {name: kind for name, kind in hints.items() if kind is not bool}
        kernel = also_diagonal(diagonal)(body)
        of_singular = singular if [*kinds.values()] == [Gaussian, Gaussian] else None

        def kernels(diagonals: bool, **flags: bool) -> list[Kernel]:
            """The shortcut first, if there is one."""
            flags = dict.fromkeys(hints.keys() - kinds, False) | flags
            return [Bound(f, **flags) for f in (not diagonals and shortcut, kernel) if f]

        @cache
        def over_batches(diagonals: bool, **flags: bool) -> Kernel:
            ranks = tuple(DIAGONAL if diagonals else x._unchecked(1, 2) for x in kinds.values())
            *quick, sure = kernels(diagonals, **flags)
            if not scalar:
                return batched(sure, ranks)
            elementwise = diagonals and diagonal in (summed, as_written)
            return batched_scalar(sure, ranks, *quick, elementwise=elementwise)

        @host.direct(*hints.keys() - kinds)
        @wraps(body)
        def function(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            values = check.matched([*kinds.values()], **{name: given.pop(name) for name in kinds})
            if of_singular and may_be_singular(*values):
                return of_singular(function, *values, **given)
            values = alike(*values)
            return over_batches(are_diagonal(*values), **given)(*values)

        def on_piece(piece: Piece, _: int, **flags: bool) -> Any:
            return piece.in_turn(*map(in_one_pass, kernels(are_diagonal(*piece.pools), **flags)))

        function.kernel, function.on_piece = kernel, on_piece  # The second is for `declare`.
        return cast(F, function)

    return decorate


def _by_name(function: Kernel, names: tuple[str, ...], *values: Any) -> Any:
    return function(**dict(zip(names, values, strict=True)))


def each_item[F: Kernel](*static: str) -> Callable[[F], F]:
    """`jax.jit`, for a function of batches of Gaussians or mixtures that treats each item alone.

    The host runs it in pieces, unless it is given other arrays too.
    """

    def decorate(function: F) -> F:
        signature, whole = inspect.signature(function), jax.jit(function, static_argnames=static)

        @host.direct(*static)
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            options = {name: given.pop(name) for name in static if name in given}
            hinted = ((x, signature.parameters[name].annotation) for name, x in given.items())
            if not all(isinstance(x, Batch) and isinstance(x, hint) for x, hint in hinted):
                return whole(*args, **kwargs)  # It raises for a wrong type.
            check.broadcast_batches(**{name: x.batch_shape for name, x in given.items()})
            items = check.in_one_dtype(tuple(given.values()))
            positional = Bound(_by_name, Bound(function, **options), tuple(given))
            safe = all(traits_of(x).declared for x in options.values() if callable(x))
            return itemwise(positional, tuple(x._ranks for x in items), threads=safe)(*items)

        return cast(F, call)

    return decorate
