"""Speeds up or mends other packages as they are imported. Only this folder knows a package."""

import importlib.abc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from mlx_like._adapters import packed_cache, padding, recurrences, serving

ADAPTERS = packed_cache.ADAPTERS | padding.ADAPTERS | recurrences.ADAPTERS | serving.ADAPTERS


def _is_on() -> bool:
    return os.environ.get("MLX_LIKE_ADAPTERS") != "0"


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for adapter in ADAPTERS[self.name]:
            adapter.apply(module)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname in ADAPTERS else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(fullname, spec.loader.path)
        return spec


def install() -> None:
    if _is_on():
        sys.meta_path.insert(0, _Finder())


def describe() -> list[str]:
    """A line for each adapter."""
    if not _is_on():
        return ["off, since MLX_LIKE_ADAPTERS is 0"]
    return [f"{module}: {each.function}" for module, all_ in ADAPTERS.items() for each in all_]
