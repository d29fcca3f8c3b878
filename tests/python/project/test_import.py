"""What an import may do, which keeps it quick and leaves the GPU alone. Each test is a process."""

import json
import subprocess
import sys

import pytest


def state_after(statement):
    source = f"""
import collections.abc, copy, os, sys
before = set(sys.modules)
{statement}
modules = sorted(set(sys.modules) - before)
import json
with open("/proc/self/maps") as maps:
    files = [os.path.basename(line.split()[-1]) for line in maps]
print(json.dumps(dict(modules=modules, files=files, threads=len(os.listdir("/proc/self/task")))))
"""
    return json.loads(subprocess.check_output([sys.executable, "-c", source], timeout=120))


@pytest.mark.parametrize("module", ["core", "nn", "optimizers"])
def test_an_import_opens_no_driver_or_library_and_starts_no_thread(module):
    state = state_after(f"import mlx_like.{module}")
    assert "libmlx_like.so" in state["files"]
    # Without the driver in the process, there can be no context.
    unwanted = ("libmlx_like_", "libcuda", "libnv", "libopenblas", "libscipy_openblas", "libmpi")
    assert [file for file in state["files"] if file.startswith(unwanted)] == []
    assert state["threads"] == 1


def test_the_core_imports_only_light_modules():
    packages = {name.partition(".")[0] for name in state_after("import mlx_like.core")["modules"]}
    assert packages - {"atexit", "enum", "functools", "_functools", "gc"} == {"mlx_like"}


def test_packages_are_sought_on_the_absolute_part_of_the_search_path(monkeypatch):
    from mlx_like import _support

    monkeypatch.setattr(sys, "path", ["", "here", None, "/packages/\udcff"])
    assert _support.package_folders() == [b"/packages/\xff"]
