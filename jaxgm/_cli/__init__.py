"""The `jaxgm` command."""

import argparse
import contextlib
import os
import platform
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

from jaxgm import __version__
from . import compare, fit, study
from .common import add_argument, printable, say_remarks
from .io.errors import InputError

_INTERRUPTED = 130
_COMMANDS = {
    compare.distance: compare.of_distance,
    compare.nearest: compare.of_nearest,
    fit.fit: fit.of_fit,
    study.study: study.of_study,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxgm", description="Distances between Gaussians.")
    parser.add_argument("--version", action="version", version=f"jaxgm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for run, add_arguments in _COMMANDS.items():
        command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        add_arguments(partial(add_argument, command))
    return parser


def _show_warning(usual: Callable[..., None], message: Warning | str, *details: Any) -> None:
    """JAX warns of a damaged entry in its cache and keeps it, but writes a missing one again."""
    pattern = r"Error \w+ persistent compilation cache entry for '([\w.<>-]+)'"
    if not (found := re.match(pattern, str(message))):
        return usual(message, *details)
    with contextlib.suppress(OSError):
        for entry in Path(jax.config.jax_compilation_cache_dir).glob(f"{found[1]}-*-cache"):
            entry.unlink()


def _keep_compiled_code() -> None:
    warnings.filterwarnings("always", "Error .* persistent compilation cache")
    warnings.showwarning = partial(_show_warning, warnings.showwarning)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Code for one processor can crash on another that shares the home folder.
        folder = user_cache_path("jaxgm") / platform.node()
        with contextlib.suppress(OSError):  # The command works without a cache.
            folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # On each use of the cache, XLA 0.9 reports its own tuning flags as missing processor features.
    jax.config.update("jax_logging_level", "CRITICAL")


def run(argv: Sequence[str] | None = None) -> int:
    """Run the command in float64, and return its exit status."""
    args = _parser().parse_args(argv, argparse.Namespace(remarks=[]))
    jax.config.update("jax_enable_x64", True)
    try:
        args.run(args)
        sys.stdout.flush()
        say_remarks(args)
    except InputError as error:
        print(f"jaxgm: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:  # Every named file has its own message, so this is the output's.
        # Python would flush the output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # As under `| head`.
            return 141
        print(f"jaxgm: {error.filename or 'standard output'}: {error.strerror}", file=sys.stderr)
        return 1
    return 0


def main() -> int:
    """`run`, as a process of its own."""
    _keep_compiled_code()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if (status := run()) == _INTERRUPTED:
        os._exit(status)  # Python would wait for the work that the threads have in hand.
    return status
