"""Includes and imports run one way. These tests read the sources, and run none of them."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path, PurePath

import pytest

ROOT = Path(__file__).resolve().parents[3]
# The folders of the core, from the bottom. Each includes only those before it.
LAYERS = [
    *("base", "runtime", "graph", "plan", "array"),
    *("ops", "transforms", "distributed", "io", "interop"),
]
BACKENDS = ["backend/cpu", "backend/cuda", "tests/simulated"]
NVIDIA_HEADER = re.compile(r"(cuda|cub/|cublas|cudnn|cufft|cusolver|nccl|nvrtc|nvtx|thrust/)")

SOURCES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for folder in ("mlx_like", "backend", "python/src", "tests/cpp", "tests/simulated")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".h", ".cpp", ".cu", ".cuh", ".def")
}
OURS = {file: re.findall(r'^#include "(.+?)"', text, re.M) for file, text in SOURCES.items()}
THEIRS = {file: re.findall(r"^#include <(.+?)>", text, re.M) for file, text in SOURCES.items()}


def includes_of(folder, includes=OURS):
    files = [file for file in includes if file.startswith(f"{folder}/")]
    assert files, f"{folder} has no sources"
    return [(file, header) for file in files for header in includes[file]]


def leaving(folder, allowed):
    """The includes of a folder that name neither it nor one of the allowed."""
    prefixes = tuple(f"{name}/" for name in (folder, *allowed))
    return [pair for pair in includes_of(folder) if not pair[1].startswith(prefixes)]


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


def python_imports():
    """For each module of the package, those that it names, also inside a function."""
    sources = {}
    for path in (ROOT / "python/mlx_like").rglob("*.py"):
        parts = path.relative_to(ROOT / "python").with_suffix("").parts
        sources[".".join(parts).removesuffix(".__init__")] = path, parts
    graph = defaultdict(set)
    for module, (path, parts) in sources.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                origin = ".".join(filter(None, [*parts[: -node.level], node.module]))
                named = (f"{origin}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in sources else origin for name in named}
    return graph


def test_an_include_names_its_file_from_the_root():
    assert [(file, name) for file in OURS for name in OURS[file] if name not in OURS] == []


def test_no_files_include_each_other():
    assert cycle_in(OURS) is None


def test_no_folders_include_each_other():
    folders = defaultdict(set)
    for file, headers in OURS.items():
        folder = str(PurePath(file).parent)
        folders[folder] |= {str(PurePath(header).parent) for header in headers} - {folder}
    assert cycle_in(folders) is None


def test_every_folder_of_the_core_is_a_layer():
    assert {path.name for path in (ROOT / "mlx_like").iterdir() if path.is_dir()} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_those_below_it(layer):
    below = [f"mlx_like/{name}" for name in LAYERS[: LAYERS.index(layer)]]
    assert leaving(f"mlx_like/{layer}", below) == []


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_backend_includes_only_the_runtime_and_the_base(backend):
    assert leaving(backend, ["mlx_like/runtime", "mlx_like/base"]) == []


@pytest.mark.parametrize("folder", ["mlx_like", "python/src"])
def test_the_core_and_the_bindings_include_no_backend(folder):
    assert leaving(folder, ["mlx_like"]) == []


@pytest.mark.parametrize("folder", ["mlx_like", "backend/cpu", "python/src"])
def test_only_the_plugin_includes_a_header_of_nvidia(folder):
    assert [pair for pair in includes_of(folder, THEIRS) if NVIDIA_HEADER.match(pair[1])] == []


def test_no_python_modules_import_each_other():
    imports = python_imports()
    assert "mlx_like.array_api._shared" in imports["mlx_like.array_api.fft"]
    assert cycle_in(imports) is None
