"""Small shared libraries that stand in for those of a system."""

import shutil
import subprocess

import pytest


def build_library(path, source, *options):
    """Compiles C source."""
    if shutil.which("cc") is None:
        pytest.skip("there is no compiler")
    path.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, *options]
    subprocess.run(command, input=source, text=True, check=True)
    return path
