"""The progress of long work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 3  # Shorter work shows no bar.


def terminal_bar(shown: bool, unit: str, total: int | None = None) -> Any:
    from tqdm import tqdm

    disable = None if shown else True  # None: only on a terminal.
    options = {"delay": _QUIET_SECONDS, "leave": False, "unit_scale": total is not None}
    return tqdm(total=total, unit=f" {unit}", disable=disable, **options)


@contextmanager
def progress_bar(
    progress: bool | Callable[[int, int], None], total: int, unit: str
) -> Iterator[Callable[[int], None]]:
    """A function to call with each amount done. It tells the user's function, or a bar."""
    if not progress:
        yield lambda _: None
        return
    done = 0
    with terminal_bar(progress is True, unit, total) as bar:

        def count(amount: int) -> None:
            nonlocal done
            done += amount
            bar.update(amount)
            if callable(progress):
                progress(done, total)

        yield count
