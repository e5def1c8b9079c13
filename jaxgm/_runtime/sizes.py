"""How much work is done at once. A CPU's sizes suit its caches; an accelerator's bound memory."""

import os

from jaxgm._linalg.methods import SOLVER_IN_REGISTERS, UNROLLED, on_cpu

CHUNKS_PER_TILE = 128  # Enough for a tile's slow pairs to fill a chunk of their own.
THREADED_BLAS = 32  # From this order, OpenBLAS starts threads of its own.
_MAX_TILE_ENTRIES = 2**24  # In one operand, if it is gathered for each pair.
_CHUNK_ENTRIES = 2**22  # In an accelerator's largest operand.
_HOST_ENTRIES = 2**23  # Past this, the way to the host and back costs an accelerator too much.
_LARGE = 64  # Past this order, one matrix is work enough for a chunk.
_WIDE = 72  # A loop over single numbers wants 64 lanes, but rows of 64 evict each other from cache.


def floor_power_of_two(n: int) -> int:
    return 1 << max(1, n).bit_length() - 1


def ceiling_power(base: int, n: int) -> int:
    """The least power of `base` that is at least `n`."""
    power = 1
    while power < n:
        power *= base
    return power


def even_split(total: int, most: int) -> tuple[int, int]:
    """The size and number of the fewest equal parts, of at most `most`, that cover `total`."""
    parts = max(1, -(-total // most))
    return -(-total // parts), parts


def worker_count() -> int:
    """The cores that this process may use, or 1 where an accelerator does the work."""
    if not on_cpu():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lane_count(entries: int) -> int:
    """The items in a chunk, whose largest operand has `entries` numbers an item."""
    if not on_cpu():
        return floor_power_of_two(_CHUNK_ENTRIES // entries)
    if entries > UNROLLED**2:  # The time goes to LAPACK, so lanes only wait for each other.
        return 4 if entries <= _LARGE**2 else 1
    if entries == UNROLLED**2:  # With 32, the rows would be 4 KiB apart, and evict each other.
        return 40
    # The working set stays in the L2 cache, but fewer than 32 would not fill the vector loops.
    return min(512, max(32, floor_power_of_two(2**11 // entries)))


def light_lanes(entries: int) -> int:
    """For a few passes over each number. XLA shares a loop among the cores only if it is long."""
    return max(lane_count(entries), 2**16 // entries)


def wide_lanes(k: int) -> int:
    """For a kernel on k x k matrices with much work on single numbers, as the QR method has."""
    return max(lane_count(k * k), _WIDE if k <= _LARGE else 1)


def leftover_lanes(entries: int) -> int:
    """For slow items that are usually few, and would not fill a chunk."""
    return (8 if entries <= UNROLLED**2 else 1) if on_cpu() else later_lanes(entries)


def later_lanes(entries: int) -> int:
    """For the items that a first kernel leaves. An accelerator's chunk would be mostly empty."""
    return lane_count(entries) if on_cpu() else min(2**13, lane_count(16 * entries))


def first_lanes(entries: int) -> int:
    """For a light kernel. In registers it keeps little in memory, and is over in a moment."""
    return lane_count(entries) * (1 if on_cpu() or entries > SOLVER_IN_REGISTERS**2 else 4)


def tries_light_first(entries: int, items: int) -> bool:
    """Whether traced code repays compiling a light kernel too, which runs in a GPU's registers."""
    return not on_cpu() and entries <= SOLVER_IN_REGISTERS**2 and items > 2**16


def host_takes(entries: int) -> bool:
    """Whether an accelerator's job with so many numbers in all is run from the host."""
    return entries <= _HOST_ENTRIES


def tile_pairs(k: int) -> int:
    """The pairs of Gaussians in a tile of a table."""
    return min(CHUNKS_PER_TILE * lane_count(k * k), _MAX_TILE_ENTRIES // (k * k))


def for_a_job(most: int, items: int) -> int:
    """The rows to compile for. A CPU's time follows the items in them, so one size serves all.

    An accelerator works on every row. It gets the least power of 16 that holds the job.
    """
    return most if on_cpu() else min(most, max(256, ceiling_power(16, items)))


def pool_rows(entries: int) -> int:
    """The items of each operand in a piece: 1 MB, or up to 8 MB to have 256. A power of two."""
    if not on_cpu():
        return max(2, lane_count(entries))
    rows = min(max(2**17 // entries, 256), 2**20 // entries)
    return floor_power_of_two(min(max(rows, 2), 2**15))


def piece_rows(entries: int) -> int:
    """The pairs in a piece of a table. Large ones are solved as small ones, in chunks of those."""
    pool, chunk = pool_rows(entries), lane_count(min(entries, UNROLLED**2))
    pairs = CHUNKS_PER_TILE * chunk if on_cpu() else min(2**20, 2**30 // entries)
    return max(pool, min(pool**2, floor_power_of_two(pairs)))


def result_rows(entries: int) -> int:
    """The matrices that one call gives. XLA clears them all first, however few are wanted."""
    lanes = lane_count(entries)
    most = max(3 * 2**13 // entries // lanes * lanes, lanes, 2)
    return min(pool_rows(entries), most) if on_cpu() else pool_rows(entries)


def least_share(entries: int, *, slow: bool) -> int:
    """The items that repay a thread. A `slow` kernel is one that iterates."""
    return lane_count(entries) if slow or entries > UNROLLED**2 else 32 * lane_count(entries)


def group_rows(number: int, k: int) -> int:
    """What the host pads a number of centres to, so that few are compiled for: 1, 16, 64, 256..."""
    return number if number == 1 or k > _LARGE else max(16, ceiling_power(4, number))


def block_rows(dim: int, points: int) -> int:
    """The points in a block of a fit."""
    most = min(2**13, max(256, 2**19 // dim)) if on_cpu() else max(1, 2**24 // dim)
    return for_a_job(most, points)


def table_entries(job: str) -> int:
    """The numbers that are held at once, in a table of points against Gaussians."""
    cpu, accelerator = {"density": (15, 24), "E step": (14, 26), "search": (21, 27)}[job]
    return 2 ** (cpu if on_cpu() else accelerator)
