"""The C++ package, as projects outside the tree see it.

With --build, that build is installed. Without it this is a new user's trial: with an empty
environment, the README's commands build and install a copy of the checkout.
"""

import os
import shutil

import pytest
from user import User, bare_environment


def pytest_addoption(parser):
    parser.addoption("--build", help="a finished build to install, in place of a new one")


@pytest.fixture(scope="session")
def build(request):
    folder = request.config.getoption("--build")
    return folder and os.path.abspath(folder)


@pytest.fixture(scope="session")
def user(build, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    yield User(home, os.environ if build else bare_environment(home))
    shutil.rmtree(home)


def follow_readme(user):
    source = user.copy_checkout("checkout")
    lines = (source / "README.md").read_text().splitlines()
    commands = [line for line in lines if line.startswith("cmake ")]
    assert "--prefix ~/.local" in commands[-1]
    user.run("bash", "-ec", "\n".join(commands), cwd=source, CCACHE_BASEDIR=source)
    shutil.rmtree(source)


@pytest.fixture(scope="session")
def prefix(build, user):
    """The installed package, which has since been moved."""
    installed = user.home / ".local"
    if build:
        user.run("cmake", "--install", build, "--prefix", installed, "--component", "library")
    else:
        follow_readme(user)
    return installed.rename(user.home / "moved here")


@pytest.fixture(scope="session")
def plugin(prefix):
    """The installed CUDA plugin."""
    for path in prefix.glob("lib*/**/libmlx_like_cuda.so"):
        return path
    pytest.skip("this build has no CUDA plugin")
