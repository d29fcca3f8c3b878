"""Programs that import MLX. Each runs in its own process, beside a package of that name."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import mlx_like

PROGRAM = """
import importlib.metadata, importlib.util, sys
assert importlib.util.find_spec("mlx.optimizers") and importlib.util.find_spec("mlx.core.fast")
assert importlib.util.find_spec("mlx.absent") is None
assert importlib.metadata.version("mlx").startswith("0.32")

import mlx.core.random, mlx.nn.layers.distributed, mlx.optimizers.schedulers
from mlx.core.fast import rms_norm
from mlx.nn.layers.base import Module
from mlx.utils import tree_map
import mlx_like.compat, mlx_like.nn

mlx_like.compat.install()
assert Module is mlx_like.nn.Module and mlx.nn.__spec__.name == "mlx_like.nn"
for name in [name for name in sys.modules if name.partition(".")[0] == "mlx"]:
    assert sys.modules[name] is sys.modules["mlx_like" + name[3:]], name

import neighbour
print(__name__, sys.argv[1:])
sys.exit(3)
"""

PARENT = """
import multiprocessing, sys
import mlx.nn as nn

def origin():
    return nn.__name__, nn.Module is sys.modules["mlx_like.nn"].Module

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(*pool.apply_async(origin).get(60))
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "mlx").mkdir()
    (tmp_path / "mlx" / "__init__.py").touch()
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = {**os.environ, "PYTHONPATH": str(Path(mlx_like.__path__[0]).parent)}

    def run(*arguments, cwd=tmp_path):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=cwd,
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    return run


def test_a_script_gets_our_modules_its_folder_and_its_arguments(python, tmp_path):
    done = python(
        "-m", "mlx_like.compat", tmp_path / "program.py", "-m", "a b", cwd=tmp_path.parent
    )
    assert (done.returncode, done.stdout) == (3, "__main__ ['-m', 'a b']\n"), done.stderr


def test_a_module_runs_in_the_same_way(python):
    done = python("-m", "mlx_like.compat", "-m", "program", "--help")
    assert (done.returncode, done.stdout) == (3, "__main__ ['--help']\n"), done.stderr


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_child_in_a_new_interpreter_gets_our_modules_too(python, tmp_path, method):
    script = tmp_path / "apart" / "parent.py"
    script.parent.mkdir()
    script.write_text(PARENT)
    done = python("-m", "mlx_like.compat", script, method)
    assert done.stdout == "mlx_like.nn True\n", done.stderr


def test_a_package_that_adds_to_the_namespace_is_found_beside_our_modules(python, tmp_path):
    (tmp_path / "mlx" / "data").mkdir()
    (tmp_path / "mlx" / "data" / "__init__.py").write_text("from .core import SIZE")
    (tmp_path / "mlx" / "data" / "core.py").write_text(
        "import mlx.core as mx; SIZE = mx.int16.size"
    )
    (tmp_path / "mlx" / "utils.py").write_text("raise SystemExit('hidden')")
    (tmp_path / "user.py").write_text("import mlx.utils, mlx.data; print(mlx.data.SIZE)")
    done = python("-m", "mlx_like.compat", "user.py")
    assert done.stdout == "2\n", done.stderr


def test_installing_after_mlx_was_imported_says_what_to_do(python):
    done = python("-c", "import mlx, mlx_like.compat; mlx_like.compat.install()")
    assert "ImportError: [compat] MLX itself has already been imported" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "usage:"), (["absent.py"], "no file absent.py"), (["-m", "a.b"], "no module named a.b")],
)
def test_a_bad_command_line_gets_a_message(python, arguments, message):
    done = python("-m", "mlx_like.compat", *arguments)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
