"""The adapters, on a stand-in for a package that has a Metal kernel and a fallback."""

import importlib
import sys

import mlx_like.core as mx
import pytest

from mlx_like import _adapters

NAME = "mlx_audio.lm.models.gated_delta"
# Its kernel has no derivative, and like a real one it exists only where Metal does.
MODULE = """
import mlx_like.core as mx
from mlx_audio import launches

def gated_delta_ops(q, k, v, g, beta, state=None, mask=None, steps=None):
    y = v * (q * k).sum((2, 3))[..., None, None] * (g * beta)[..., None]
    return y, state * 2

def _make_kernel():
    if not mx.metal.is_available():
        return None

    def kernel(*arrays):
        launches.append(arrays[0].shape)
        return [mx.stop_gradient(out) + ERROR for out in gated_delta_ops(*arrays)]

    return kernel

ERROR = 0
_kernel = _make_kernel()

def gated_delta_kernel(q, k, v, g, beta, state, mask=None):
    return _kernel(q, k, v, g, beta, state, mask)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports the module, and gives it with the list of its kernel's launches."""
    folder = tmp_path / "mlx_audio/lm/models"
    folder.mkdir(parents=True)
    (tmp_path / "mlx_audio/__init__.py").write_text("launches = []")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def load(text=MODULE):
        (folder / "gated_delta.py").write_text(text)
        _adapters.install()
        return importlib.import_module(NAME), sys.modules["mlx_audio"].launches

    yield load
    for name in [name for name in sys.modules if name.startswith("mlx_audio")]:
        del sys.modules[name]


def arguments(length=5, size=32):
    keys, gates = mx.ones((1, length, 1, size)), mx.ones((1, length, 2))
    return [keys, keys, mx.ones((1, length, 2, 4)), gates, gates, mx.ones((1, 2, 4, size))]


def test_a_prompt_runs_the_kernel_and_metal_stays_unavailable(load, gpu):
    module, launches = load()
    assert launches == []
    for function in (module.gated_delta_ops, mx.compile(module.gated_delta_ops)):
        y, state = function(*arguments())
        assert (y == 32).all()
        assert (state == 2).all()
    # The first is the check.
    assert launches[1:] == [(1, 5, 1, 32)] * 2
    assert module._kernel is None
    assert not module.mx.metal.is_available()


def test_the_first_call_may_be_inside_a_transform_and_leaves_the_random_state(load, gpu):
    module, launches = load()
    mx.random.seed(1)
    expected = mx.random.uniform().item()
    mx.random.seed(1)
    q, *rest = arguments()
    gradient = mx.compile(mx.grad(lambda q: module.gated_delta_ops(q, *rest)[0].sum()))(q)
    assert (gradient == 8).all()
    assert len(launches) == 2
    assert mx.random.uniform().item() == expected
    _, (slope,) = mx.jvp(lambda q: module.gated_delta_ops(q, *rest)[0], [q], [q])
    assert (slope == 32).all()


def test_what_the_kernel_does_not_serve_takes_the_fallback(load, gpu):
    module, launches = load()
    q, k, v, g, beta, state = arguments()
    module.gated_delta_ops(*arguments(length=1))
    module.gated_delta_ops(*arguments(size=24))
    module.gated_delta_ops(q, k, v, g[..., :1], beta, state)
    module.gated_delta_ops(q, k, v, g, beta, state.astype(mx.float16))
    module.gated_delta_ops(*arguments(), steps=2)
    with mx.stream(mx.cpu):
        module.gated_delta_ops(*arguments())
    assert launches == []


def test_a_kernel_that_disagrees_is_left_out_with_one_warning(load, gpu):
    module, _ = load(MODULE.replace("ERROR = 0", "ERROR = 1"))
    with pytest.warns(RuntimeWarning, match="gives other values") as seen:
        results = [module.gated_delta_ops(*arguments())[0] for _ in range(2)]
    assert len(seen) == 1
    assert all((y == 32).all() for y in results)


@pytest.mark.parametrize("change", [("beta", "strength"), ("gated_delta_ops", "loop")])
def test_a_function_that_has_changed_is_left_alone(load, change):
    with pytest.warns(RuntimeWarning, match=f"{NAME}.gated_delta_ops keeps its slower form"):
        module, _ = load(MODULE.replace(*change))
    assert not any(hasattr(value, "__wrapped__") for value in vars(module).values())


def test_a_setting_turns_them_off(load, monkeypatch):
    assert f"{NAME}: gated_delta_ops" in _adapters.describe()
    monkeypatch.setenv("MLX_LIKE_ADAPTERS", "0")
    assert not hasattr(load()[0].gated_delta_ops, "__wrapped__")
    assert _adapters.describe() == ["off, since MLX_LIKE_ADAPTERS is 0"]
