"""Write docs/reference.md from the docstrings: `make reference`."""

import ast
import inspect
import textwrap
from pathlib import Path

import jaxgm as gm


def signature(function):
    """From the source, without the annotations, so that it reads the same on every Python."""
    arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    arguments.args = [a for a in arguments.args if a.arg not in ("self", "cls")]
    for argument in arguments.args + arguments.kwonlyargs:
        argument.annotation = None
    return f"({ast.unparse(arguments)})"


def prose(value):
    """Lists of arguments and examples keep their layout."""
    paragraphs = inspect.getdoc(value).split("\n\n")
    laid_out = "Args:", "Attributes:", ">>>"
    return [f"```text\n{p}\n```" if p.startswith(laid_out) else p for p in paragraphs]


def members(cls):
    owners = [c for c in reversed(cls.__mro__) if c.__module__.startswith("jaxgm")]
    found = {name: x for c in owners for name, x in vars(c).items() if not name.startswith("_")}
    for name, member in found.items():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if inspect.isfunction(function) and function.__doc__:
            yield f"**`.{name}{'' if isinstance(member, property) else signature(function)}`**"
            yield from prose(function)


def entries(module, prefix):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value):
            own = vars(value).get("__init__")
            written = own is not None and own.__code__.co_filename.endswith(".py")
            yield f"### `{prefix}{name}{signature(own) if written else ''}`"
            yield from (*prose(value), *members(value))
        elif not inspect.ismodule(value):
            yield f"### `{prefix}{name}{signature(inspect.unwrap(value))}`"
            yield from prose(value)


def page():
    parts = [
        "# Reference",
        "Built from the docstrings by `make reference`. [API](api.md) is the overview.",
    ]
    for module in gm, *(x for x in map(vars(gm).get, gm.__all__) if inspect.ismodule(x)):
        parts += [f"## {module.__name__}", *entries(module, f"gm{module.__name__[5:]}.")]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), encoding="utf-8")
