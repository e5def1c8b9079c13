"""How many axes each stage gets. The counts are for ten digits, and scale with those asked for."""

import math
from typing import Any, NamedTuple

import numpy as np

# For the small pairs. Nine axes serve most near pairs, and sixteen most far ones.
_SIZES, _WITH_THE_SHORTCUT = (9, 16, 32, 64), (16, 24, 32, 64)
_WORTHWHILE = 0.65  # As a share of k.
# For `shortcuts`, from each k. They serve most pairs of real sets.
_SHORTCUT = {6: 4, 11: 6, 33: 8}
_SHORTCUT_RTOL = 1e-12  # The least that its squared matrices allow.
# Under `jit`, every stage compiles a solver. A small pair repays that past this k, or for this many
# pairs. The shortcut repays it within ten calls if the batch has this many entries.
_LARGE, MANY, _MANY_ENTRIES = 32, 256, 2**20
_HOST_ENTRIES = 2**17  # A job with fewer is too brief to repay compiling them.
# The velocities of most real pairs come from eleven axes, and those of near ones from eight.
_FIRST, _FEWEST = 11, 8
_LEAST_K, _MUCH_WORK = 14, 2**20  # From this k, so many pairs times k³ repay one more solver.
TRIED_TWICE = 64  # Past this k, the frame is most of the time, and is not worth taking twice.


class Plan(NamedTuple):
    """The sizes of small pair to try before the whole one, and the shortcut's axes, or 0."""

    sizes: tuple[int, ...] = ()
    shortcut: int = 0


def _scaled(axes: int, rtol: float) -> int:
    return round(axes * math.log10(rtol) / -10)


def _sizes(k: int, rtol: float, listed: tuple[int, ...]) -> tuple[int, ...]:
    scaled = {max(3, _scaled(axes, rtol)) for axes in listed}
    return tuple(sorted(axes for axes in scaled if axes < _WORTHWHILE * k))


def _in_full(k: int, rtol: float, dtype: Any) -> Plan:
    reached = [max(2, _scaled(axes, rtol)) for least, axes in _SHORTCUT.items() if k >= least]
    sizes = _sizes(k, rtol, _WITH_THE_SHORTCUT)
    if reached and dtype == np.float64 and rtol >= _SHORTCUT_RTOL and reached[-1] < (*sizes, k)[0]:
        return Plan(sizes, reached[-1])
    return Plan(_sizes(k, rtol, _SIZES))


def on_the_host(k: int, rtol: float, dtype: Any, pairs: int) -> Plan:
    """Where a stage is compiled only if some pair needs it. A small job gets few stages."""
    if pairs >= MANY and pairs * k * k >= _HOST_ENTRIES:
        return _in_full(k, rtol, dtype)
    return Plan(_sizes(k, rtol, _WITH_THE_SHORTCUT)) if k > _LARGE else Plan()


def _is_much_work(k: int, pairs: int) -> bool:
    return k >= _LEAST_K and pairs * k**3 >= _MUCH_WORK


def compiled_whole(k: int, rtol: float, dtype: Any, pairs: int = 1) -> Plan:
    """One size at most: 16, or 32 where that costs little beside the frame."""
    if k <= _LARGE and pairs < MANY:
        return Plan()
    sizes = _sizes(k, rtol, (32 if 4 * _scaled(32, rtol) <= k else 16,))
    repaid = pairs >= MANY and (pairs * k * k >= _MANY_ENTRIES or _is_much_work(k, pairs))
    return Plan(sizes, _in_full(k, rtol, dtype).shortcut if repaid else 0)


def for_velocities(k: int, rtol: float, dtype: Any, pairs: int) -> tuple[int, int]:
    """The axes of a first small pair, and of one for the pairs that it leaves. Either may be 0."""
    first = min(max(3, _scaled(_FIRST, rtol)), int(_WORTHWHILE * k) - 1)
    suits = k <= TRIED_TWICE and first >= _scaled(_FEWEST, rtol)
    repaid = suits and (k > _LARGE or _is_much_work(k, pairs))
    (second,) = compiled_whole(k, rtol, dtype, MANY if repaid else pairs).sizes or (0,)
    return first if repaid and first != second else 0, second
