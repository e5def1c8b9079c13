"""The loop around a fit's steps, with its progress bar and its checkpoint."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxgm._runtime.devices import to_host
from jaxgm._runtime.progress import terminal_bar
from . import _storage
from ._points import Points
from ._result import Fit

Progress = bool | Callable[[Fit], None]

# Steps take at least this many times as long as the checkpoints between them.
_WORK_PER_SAVE = 20


class Run(NamedTuple):
    """All that the next step depends on. `memory` is the method's own."""

    fit: Fit
    memory: dict[str, Any]
    done: bool = False


def digest(tree: Any) -> str:
    return hashlib.sha256(b"".join(x.tobytes() for x in jax.tree.leaves(to_host(tree)))).hexdigest()


class _Checkpoint:
    def __init__(self, path: Path, task: dict[str, Any]) -> None:
        self.path, self.task, self.due = path, task, 0.0

    def resume(self) -> Run | None:
        if not self.path.exists():
            return None
        arrays = _storage.read(self.path)
        saved = json.loads(str(arrays.get("task", "{}")))
        if differing := [name for name, value in self.task.items() if saved.get(name) != value]:
            what = f"a different `{differing[0]}`" if saved else "no state to resume from"
            raise ValueError(f"{self.path}: this fit has {what}. Choose another `checkpoint`.")
        memory = {name[7:]: x[()] for name, x in arrays.items() if name.startswith("memory_")}
        return Run(Fit._from_arrays(arrays), memory, bool(arrays["done"]))

    def save(self, run: Run) -> None:
        begin = time.monotonic()
        memory = {f"memory_{name}": x for name, x in run.memory.items()}
        extra = {"task": json.dumps(self.task), "done": run.done}
        _storage.write(self.path, run.fit._arrays() | memory | extra)
        self.due = begin + (1 + _WORK_PER_SAVE) * (time.monotonic() - begin)


def drive(
    start: Callable[[], Run],
    advance: Callable[[Run], Run],
    points: Points,
    task: dict[str, Any],
    progress: Progress,
    checkpoint: str | os.PathLike | None,
) -> Fit:
    """Advance a run until it is done. A checkpoint resumes only the same `task` and points."""
    keeper = None
    if checkpoint is not None:
        given = {"points": points.digest(), "resolution": points.resolution}
        keeper = _Checkpoint(Path(checkpoint), task | given)
    with terminal_bar(progress is True, "steps") as bar:
        run = (keeper and keeper.resume()) or start()
        run = run._replace(fit=replace(run.fit, n_points=points.counted))
        points.adopt(run.fit.state)
        try:
            while not run.done:
                if keeper and time.monotonic() >= keeper.due:
                    keeper.save(run)
                if callable(progress):
                    progress(run.fit)
                run = advance(run)
                bar.set_postfix_str(f"{run.fit.n_components:,} components", refresh=False)
                bar.update(run.fit.steps - bar.n)
        finally:
            if keeper:
                keeper.save(run)
    return run.fit
