"""Rewrites the manual's tables that come from the code. Each follows a `generated` comment."""

import re
import subprocess
from collections.abc import Callable, Iterable, Sequence

import mlx_like.core as mx

from .pages import ROOT

_TABLE = re.compile(r"(?m)^(?P<mark><!-- generated: (?P<name>\w+) -->\n)(?:\|.*\n)*")
_ABOUT_MEMORY = re.compile(r"_(memory|limit)$|^(clear_cache|keep_on_gpu|set_spilling)$")
# The defaults of build options that are no constant.
_COMPUTED = {"${has_no_cache}": "ON, unless there is a compiler launcher"}


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _functions(names: Iterable[str]) -> str:
    """A bound function's docstring is its signature, a blank line and its description."""
    rows = [
        (f"`{n}`", " ".join(getattr(mx, n).__doc__.partition("\n\n")[2].split())) for n in names
    ]
    return _table(["function", "effect"], rows)


def _setters() -> str:
    setters = (name for name in dir(mx) if name.startswith(("set_", "enable_", "disable_")))
    return _functions(name for name in setters if not _ABOUT_MEMORY.search(name))


def _memory() -> str:
    return _functions(filter(_ABOUT_MEMORY.search, dir(mx)))


def _counters() -> str:
    header = (ROOT / "mlx_like/runtime/counters.h").read_text("utf-8")
    meanings = re.findall(r"(\w+), +///< (.*)", header)
    return _table(["key", "meaning"], [(f"`{key}`", text) for key, text in meanings])


def _options() -> str:
    scripts = [ROOT / "CMakeLists.txt", *ROOT.glob("cmake/*"), *ROOT.glob("backend/**/*.cmake")]
    text = "".join(script.read_text("utf-8") for script in scripts)
    options = sorted(re.findall(r'(?m)^option\((\w+)\s+"(.*)"\s+(\S+)\)', text))
    rows = [(f"`{name}`", _COMPUTED.get(start, start), effect) for name, effect, start in options]
    return _table(["option", "default", "effect"], rows)


def _tasks() -> str:
    usage = subprocess.run([ROOT / "dev", "help"], capture_output=True, text=True, check=True)
    tasks = re.findall(r"(?m)^  ([a-z][\w-]*(?: \[?[A-Z]+\]?)?) +(.*)", usage.stdout)
    return _table(["command", "purpose"], [(f"`./dev {task}`", does) for task, does in tasks])


TABLES: dict[str, Callable[[], str]] = {
    "setters": _setters,
    "memory": _memory,
    "counters": _counters,
    "options": _options,
    "tasks": _tasks,
}


def refreshed(page: str) -> str:
    return _TABLE.sub(lambda table: table["mark"] + TABLES[table["name"]](), page)


if __name__ == "__main__":
    for path in (ROOT / "docs").glob("*.md"):
        path.write_text(refreshed(path.read_text("utf-8")), "utf-8")
