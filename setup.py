"""Builds the Python package with CMake, which also reads options from CMAKE_ARGS."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


def cmake(*arguments: str | Path) -> None:
    subprocess.run(["cmake", *arguments], check=True)


class CMakeBuild(build_ext):
    def run(self) -> None:
        if self.editable_mode or self.inplace:
            sys.exit("An editable install is not supported. Use ./dev python instead.")
        cmake(
            *("-S", ROOT, "-B", self.build_temp, "-G", "Ninja"),
            # The cache of an earlier run names tools in a build environment that is gone.
            "--fresh",
            "-DMLX_LIKE_BUILD_PYTHON=ON",
            f"-DPython_EXECUTABLE={sys.executable}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        )
        cmake("--build", self.build_temp)
        prefix = Path(self.build_lib).resolve()
        cmake("--install", self.build_temp, "--component", "python", "--prefix", prefix, "--strip")


setup(
    version=re.findall(r"mlx_like VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0],
    package_dir={"": "python"},
    packages=["mlx_like"],
    ext_modules=[Extension("mlx_like.core", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    options={"build": {"build_base": "build-wheel"}},
)
