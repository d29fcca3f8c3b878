"""Includes and imports run one way. These tests read the sources, and run none of them."""

import ast
import graphlib
import re
from collections import Counter, defaultdict
from pathlib import Path, PurePath

import pytest

ROOT = Path(__file__).resolve().parents[3]
# The folders of the core, from the bottom. Each includes only those before it.
LAYERS = [
    *("base", "runtime", "graph", "plan", "array"),
    *("ops", "transforms", "distributed", "io", "interop"),
]
# The rooms of a folder, from the bottom. Each includes only those before it.
ROOMS = {
    "mlx_like/runtime": ["routines", "host", "streams", "memory", "spill", "tasks", "process"],
    "mlx_like/plan": ["key", "lower", "chunks", "passes", "loops", "assemble", "run"],
    "python/src": ["binding", "interop", "runtime", "array", "ops", "transforms"],
}
MOST_FILES_IN_A_FOLDER = 40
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
INSTALLED = set(re.findall(r"(?m)^\w\S+", (ROOT / "cmake/public_headers.txt").read_text()))


def unit_of(file):
    """A header and its source are one unit."""
    return str(PurePath(file).with_suffix(""))


def is_face(file):
    """An installed header lies below the folders beside it, and its source above them."""
    return unit_of(file) + ".h" in INSTALLED and len(PurePath(file).parts) == 3


def rings_in(folder):
    """The groups of units in which each needs every other."""
    needs = defaultdict(set)
    for file, header in includes_of(folder):
        if header.startswith(folder) and not is_face(header):
            needs[unit_of(file)].add(unit_of(header))
    reach = {}
    for unit in list(needs):
        reach[unit], edge = set(), {unit}
        while edge:
            reach[unit] |= edge
            edge = set().union(*(needs[known] for known in edge)) - reach[unit]
    rings = {frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in reach}
    return {frozenset(PurePath(unit).name for unit in ring) for ring in rings if len(ring) > 1}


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
        folders[folder] |= {str(PurePath(name).parent) for name in headers if not is_face(name)}
        folders[folder].discard(folder)
    assert cycle_in(folders) is None


def test_every_folder_of_the_core_is_a_layer():
    assert {path.name for path in (ROOT / "mlx_like").iterdir() if path.is_dir()} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_those_below_it(layer):
    below = [f"mlx_like/{name}" for name in LAYERS[: LAYERS.index(layer)]]
    assert leaving(f"mlx_like/{layer}", below) == []


@pytest.mark.parametrize("folder", ROOMS)
def test_a_room_includes_only_those_before_it(folder):
    rooms = ROOMS[folder]
    assert {path.name for path in (ROOT / folder).iterdir() if path.is_dir()} == set(rooms)
    for place, room in enumerate(rooms):
        later = tuple(f"{folder}/{name}/" for name in rooms[place + 1 :])
        assert [pair for pair in includes_of(f"{folder}/{room}") if pair[1].startswith(later)] == []


def test_the_runtime_itself_holds_only_installed_headers_and_their_sources():
    files = [file for file in SOURCES if str(PurePath(file).parent) == "mlx_like/runtime"]
    assert [file for file in files if not is_face(file)] == []


def test_the_only_rings_are_those_that_the_manual_explains():
    manual = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    table = manual.partition("| ring | why |")[2].partition("\n\n")[0]
    explained = {
        frozenset(re.findall(r"`(\w+)`", row)) for row in re.findall(r"(?m)^\|(.*?)\|", table)
    }
    assert set().union(*map(rings_in, ROOMS)) == explained - {frozenset()}


def test_the_manual_draws_the_rooms_in_their_order():
    manual = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    picture = manual.partition("## The rooms")[2].split("```")[1]
    expected = []
    for folder in [*(f"mlx_like/{layer}" for layer in LAYERS), "python/src"]:
        expected += [*(f"  {room}" for room in ROOMS.get(folder, [])), folder]
    assert re.findall(r"(?m)^( *\S+)/ ", picture) == expected[::-1]


def test_a_folder_fits_on_a_screen():
    counts = Counter(str(PurePath(file).parent) for file in SOURCES if not is_face(file))
    assert {name: count for name, count in counts.items() if count > MOST_FILES_IN_A_FOLDER} == {}


def test_the_cuda_plugin_includes_only_installed_headers():
    """Also through other headers, and in the text of its generated kernels."""
    text = "".join(text for file, text in SOURCES.items() if file.startswith("backend/cuda/"))
    core = set(re.findall(r"mlx_like/[\w/]+\.(?:h|def)\b", text))
    core |= {header for file in INSTALLED for header in OURS[file]}
    assert core - INSTALLED == set()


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
