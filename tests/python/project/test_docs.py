"""Runs the code in the README and docs/, and checks what they name against the product."""

import functools
import importlib
import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import mlx_like.core as mx
import pytest

from conftest import GPU_COUNT
from doc_blocks import BLOCKS, PAGES, ROOT, quoted_in
from tools.manual import tables
from tools.manual.python_names import MODULES, public_names

# Any other need is a Python module.
HARDWARE = {
    "gpu": GPU_COUNT > 0,
    "two gpus": GPU_COUNT > 1,
    "cuda": GPU_COUNT > 0 and mx.device_info(mx.gpu)["architecture"] != "simulated",
}
OPTIONAL_MODULES = {"einops", "scipy", "torch"}
LANGUAGES = {"python", "cpp", "cmake", "sh", "text"}
END_OF_BLOCK = "\f"
OUTPUTS = {code: text.code for code, text in itertools.pairwise(BLOCKS) if text.mark == "output"}
SETTINGS = (ROOT / "docs/settings.md").read_text("utf-8")
ARCHITECTURE = ROOT / "docs/architecture.md"
# A path on a page may be relative to the core, or to a backend.
BASES = [ROOT, ROOT / "mlx_like", *(ROOT / "backend").iterdir()]

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def programs_in(language):
    return [block for block in BLOCKS if block.language == language and block.mark != "from"]


def unmet_needs(block):
    return [
        need
        for need in block.needs
        if not (HARDWARE[need] if need in HARDWARE else importlib.util.find_spec(need))
    ]


def skip_if_unmet(block):
    if unmet := unmet_needs(block):
        pytest.skip(f"{block} needs {' and '.join(unmet)}")


def run(*command, folder=None):
    search = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": search},
        capture_output=True,
        encoding="utf-8",
        timeout=240,
        check=False,
    )


@functools.cache
def run_page(page):
    """What each Python block printed, up to the first that failed, and the process."""
    blocks = [b for b in programs_in("python") if b.page == page and not unmet_needs(b)]
    program = ""
    for block in blocks:
        in_place = "\n" * (block.line - 1) + block.code
        program += f"exec(compile({in_place!r}, {str(page)!r}, 'exec'))\n"
        program += f"print(end={END_OF_BLOCK!r}, flush=True)\n"
    with tempfile.TemporaryDirectory() as folder:
        done = run(sys.executable, "-c", program, folder=folder)
    return dict(zip(blocks, done.stdout.split(END_OF_BLOCK)[:-1], strict=False)), done


@pytest.mark.parametrize("block", programs_in("python"), ids=str)
def test_a_python_block_runs_after_the_earlier_ones_of_its_page(block):
    skip_if_unmet(block)
    printed, done = run_page(block.page)
    assert block in printed, done.stderr
    assert done.returncode == 0 or block != list(printed)[-1], done.stderr
    if block in OUTPUTS:
        assert printed[block].strip() == OUTPUTS[block].strip()


@pytest.mark.parametrize("block", programs_in("cpp"), ids=str)
def test_a_cpp_block_compiles_and_runs(block, tmp_path):
    skip_if_unmet(block)
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler is None:
        pytest.skip(f"{block} needs a C++ compiler")
    library = Path(re.search(r"/.*/libmlx_like\.so.*", Path("/proc/self/maps").read_text())[0])
    source, program = tmp_path / "main.cpp", tmp_path / "main"
    source.write_text(f'#line {block.line} "{block.page}"\n{block.code}', "utf-8")
    options = ["-std=c++20", "-Wall", "-Werror", f"-I{ROOT}", f"-Wl,-rpath,{library.parent}"]
    built = run(compiler, *options, source, library, "-o", program)
    assert built.returncode == 0, built.stderr
    done = run(program, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    if block in OUTPUTS:
        assert done.stdout.strip() == OUTPUTS[block].strip()


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.mark == "from"], ids=str)
def test_an_excerpt_is_in_its_file(block):
    assert " ".join(block.code.split()) in " ".join((ROOT / block.value).read_text().split())


def test_no_block_escapes_these_tests():
    for block in BLOCKS:
        assert block.mark in (None, "needs", "output", "from"), block
        assert block.mark == "from" or block.language in LANGUAGES, block
        assert set(block.needs) <= HARDWARE.keys() | OPTIONAL_MODULES, block
    assert OUTPUTS.keys() <= {*programs_in("python"), *programs_in("cpp")}


def test_the_cmake_blocks_use_the_package_as_the_tested_projects_do():
    projects = [ROOT / "tests/outside/CMakeLists.txt", *ROOT.glob("examples/*/CMakeLists.txt")]
    tested = "".join(project.read_text() for project in projects)
    for block in programs_in("cmake"):
        uses = re.findall(r"find_package\(.*?\)|mlx_like::\w+\)", block.code)
        assert uses, block
        assert [use for use in uses if use not in tested] == [], block


def test_the_shell_blocks_parse():
    for block in programs_in("sh"):
        done = run("bash", "-n", "-c", block.code)
        assert done.returncode == 0, f"{block}: {done.stderr}"


def found_in(page, pattern):
    return {name for text in quoted_in(page) for name in re.findall(pattern, text)}


@every_page
def test_the_tasks_and_modules_that_a_page_runs_exist(page):
    tasks = re.findall(r"(?m)^  ([a-z][\w-]*)", run(ROOT / "dev", "help").stdout)
    assert found_in(page, r"\./dev ([a-z][\w-]*)") <= {*tasks, "help"}
    for module in found_in(page, r"python -m ((?:mlx_like|benchmarks)[\w.]*)"):
        assert importlib.util.find_spec(module), module


@every_page
def test_the_files_that_a_page_names_exist(page):
    folders = {path.name for base in BASES for path in base.glob("*/")} - {"build"}
    paths = found_in(page, r"(?<![\w/.~$-])(\w+/[\w/.-]*\w)")
    ours = {path for path in paths if path.partition("/")[0] in folders}
    assert {path for path in ours if not any((base / path).exists() for base in BASES)} == set()


@every_page
def test_the_python_names_that_a_page_mentions_exist(page):
    roots = {"mx": mx, "nn": importlib.import_module("mlx_like.nn")}
    for name in found_in(page, r"(?<![\w.])((?:mx|nn)(?:\.\w+)+)"):
        root, *attributes = name.split(".")
        functools.reduce(getattr, attributes, roots[root])


def text_of(*folders):
    files = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return "".join(
        path.read_text("utf-8") for path in files if path.suffix in (".cpp", ".h", ".py")
    )


def test_the_settings_page_has_exactly_the_variables_that_the_product_reads():
    source = text_of("mlx_like", "backend", "python")
    read = set(re.findall(r'"(MLX_[A-Z0-9_]+)"', source)) - {"MLX_VERSION"}
    read |= set(re.findall(r'(?:getenv|environ\w*|environ\.get)[(\[]"(\w+)"', source))
    launchers = text_of("mlx_like/distributed")
    read |= set(re.findall(r'"([A-Z][A-Z_]{3,})"', launchers)) - {"NCCL"}
    section = SETTINGS.partition("\n## Environment\n")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`\$?([A-Z][A-Z0-9_]{3,})\b", section))
    assert read - listed == set()
    assert {name for name in listed if name not in source} == set()


@every_page
def test_the_generated_tables_are_current(page):
    text = page.read_text("utf-8")
    assert text == tables.refreshed(text), "Run: ./dev python -m tools.manual.tables"


def test_every_generated_table_is_on_one_page():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert sorted(re.findall(r"(?m)^<!-- generated: (\w+)", text)) == sorted(tables.TABLES)


def test_the_names_on_the_architecture_page_are_in_the_code():
    code = re.sub(
        r"//.*", "", text_of("mlx_like", "backend", "python/src", "tests/python/op_cases")
    )
    stems = {path.stem for path in ROOT.glob("mlx_like/**/*")}
    words = set(re.findall(r"\w+", code)) | stems
    names = [name for name in quoted_in(ARCHITECTURE) if re.fullmatch(r"\w+(::\w+)?", name)]
    assert [name for name in names if not words.issuperset(name.split("::"))] == []
    for name in names:
        owner, _, member = name.partition("::")
        declared = rf"(?ms)^(class|struct) {owner}\b[^;{{]*{{((?!^}};).)*\b{member}\("
        assert not member or re.search(declared, code), name


def test_the_architecture_page_names_the_file_that_has_each_name():
    pairs = re.findall(r"`([\w:]+)`\s+(?:in\s+|\()`([\w/]+\.\w+)`", ARCHITECTURE.read_text("utf-8"))
    assert pairs
    for name, path in pairs:
        files = [base / path for base in BASES if (base / path).exists()]
        assert any(re.search(rf"\b{name}\b", file.read_text("utf-8")) for file in files), name


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_a_docstring(module):
    assert importlib.import_module(module).__doc__
    names = [name for name in public_names(module) if name.kind != "data"]
    assert names
    bare = [name.name for name in names if not name.description]
    # A class's docstring says what calling it does.
    members = [(name, m) for name in names for m in name.members if m.name != "__call__"]
    bare += [f"{name.name}.{member.name}" for name, member in members if not member.description]
    assert bare == []
