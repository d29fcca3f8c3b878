"""Builds the Python package with CMake, which also reads options from CMAKE_ARGS."""

import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
# As deep as ./dev's folder, so that a compiler cache sees the same relative paths.
BUILD = ROOT / "build-wheel"


def has_tool(name: str, oldest: tuple[int, int]) -> bool:
    """Runs it, since one that pip installed elsewhere cannot start in an isolated build."""
    try:
        done = subprocess.run([name, "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    version = re.search(r"(\d+)\.(\d+)", done.stdout)
    return version is not None and (int(version[1]), int(version[2])) >= oldest


def missing_tools() -> list[str]:
    tools = {"cmake": (3, 25), "ninja": (1, 10)}
    return [f"{name}>={v[0]}.{v[1]}" for name, v in tools.items() if not has_tool(name, v)]


def header_options() -> list[str]:
    """Copies the build's headers to a fixed place: pip's is random, which defeats a cache."""
    options = []
    for package, folder, variable, suffix in [
        ("nanobind", "nanobind", "nanobind_DIR", "cmake"),
        ("nvidia-cudnn-frontend", "include", "CUDNN_FRONTEND_INCLUDE_DIR", ""),
    ]:
        try:
            source = str(importlib.metadata.distribution(package).locate_file(folder))
        except importlib.metadata.PackageNotFoundError:
            continue  # Without isolation they may lie elsewhere, and CMake looks for them.
        copy = BUILD / "headers" / folder  # The front end includes itself through "../include".
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(source, copy)
        options.append(f"-D{variable}={copy / suffix}")
    return options


def cmake(*arguments: str | Path) -> None:
    if subprocess.run(["cmake", *arguments], check=False).returncode != 0:
        sys.exit("CMake failed, for the reason above.")


class CMakeBuild(build_ext):
    def run(self) -> None:
        if self.editable_mode or self.inplace:
            sys.exit("An editable install is not supported. Use ./dev python instead.")
        cmake(
            *("-S", ROOT, "-B", BUILD, "-G", "Ninja"),
            # The cache of an earlier run names tools in a build environment that is gone.
            "--fresh",
            "-DMLX_LIKE_BUILD_PYTHON=ON",
            "-DMLX_LIKE_REQUIRE_CUDNN=ON",
            f"-DPython_EXECUTABLE={sys.executable}",
            *header_options(),
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        )
        cmake("--build", BUILD, "--target", "mlx_like_python")
        prefix = Path(self.build_lib).resolve()
        # The wheel would take whatever an earlier run left here.
        shutil.rmtree(prefix / "mlx_like", ignore_errors=True)
        cmake("--install", BUILD, "--component", "python", "--prefix", prefix, "--strip")


setup(
    version=re.findall(r"mlx_like VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0],
    package_dir={"": "python"},
    packages=["mlx_like"],
    # CMake installs the whole package.
    include_package_data=False,
    ext_modules=[Extension("mlx_like.core", sources=[])],
    setup_requires=missing_tools(),
    cmdclass={"build_ext": CMakeBuild},
    options={"build": {"build_base": BUILD.name}},
)
