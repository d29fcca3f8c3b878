"""Runs programs that are written for MLX: `import mlx...` gives the modules of mlx_like.

usage: python -m mlx_like.compat --enable                  for every program of this environment
       python -m mlx_like.compat --disable                 undoes that
       python -m mlx_like.compat SCRIPT [ARGUMENT ...]     for one program
       python -m mlx_like.compat -m MODULE [ARGUMENT ...]
"""

import importlib
import importlib.abc
import importlib.metadata
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import _mlx_like_switch
import mlx_like

__all__ = ["MLX_VERSION", "install"]

MLX_VERSION = "0.32.5"
"""The release of MLX whose API this is, and so what `importlib.metadata.version("mlx")` says."""


def _is_within(name: str, package: str) -> bool:
    return name.partition(".")[0] == package


def _our_name(name: str) -> str:
    return "mlx_like" + name.removeprefix("mlx")


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return {
            "METADATA": f"Metadata-Version: 2.1\nName: mlx\nVersion: {MLX_VERSION}\n",
            "top_level.txt": "mlx\n",
        }.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(mlx_like.__path__[0]).parent / path


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    """Keeps Python from loading a second copy of one of our modules under MLX's name."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _is_within(fullname, "mlx"):
            return None
        parent = fullname.rpartition(".")[0]
        if parent and not _is_within(sys.modules[parent].__name__, "mlx_like"):
            return None
        if importlib.util.find_spec(_our_name(fullname)):
            return ModuleSpec(fullname, self)
        if parent != "mlx":
            return None
        # MLX is a namespace package, to which others add modules such as mlx.data.
        return PathFinder.find_spec(fullname, [os.path.join(entry, "mlx") for entry in sys.path])

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever is in sys.modules once this has run.
        sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[importlib.metadata.Distribution]:
        if context is None or context.name is None or context.name.lower() == "mlx":
            yield _Distribution()


def install() -> None:
    """Makes every later import of `mlx` or a part of it give our own module of that name.

    It hides MLX itself if that is installed, and raises ImportError if it has been imported.
    It holds in the children that `multiprocessing` starts, too.
    """
    present = sys.modules.get("mlx")
    if present is mlx_like:
        return
    if present is not None:
        raise ImportError(
            "[compat] MLX itself has already been imported. Call install() before anything "
            "imports mlx, or start the program with: python -m mlx_like.compat",
            name="mlx",
        )
    importlib.import_module("mlx_like.core")
    sys.meta_path.insert(0, _Finder())
    importlib.import_module("mlx_like._adapters").install()
    # The first entry is the script's folder, and programs count on that.
    sys.path.insert(1, str(Path(__file__).resolve().with_name("_compat_path")))
    for name, module in list(sys.modules.items()):
        if _is_within(name, "mlx_like"):
            # The extension's submodules come without a spec, and find_spec() raises for those.
            module.__spec__ = module.__spec__ or ModuleSpec(name, None)
            sys.modules["mlx" + name.removeprefix("mlx_like")] = module


def _status() -> str:
    """What `import mlx` gives in a new interpreter of this environment."""
    if _mlx_like_switch.has_started and os.path.exists(_mlx_like_switch.MARKER):
        return "`import mlx` gives mlx_like. Undo that with: python -m mlx_like.compat --disable"
    outcome = "gives MLX itself" if PathFinder.find_spec("mlx") else "fails"
    return f"`import mlx` {outcome}. To make it give mlx_like: python -m mlx_like.compat --enable"


def _switch(enable: bool) -> None:
    marker = Path(_mlx_like_switch.MARKER)
    if enable and not _mlx_like_switch.has_started:
        sys.exit(
            f"error: Python did not read {marker.with_suffix('.pth')} when it started, so the "
            "switch would do nothing. Install mlx_like into the environment with pip, or run one "
            "program with: python -m mlx_like.compat SCRIPT"
        )
    try:
        if enable and not marker.exists():
            marker.write_text("While this file exists, `import mlx` gives mlx_like.\n")
        elif not enable and marker.exists():
            marker.unlink()
    except OSError as error:
        sys.exit(
            f"error: cannot change {marker}: {error.strerror}. Run this as the user who installed "
            "mlx_like, or install it in a virtual environment."
        )
    print(_status())


def _run_module(name: str) -> None:
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None:
        sys.exit(f"error: there is no module named {name}")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_script(path: str) -> None:
    if not os.path.exists(path):
        sys.exit(f"error: there is no file {path}")
    # The script's folder takes the place that `python -m` gives to the current one.
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(path).resolve().parent)
    runpy.run_path(path, run_name="__main__")


def _main() -> None:
    run: Callable[[str], None]
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(__doc__, end="")
            return
        case ["--enable" | "--disable" as option]:
            _switch(option == "--enable")
            return
        case ["-m", target, *arguments]:
            run = _run_module
        case [target, *arguments] if not target.startswith("-"):
            run = _run_script
        case _:
            print(__doc__, end="", file=sys.stderr)
            sys.exit(2)
    install()
    sys.argv[:] = [target, *arguments]
    run(target)


if __name__ == "__main__":
    _main()
