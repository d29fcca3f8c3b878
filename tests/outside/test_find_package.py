"""Projects that see only the installed package."""

import re
import runpy

import pytest
from user import ROOT

NO_TOOLKIT = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"


@pytest.fixture(scope="module")
def outside(user, prefix):
    return user.build("tests/outside", prefix, NO_TOOLKIT)


@pytest.fixture(scope="module")
def toy(user, prefix):
    return user.build("examples/plugin", prefix, NO_TOOLKIT)


@pytest.fixture
def configure(user, prefix, tmp_path):
    """Configures a project of these lines in tmp_path, and gives the process."""

    def configure(lines, *options):
        start = "cmake_minimum_required(VERSION 3.25)\nproject(user LANGUAGES CXX)\n"
        (tmp_path / "CMakeLists.txt").write_text(start + lines)
        return user.attempt(
            "cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", *options, cwd=tmp_path
        )

    return configure


def words(process):
    """The output, without CMake's line breaks."""
    return " ".join(process.stdout.split())


def test_a_program_builds_without_cuda_and_runs(user, outside):
    assert "sums to 20" in user.run(outside / "outside")
    assert "cuda" not in user.run("ninja", "-C", outside, "-t", "commands", "outside").lower()


@pytest.mark.usefixtures("plugin")
def test_a_program_finds_the_cuda_plugin_with_no_setting(user, outside):
    # Without a GPU, the plugin itself says why.
    output = user.attempt(outside / "outside", "gpu").stdout
    assert "on Device(gpu, 0) sums to 20" in output or "[cuda]" in output


def test_gpt2_that_python_exported_gives_the_same_logits_in_cpp(user, outside, tmp_path):
    mx = pytest.importorskip("mlx_like.core")
    gpt2 = runpy.run_path(ROOT / "examples/gpt2.py")
    config = gpt2["Config"](vocab_size=50, n_positions=32, n_embd=16, n_layer=2, n_head=2)
    weights = {name: mx.random.normal(shape) for name, shape in config.weight_shapes().items()}
    model = gpt2["GPT2"](config, weights)

    def logits(tokens):
        return model.logits(model(tokens, model.new_cache()))

    prompts = [mx.random.randint(0, 50, (1, length)) for length in (1, 19)]
    function, given, result = (tmp_path / name for name in ("gpt2.mlxfn", "in.npy", "out.npy"))
    with mx.exporter(function, logits) as record:
        for prompt in prompts:
            record(prompt)
    for prompt in prompts:
        mx.save(given, prompt)
        user.run(outside / "run_exported", function, given, result)
        assert mx.allclose(mx.load(result), logits(prompt), atol=1e-4)


def test_the_package_names_neither_the_checkout_nor_its_first_prefix(user, prefix):
    for path in prefix.rglob("*.cmake"):
        assert str(ROOT) not in path.read_text()
        assert str(user.home) not in path.read_text()


def test_a_plugin_of_another_interface_version_is_refused_by_name(user, prefix, outside):
    header = (prefix / "include/mlx_like/runtime/backend.h").read_text()
    version = int(re.search(r"kBackendInterfaceVersion = (\d+)", header)[1])
    stale = outside / "libstale_plugin.so"
    process = user.attempt(outside / "outside", "gpu", MLX_LIKE_BACKEND=stale)
    assert process.returncode == 1
    expected = f"{stale} has backend interface {version - 1}, but this library needs {version}."
    assert expected in process.stdout


def test_a_custom_primitive_and_its_gradient_run_on_the_cpu(user, toy):
    assert "on the cpu backend" in user.run(toy / "polar")


def test_a_plugin_from_outside_runs_built_in_ops_and_a_custom_primitive(user, outside, toy):
    backend = toy / "libtoy_backend.so"
    assert "on the toy backend" in user.run(toy / "polar", MLX_LIKE_BACKEND=backend)
    assert "on Device(gpu, 0)" in user.run(outside / "outside", MLX_LIKE_BACKEND=backend)


@pytest.mark.usefixtures("plugin")
def test_the_events_example_builds_and_runs_if_there_is_a_gpu(user, prefix):
    process = user.attempt(user.build("examples/events", prefix) / "events")
    if process.returncode == 77:
        assert "needs a GPU. [cuda]" in process.stdout
    else:
        assert process.returncode == 0, process.stdout
        assert "with 0 wrong values" in process.stdout


@pytest.mark.usefixtures("plugin")
def test_the_cuda_component_asks_for_a_missing_toolkit(configure):
    process = configure("find_package(mlx_like REQUIRED COMPONENTS cuda)", NO_TOOLKIT)
    assert process.returncode != 0
    assert "needs the CUDA 13 toolkit's headers. Set CUDAToolkit_ROOT" in words(process)


def test_an_unknown_component_is_refused_by_name(configure):
    process = configure("find_package(mlx_like REQUIRED COMPONENTS metal)")
    assert process.returncode != 0
    assert "There is no component 'metal'" in words(process)


@pytest.mark.usefixtures("plugin")
def test_the_cuda_headers_say_how_to_get_the_toolkit(user, prefix):
    (user.home / "bare.cpp").write_text("#include <backend/cuda/driver/toolkit.h>\n")
    folder = prefix / "include/mlx_like_cuda"
    process = user.attempt("c++", "-nostdinc", "-I", folder, "-E", "bare.cpp", CPATH="")
    assert process.returncode != 0
    assert "find_package(mlx_like COMPONENTS cuda)" in process.stdout
