"""mlx-lm's Metal kernels and its recurrent layers on a GPU, against plain ops on the CPU."""

import importlib
import inspect
from types import ModuleType, SimpleNamespace

import mlx_like.core as mx
import numpy as np
import plain_kernels
import pytest
from workflows import greedy

from mlx_like.utils import tree_flatten
from mlx_lm_table import CHECKS, PROMPTS, random_model

pytestmark = [
    pytest.mark.skipif(not mx.cuda.is_available(), reason="these need a CUDA GPU"),
    # An adapter that gives up leaves the right values.
    pytest.mark.filterwarnings(r"error:\[compat\]"),
]

TOLERANCES = {mx.float32: 1e-4, mx.bfloat16: 3e-2}
in_both_dtypes = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
HYBRIDS = """
    baichuan_m1 bailing_hybrid bailing_moe_linear bailing_moe_v3 falcon_h1 gear granitemoehybrid
    jamba kimi_k3 kimi_linear lfm2 lfm2_moe mamba mamba2 nemotron_h olmo_hybrid plamo2
    prism_hadamard_qwen35 qwen3_5 qwen3_5_moe qwen3_next recurrent_gemma rwkv7
""".split()


def module_of(name):
    return importlib.import_module(f"mlx_lm.{name}")


def drawn(dtype, scale=1.0, **shapes):
    random = np.random.default_rng(len(shapes))
    return {
        name: mx.array(scale * random.standard_normal(shape), dtype)
        for name, shape in shapes.items()
    }


def values_of(call, device):
    with mx.stream(device):
        leaves = [leaf for _, leaf in tree_flatten(call()) if leaf is not None]
        mx.eval(leaves)
    return [np.array(leaf.astype(mx.float32, stream=mx.cpu)) for leaf in leaves]


def check(on_gpu, on_cpu=None, tolerance=1e-3):
    """The tolerance is a share of the largest value."""
    found, expected = values_of(on_gpu, mx.gpu), values_of(on_cpu or on_gpu, mx.cpu)
    for ours, theirs in zip(found, expected, strict=True):
        largest = abs(theirs[np.isfinite(theirs)]).max()
        np.testing.assert_allclose(ours, theirs, 0, tolerance * largest, False, strict=True)


@pytest.fixture
def with_metal(monkeypatch):
    """Copies a module, with no adapters. On a GPU it launches its kernels, and one must run."""
    launched, define = [], mx.fast.metal_kernel

    def recording(**definition):
        kernel = define(**definition)
        return lambda **arguments: launched.append(kernel) or kernel(**arguments)

    def copy(name):
        plain, module = module_of(name), ModuleType(f"mlx_lm.{name}")
        module.__package__ = plain.__package__
        monkeypatch.setattr(mx.metal, "is_available", lambda: True)
        monkeypatch.setattr(mx.fast, "metal_kernel", recording)
        exec(inspect.getsource(plain), vars(module))
        return module

    yield copy
    assert launched


@pytest.mark.parametrize(
    ("dtype", "width", "by_channel", "is_padded"),
    [
        (mx.float32, 64, False, False),
        (mx.bfloat16, 64, False, True),
        (mx.bfloat16, 32, True, False),
        (mx.float32, 96, True, True),
        (mx.bfloat16, 128, False, False),
    ],
    ids=str,
)
def test_the_gated_delta_kernels_equal_their_fallback(
    with_metal, dtype, width, by_channel, is_padded
):
    module, keys, each = with_metal("models.gated_delta"), (2, 7, 2, width), (2, 7, 4)
    given = drawn(dtype, width**-0.5, q=keys, k=keys, v=(*each, 24), beta=each)
    given |= drawn(mx.float32, g=(*each, width) if by_channel else each, state=(2, 4, 24, width))
    given["g"] = mx.sigmoid(given["g"] + 2)
    visible = mx.arange(7) >= mx.array([[0], [3 * is_padded]])

    def run(function):
        output, state = function(**given, mask=visible if is_padded else None)
        return mx.where(visible[..., None, None], output, 0), state

    kernels = [module.gated_delta_kernel, *[module.gated_delta_kernel_xtree] * (width == 128)]
    check(
        lambda: [run(kernel) for kernel in kernels],
        lambda: [run(module.gated_delta_ops)] * len(kernels),
        TOLERANCES[dtype],
    )


@in_both_dtypes
def test_the_state_space_kernel_equals_its_fallback(with_metal, dtype):
    module, groups = with_metal("models.ssm"), (2, 1, 2, 64)
    given = drawn(dtype, hidden_states=(2, 1, 4, 20), B=groups, C=groups, D=4, dt=(2, 1, 4))
    given |= drawn(mx.float32, A_log=4, dt_bias=4, state=(2, 4, 20, 64))
    check(lambda: module.ssm_update(**given), tolerance=TOLERANCES[dtype])


@in_both_dtypes
def test_the_residual_mixing_kernel_equals_its_fallback(with_metal, dtype):
    module, rows = with_metal("models.kimi_k3"), (2, 5, 1200)
    *earlier, last = drawn(dtype, a=rows, b=rows, c=rows, d=rows).values()
    blocks, weight = module.ResidualBlocks(1e-5), drawn(mx.float32, 0.03, w=1200)["w"]
    for block in earlier:
        blocks.append(block)
    check(lambda: module._attn_res_mix(blocks, last, weight, 1e-5), tolerance=TOLERANCES[dtype])


def test_the_sinkhorn_kernel_equals_its_fallback(with_metal):
    module, x = with_metal("models.deepseek_v41"), drawn(mx.float32, x=(3, 100, 4, 4))["x"]
    check(lambda: module._sinkhorn(abs(x), iters=20, eps=mx.array([1e-6])), tolerance=1e-5)


@in_both_dtypes
@pytest.mark.parametrize("name", ["kl_div_loss", "js_div_loss"])
def test_the_loss_kernels_and_their_gradients_equal_their_fallbacks(with_metal, name, dtype):
    loss = getattr(with_metal("tuner.losses"), name)
    q, p, weights = drawn(dtype, q=(2, 3, 5003), p=(2, 3, 5003), weights=(2, 3)).values()

    def run(dtype):
        return mx.vjp(
            lambda q: loss(q, p.astype(dtype)), [q.astype(dtype)], [weights.astype(dtype)]
        )

    check(lambda: run(dtype), lambda: run(mx.float32), TOLERANCES[dtype])


@in_both_dtypes
@pytest.mark.parametrize("size", [32, 64])
def test_the_rwkv7_adapter_has_the_values_and_gradients_of_the_loop(dtype, size):
    adapted = module_of("models.rwkv7").Rwkv7TimeMixing._wkv7
    rows = dict.fromkeys("rwkvab", (2, 5, 3, size))
    given = list(drawn(dtype, 0.2, **rows, state=(2, 3, size, size)).values())

    def run(function, dtype):
        def outputs(*arrays):
            return function(SimpleNamespace(), *arrays)

        arrays = [array.astype(dtype) for array in given]
        return mx.vjp(outputs, arrays, list(outputs(*arrays)))

    check(
        lambda: run(adapted, dtype), lambda: run(adapted.__wrapped__, mx.float32), TOLERANCES[dtype]
    )


def wide_calls(dtype):
    """Rows that take several SIMD-groups, which those of a tiny model do not."""
    width, rows = 1100, (2, 3, 1100)
    x = drawn(dtype, branch=rows, experts=(2, 3, 4, width), qkvg=(2, 3, 12 * 80), o=(2, 3, 4, 80))
    f = drawn(mx.float32, stream=rows, a=width, b=width, w=width, routes=(2, 3, 70), bias=70)
    norm = SimpleNamespace(weight=f["w"], eps=1e-5)
    gates = {"alpha": f["a"], "beta": f["b"], "post_eps": 1e-5}
    heads = {"n_heads": 4, "n_kv_heads": 2, "head_dim": 80, "eps": 1e-5, "query_scale": 0.7}
    routing = {"top_k": 4, "multiplier": 0.5, "score_eps": 1e-6, "route_scale": 2.0}
    return lambda kernels: [
        kernels.expert_routing(f["routes"], f["bias"], **routing),
        kernels.pre_norm(f["stream"], norm, dtype=dtype),
        kernels.norm_add_norm(x["branch"], f["stream"], **gates, post_weight=None, next_norm=norm),
        kernels.norm_add_norm(
            x["branch"], f["stream"], **gates, post_weight=f["w"], next_norm=None
        ),
        kernels.post_expert_norm_combine(
            x["experts"], f["routes"][..., :4], norm_weight=f["w"], eps=1e-5
        ),
        kernels.qk_norm(x["qkvg"], **heads),
        kernels.qk_norm_rope(x["qkvg"], **heads, rope_base=1e4, offset=mx.array([40, 7])),
        kernels.rms_norm_sigmoid_gate(x["o"].swapaxes(1, 2), x["qkvg"][..., 640:], eps=1e-5),
    ]


@in_both_dtypes
def test_the_kernels_with_no_fallback_equal_plain_ops(dtype):
    calls = wide_calls(dtype)
    check(lambda: calls(module_of("kernels")), lambda: calls(plain_kernels), TOLERANCES[dtype])


@pytest.mark.parametrize("name", ["bitnet", "muse_spark"])
def test_a_model_that_needs_metal_generates_what_plain_ops_do(name, monkeypatch):
    def generate(device):
        with mx.stream(device):
            return greedy(random_model(name), PROMPTS[0], 6, stream=mx.default_stream(device))

    tokens, logprobs = generate(mx.gpu)
    for owner in (module_of("models.muse_spark"), module_of("models.bitlinear_layers").BitLinear):
        for function, plain in inspect.getmembers(plain_kernels, inspect.isfunction):
            if hasattr(owner, function):
                monkeypatch.setattr(owner, function, plain)
    expected_tokens, expected_logprobs = generate(mx.cpu)
    assert tokens == expected_tokens
    np.testing.assert_allclose(logprobs, expected_logprobs, atol=1e-3)


@pytest.mark.parametrize("title", ["float32", "batch", "gradient"])
@pytest.mark.parametrize("name", HYBRIDS)
def test_a_hybrid_model_gives_what_it_gives_on_the_cpu(name, title, monkeypatch):
    if (name, title) == ("recurrent_gemma", "gradient"):
        pytest.skip("mlx-lm cannot train it")

    def run():
        stream = mx.default_stream(mx.default_device())
        monkeypatch.setattr(module_of("generate"), "generation_stream", stream)
        return CHECKS[title](random_model(name))

    check(run)
