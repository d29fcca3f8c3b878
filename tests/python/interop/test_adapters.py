"""The adapters, on stand-ins for the modules of other packages."""

import importlib
import sys

import mlx_like.core as mx
import pytest

from mlx_like import _adapters
from mlx_like._adapters.adapter import waves

# Its kernel has no derivative, and like a real one it exists only where Metal does.
RWKV = (
    "mlx_vlm.models.rwkv7.language",
    """
def plain(r, w, k, v, a, b, state):
    return v * (r * k).sum(3, keepdims=True) * w * a * b, state * 2

class Rwkv7TimeMixing:
    def _wkv7(self, r, w, k, v, a, b, state, steps=None):
        y, state = plain(r, w, k, v, a, b, state)
        return y[..., None], state

def _make_kernel():
    if not mx.metal.is_available():
        return None

    def kernel(*arrays):
        sys.modules[__name__].calls.append(arrays[0].shape)
        return [mx.stop_gradient(out) + ERROR for out in plain(*arrays)]

    return kernel

_kernel = _make_kernel()

def wkv7_kernel(r, w, k, v, a, b, state):
    return _kernel(r, w, k, v, a, b, state)
""",
)
DELTA = (
    "mlx_audio.lm.models.gated_delta",
    """
def gated_delta_ops(q, k, v, g, beta, state=None, mask=None, steps=None):
    calls.append(q.shape)
    beta = mx.broadcast_to(beta, v.shape[:3])
    y, state = mx.fast.gated_delta_update(q, k, v, g, beta, state, mask)
    return y, state + ERROR
""",
)
SCAN = (
    "mlx_audio.lm.models.ssm",
    """
def compute_dt(dt, dt_bias, time_step_limit):
    return mx.clip(mx.exp(dt + dt_bias) - 0.3, *time_step_limit)

def ssm_attn(x, A_log, B, C, D, dt, dt_bias, state=None, time_step_limit=(0, 1), mask=None, step=8):
    calls.append(x.shape)
    dt = compute_dt(dt, dt_bias, time_step_limit)
    return mx.fast.state_space_update(x, dt, -mx.exp(A_log), B, C, D, state, mask)
""",
)
PREAMBLE = "import sys\nimport mlx_like.core as mx\ncalls = []\nERROR = 0\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a stand-in, with one piece of its text replaced."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def load(stand_in, change=("", "")):
        name, text = stand_in
        path = tmp_path / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        (tmp_path / name.partition(".")[0] / "__init__.py").touch()
        path.write_text((PREAMBLE + text).replace(*change))
        _adapters.install()
        return importlib.import_module(name)

    yield load
    for name in [name for name in sys.modules if name.startswith(("mlx_audio", "mlx_vlm"))]:
        del sys.modules[name]


def delta_arguments(width=4):
    keys, each = (1, 5, 1, width), (1, 5, 2)
    return waves(q=keys, k=keys, v=(*each, 3), g=each, beta=each)


def rwkv_arguments(length=5, size=32):
    return [*[mx.ones((1, length, 2, size))] * 6, mx.ones((1, 2, size, size))]


@pytest.mark.usefixtures("device")
def test_an_op_serves_tokens_and_gradients_after_a_check_that_leaves_the_random_state(load):
    mx.random.seed(1)
    drawn = mx.random.uniform().item()
    mx.random.seed(1)
    module = load(DELTA)
    assert mx.random.uniform().item() == drawn
    assert module.calls
    module.calls.clear()

    def gradient(function):
        q, *rest = delta_arguments().values()
        return mx.grad(lambda q: function(q, *rest, mask=mx.arange(5)[None] > 0)[0].sum())(q)

    found = gradient(module.gated_delta_ops)
    assert module.calls == []
    assert mx.allclose(found, gradient(module.gated_delta_ops.__wrapped__))


def test_what_the_op_does_not_serve_takes_the_fallback(load):
    module = load(DELTA)
    module.calls.clear()
    module.gated_delta_ops(**delta_arguments(), steps=2)
    module.gated_delta_ops(**delta_arguments(width=300))
    module.gated_delta_ops(**delta_arguments() | {"beta": mx.ones((1, 1, 1))})
    assert len(module.calls) == 3


def test_every_form_of_a_call_reaches_the_op_with_its_own_values(load):
    module = load(DELTA)
    function, named = module.gated_delta_ops, delta_arguments()
    expected, _ = function.__wrapped__(**named)
    module.calls.clear()
    for count in range(6):
        leading, rest = list(named.values())[:count], list(named.items())[count:]
        for keywords in (dict(rest), dict(reversed(rest), steps=None)):
            assert mx.allclose(function(*leading, **keywords)[0], expected)
    assert module.calls == []
    function(*named.values(), None, None, 2)
    function(**dict(reversed(named.items()), steps=2))
    assert len(module.calls) == 2
    with pytest.raises(TypeError, match="multiple values"):
        function(named["q"], **named)


def test_the_scan_follows_the_packages_time_steps_and_its_defaults(load):
    module = load(SCAN)
    groups, each = (1, 5, 1, 4), (1, 5, 2)
    arguments = waves(x=(*each, 3), A_log=(2,), B=groups, C=groups, D=(2,), dt=each, dt_bias=(2,))
    module.calls.clear()
    found = module.ssm_attn(**arguments, mask=None)
    assert module.calls == []
    expected = module.ssm_attn(**arguments, mask=mx.ones((1, 5), mx.bool_))
    assert len(module.calls) == 1
    assert all(mx.allclose(a, b, atol=1e-6) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    "change", [("beta", "strength"), ("gated_delta_ops", "loop"), ("ERROR = 0", "ERROR = 0.001")]
)
def test_a_function_that_has_changed_is_left_alone_with_one_warning(load, change):
    with pytest.warns(RuntimeWarning, match=f"{DELTA[0]}.gated_delta_ops keeps its slower") as seen:
        module = load(DELTA, change)
    assert len(seen) == 1
    assert not any(hasattr(value, "__wrapped__") for value in vars(module).values())


def test_a_child_that_is_forked_after_the_check_computes(run_python, tmp_path, load):
    load(DELTA)
    run_python(f"""
        import os, sys
        from mlx_like import _adapters
        sys.path.insert(0, {str(tmp_path)!r})
        _adapters.install()
        import {DELTA[0]}
        if os.fork() == 0:
            os._exit(mx.arange(4).sum().item())
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 6
    """)


def test_a_prompt_runs_the_kernel_and_metal_stays_unavailable(load, gpu):
    module = load(RWKV)
    assert module.calls == []
    wkv = module.Rwkv7TimeMixing()._wkv7
    for function in (wkv, mx.compile(wkv)):
        y, state = function(*rwkv_arguments())
        assert (y == 32).all()
        assert (state == 2).all()
    # The first is the check.
    assert module.calls[1:] == [(1, 5, 2, 32)] * 2
    assert module._kernel is None
    assert not module.mx.metal.is_available()


def test_a_kernels_first_call_may_be_inside_a_transform_and_leaves_the_random_state(load, gpu):
    module = load(RWKV)
    wkv = module.Rwkv7TimeMixing()._wkv7
    mx.random.seed(1)
    expected = mx.random.uniform().item()
    mx.random.seed(1)
    r, *rest = rwkv_arguments()
    gradient = mx.compile(mx.grad(lambda r: wkv(r, *rest)[0].sum()))(r)
    assert (gradient == 32).all()
    assert len(module.calls) == 2
    assert mx.random.uniform().item() == expected
    _, (slope,) = mx.jvp(lambda r: wkv(r, *rest)[0], [r], [r])
    assert (slope == 32).all()


def test_what_the_kernel_does_not_serve_takes_the_fallback(load, gpu):
    module = load(RWKV)
    wkv = module.Rwkv7TimeMixing()._wkv7
    r, w, k, v, a, b, state = rwkv_arguments()
    wkv(*rwkv_arguments(length=1))
    wkv(*rwkv_arguments(size=24))
    wkv(r, w[..., :1], k, v, a, b, state)
    wkv(r, w, k, v, a, b, state.astype(mx.float16))
    wkv(*rwkv_arguments(), steps=2)
    with mx.stream(mx.cpu):
        wkv(*rwkv_arguments())
    assert module.calls == []


def test_a_kernel_that_disagrees_is_left_out_with_one_warning(load, gpu):
    wkv = load(RWKV, ("ERROR = 0", "ERROR = 1")).Rwkv7TimeMixing()._wkv7
    with pytest.warns(RuntimeWarning, match="gives other values") as seen:
        results = [wkv(*rwkv_arguments())[0] for _ in range(2)]
    assert len(seen) == 1
    assert all((y == 32).all() for y in results)


def test_a_setting_turns_them_off(load, monkeypatch):
    assert f"{DELTA[0]}: gated_delta_ops" in _adapters.describe()
    monkeypatch.setenv("MLX_LIKE_ADAPTERS", "0")
    assert not hasattr(load(DELTA).gated_delta_ops, "__wrapped__")
    assert _adapters.describe() == ["off, since MLX_LIKE_ADAPTERS is 0"]
