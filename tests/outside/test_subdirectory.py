"""A project that has the library as a subdirectory."""

import shutil

import pytest
from user import ROOT


@pytest.fixture(scope="module")
def parent(user):
    """Its build folder, which lies where a checkout has its own, to share the compiler cache."""
    source = user.copy_checkout("vendored")
    user.run("cmake", "-S", "tests/outside/parent", "-B", "build", f"-DSOURCE={source}", cwd=source)
    return source / "build"


def command_for(user, parent, source):
    """The words of the command that compiles a file when only the parent's program is built."""
    commands = user.run("ninja", "-C", parent, "-t", "commands", "outside").splitlines()
    (command,) = [line for line in commands if line.endswith(source)]
    return command.split()


def test_no_flag_option_or_output_folder_leaks_into_the_parent(user, parent):
    flags = [word for word in command_for(user, parent, "outside/main.cpp") if word[0] == "-"]
    assert not [flag for flag in flags if flag.startswith(("-W", "-f", "-O", "-D", "-isystem"))]
    assert "\nCMAKE_BUILD_TYPE:STRING=\n" in (parent / "CMakeCache.txt").read_text()
    assert "\nbuild outside: CXX_EXECUTABLE_LINKER" in (parent / "build.ninja").read_text()
    assert not (parent / "compile_commands.json").exists()


def test_the_library_is_optimised_though_the_parent_has_no_build_type(user, parent):
    assert "-O3" in command_for(user, parent, "mlx_like/array/array.cpp")


@pytest.mark.usefixtures("plugin")
def test_building_the_program_alone_builds_the_plugin(user, parent):
    assert command_for(user, parent, "backend/cuda/backend.cpp")


def test_the_parents_settings_cannot_hide_or_rename_the_library(user, tmp_path):
    (tmp_path / "Dependencies.cmake").write_text('message(FATAL_ERROR "The parent\'s module.")')
    settings = {
        "SOURCE": ROOT,
        "CMAKE_BUILD_TYPE": "Debug",
        "CMAKE_CXX_VISIBILITY_PRESET": "hidden",
        "CMAKE_DEBUG_POSTFIX": "d",
        "CMAKE_MODULE_PATH": tmp_path,
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    user.run("cmake", "-S", ROOT / "tests/outside/parent", "-B", tmp_path, *options)
    flags = command_for(user, tmp_path, "mlx_like/array/array.cpp")
    assert not {"-fvisibility=hidden", "-O3"} & set(flags)
    assert "-fvisibility=hidden" in command_for(user, tmp_path, "outside/main.cpp")
    assert "libmlx_liked" not in (tmp_path / "build.ninja").read_text()


def test_the_program_runs_where_it_was_built_and_once_installed_and_moved(build, user, parent):
    if build:
        pytest.skip("./dev trial-cpp builds the library again")
    user.run("cmake", "--build", parent, "--target", "outside", CCACHE_BASEDIR=parent.parent)
    assert "sums to 20" in user.run(parent / "outside")
    on_gpu = user.attempt(parent / "outside", "gpu").stdout
    has_plugin = (parent / "mlx_like/lib/libmlx_like_cuda.so").exists()
    assert ("has no CUDA plugin" not in on_gpu) == has_plugin

    user.run("cmake", "--install", parent, "--prefix", user.home / "application")
    moved = (user.home / "application").rename(user.home / "moved application")
    shutil.rmtree(parent)
    assert "sums to 20" in user.run(moved / "bin/outside")
    if has_plugin:
        assert user.attempt(moved / "bin/outside", "gpu").stdout == on_gpu
