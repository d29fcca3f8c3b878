"""`compat --enable`, in a virtual environment that links to what the wheel installs."""

import os
import subprocess
import venv
from pathlib import Path

import pytest

import mlx_like

STAGED = Path(mlx_like.__path__[0]).parent
SHIPPED = ["mlx_like", "mlx_like.pth", "_mlx_like_switch.py"]
WHICH = "import mlx.core as mx; print(mx.__name__)"


class Environment:
    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.root = root
        (self.packages,) = root.glob("lib/python*/site-packages")
        for name in SHIPPED:
            (self.packages / name).symlink_to(STAGED / name)

    def install_mlx(self, *files):
        (self.packages / "mlx").mkdir()
        for name in ["core.py", *files]:
            (self.packages / "mlx" / name).touch()

    def attempt(self, *arguments):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.root / "bin" / "python", *arguments]
        return subprocess.run(
            command,
            cwd=self.root,
            env=variables,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def run(self, *arguments):
        done = self.attempt(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    def switch(self, option):
        return self.run("-m", "mlx_like.compat", option)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "an environment")


@pytest.mark.parametrize("files", [[], ["__init__.py"]], ids=["namespace", "package"])
def test_the_switch_hides_mlx_until_it_is_disabled(environment, files):
    environment.install_mlx(*files)
    assert environment.run("-c", WHICH) == "mlx.core"
    for _ in range(2):
        assert "gives mlx_like" in environment.switch("--enable")
    assert environment.run("-c", WHICH) == "mlx_like.core"
    for _ in range(2):
        assert "gives MLX itself" in environment.switch("--disable")
    assert environment.run("-c", WHICH) == "mlx.core"


def test_it_holds_in_subprocesses_and_after_mlx_is_installed(environment):
    assert "`import mlx` fails" in environment.run("-m", "mlx_like")
    environment.switch("--enable")
    environment.install_mlx()
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-I', '-c', {WHICH!r}])"
    assert environment.run("-c", parent) == "mlx_like.core"
    assert "`import mlx` gives mlx_like" in environment.run("-m", "mlx_like")


def test_a_program_can_ask_about_mlx_without_loading_us(environment):
    environment.switch("--enable")
    program = """if True:
        import sys
        assert "mlx_like" not in sys.modules
        from importlib import metadata, util
        assert util.find_spec("mlx") and metadata.version("mlx").startswith("0.32")
        assert not list(metadata.distributions()), "pip would take MLX for installed"
        assert "mlx_like.core" not in sys.modules
        from mlx.nn import Linear
        import mlx_like.compat, mlx_like.nn
        mlx_like.compat.install()
        print(Linear is mlx_like.nn.Linear)"""
    assert environment.run("-c", program) == "True"


def test_uninstalling_undoes_it_and_leaves_no_error(environment):
    environment.install_mlx()
    environment.switch("--enable")
    for name in SHIPPED:
        (environment.packages / name).unlink()
    assert environment.run("-c", WHICH) == "mlx.core"


def test_a_switch_that_python_would_not_read_is_refused(environment):
    (environment.packages / "mlx_like.pth").unlink()
    done = environment.attempt("-m", "mlx_like.compat", "--enable")
    assert done.returncode == 1
    assert "the switch would do nothing" in done.stderr
    assert not (environment.packages / "mlx_like.enabled").exists()


def test_a_marker_that_cannot_be_written_gets_a_message(environment):
    (environment.packages / "mlx_like.enabled").symlink_to("absent/file")
    done = environment.attempt("-m", "mlx_like.compat", "--enable")
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot change")
