"""Writes a page for each Python module, with its docstrings as Markdown."""

import importlib
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from .python_names import MODULES, Name, public_names

INTRODUCTION = """\
# Python reference

Every op takes `stream=`, a stream or a device, and returns a lazy array. In a signature, an
`Operand` is an array, a Python scalar or a NumPy array, and `Nested` may also be nested lists of
those. These names are in `mlx_like.typing`.

| module | contents |
| --- | --- |
"""
SECTIONS = {"class": "Classes", "exception": "Exceptions", "function": "Functions"}


def _markdown(docstring: str) -> str:
    """Outside code, a docstring's stars and brackets are arithmetic."""
    parts = re.split(r"(`[^`]*`|^    .*$)", docstring, flags=re.MULTILINE)
    parts[::2] = [re.sub(r"([*<\[\\]|(?<!\w)_)", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def _directive(name: Name, fence: str = "````") -> str:
    lines = [f"{fence}{{py:{name.kind}}} {name.name}{name.signature}"]
    if name.name == "__call__":
        lines.append(":no-contents-entry:")
    lines += ["", _markdown(name.description)]
    lines += [_directive(member, fence[1:]) for member in name.members]
    return "\n".join([*lines, fence])


def _section_of(module: str, name: Name) -> str:
    if module == "mlx_like.nn":
        return name.origin.rpartition(".")[2].replace("_", " ").capitalize()
    return SECTIONS[name.kind]


def _page(module: str) -> Iterator[str]:
    yield f"# {module}\n\n```{{py:module}} {module}\n```"
    yield _markdown(inspect.getdoc(importlib.import_module(module)) or "")
    names = list(public_names(module))
    if constants := [f"`{name.name}`" for name in names if name.kind == "data"]:
        yield f"## Constants\n\n{', '.join(constants)}"
    others = [(_section_of(module, name), name) for name in names if name.kind != "data"]
    others.sort(key=lambda pair: pair[0])
    for section, pairs in itertools.groupby(others, key=lambda pair: pair[0]):
        yield f"## {section}"
        yield from (_directive(name) for _, name in pairs)


def write(folder: Path) -> None:
    folder.mkdir()
    index = INTRODUCTION
    for module in MODULES:
        (folder / f"{module}.md").write_text("\n\n".join(_page(module)) + "\n", encoding="utf-8")
        summary = (inspect.getdoc(importlib.import_module(module)) or "").partition("\n\n")[0]
        index += f"| [{module}]({module}.md) | {' '.join(summary.split())} |\n"
    index += "\n```{toctree}\n:hidden:\n\n" + "\n".join(MODULES) + "\n```\n"
    (folder / "index.md").write_text(index, encoding="utf-8")
