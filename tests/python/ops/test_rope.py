"""`mx.fast.rope`."""

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")
USUAL = {"traditional": False, "base": 100.0, "scale": 1.0, "offset": 0}
TOLERANCES = {"float64": 1e-12, "float32": 2e-4, "float16": 4e-3, "bfloat16": 3e-2}


def rope(x, dims, **options):
    return mx.fast.rope(x, dims, **USUAL | options)


def expected(x, dims, traditional, base, scale, offset, freqs=None):
    x = np.array(x.astype(mx.float64))
    freqs = base ** (np.arange(0, dims, 2) / dims) if freqs is None else np.array(freqs)
    offsets = np.array(offset).reshape(-1, *[1] * (x.ndim - 1))
    turns = np.exp(1j * scale * (np.arange(x.shape[-2])[:, None] + offsets) / freqs)
    real = np.s_[..., 0:dims:2] if traditional else np.s_[..., : dims // 2]
    imag = np.s_[..., 1:dims:2] if traditional else np.s_[..., dims // 2 : dims]
    turned = (x[real] + 1j * x[imag]) * turns
    x[real], x[imag] = turned.real, turned.imag
    return x


CASES = [
    ((2, 3, 5, 8), 8, "float32", {}),
    ((1, 4, 1, 64), 64, "bfloat16", {"offset": 700}),
    ((2, 5, 9), 4, "float16", {"offset": -3, "scale": 0.25}),
    ((2, 5, 2), 2, "float64", {"offset": np.int64(7)}),
    ((2, 2, 3, 5, 8), 6, "float32", {"offset": [3, 9], "scale": 2.0}),
    ((3, 2, 1, 8), 8, "float32", {"offset": [3, 0, 1], "base": None, "freqs": [1, 2, np.inf, 8]}),
    ((2, 3, 4), 4, "float32", {"offset": [4], "base": None, "freqs": [1, 3]}),
    ((2, 33, 64, 64), 64, "float32", {"offset": [1, 5]}),
    ((2, 0, 4), 4, "float32", {}),
]


@pytest.mark.parametrize("traditional", [False, True])
@pytest.mark.parametrize(("shape", "dims", "dtype", "options"), CASES, ids=str)
def test_rope_equals_a_product_of_complex_numbers(shape, dims, dtype, options, traditional):
    x = mx.array(np.random.default_rng(0).normal(size=shape), getattr(mx, dtype))[..., ::-1]
    options = USUAL | options | {"traditional": traditional}
    arrays = {name: mx.array(value) for name, value in options.items() if isinstance(value, list)}
    y = mx.fast.rope(x, dims, **options | arrays)
    assert (y.shape, y.dtype) == (x.shape, x.dtype)
    np.testing.assert_allclose(
        np.array(y.astype(mx.float64)), expected(x, dims, **options), rtol=0, atol=TOLERANCES[dtype]
    )


def test_the_gradient_turns_back():
    x = mx.random.normal((2, 3, 8), key=mx.random.key(0))
    _, (back,) = mx.vjp(lambda x: rope(x, 8, offset=4), [x], [x])
    np.testing.assert_allclose(np.array(back), np.array(rope(x, 8, offset=4, scale=-1)), atol=1e-6)


@pytest.mark.parametrize("length", [1, 5])
@pytest.mark.parametrize("base", [None, 1e4])
def test_a_new_offset_is_a_plan_hit_and_on_a_gpu_one_kernel(counted, device, base, length):
    x, freqs = mx.ones((1, 4, length, 16), mx.bfloat16), mx.ones(8)
    mx.eval(x, freqs)
    for offset in (3, 0, 1, 1000):
        rose = counted(rope(x, 16, offset=offset, base=base, freqs=None if base else freqs))
        assert offset == 3 or rose["plan_misses"] == 0
        assert device.type == mx.cpu or rose["kernels"] == 1


@pytest.mark.parametrize(
    ("shape", "dims", "options", "message"),
    [
        ((3, 4), 4, {}, "three axes"),
        ((2, 3, 4), 3, {}, "`dims` is 3"),
        ((2, 3, 4), 6, {}, "`dims` is 6"),
        ((2, 3, 4), 4, {"base": None}, "one of `base` and `freqs`"),
        ((2, 3, 4), 4, {"base": None, "freqs": np.ones(3)}, r"of shape \(2,\)"),
        ((2, 3, 4), 4, {"offset": 1.5}, "must be an integer"),
        ((2, 3, 4), 4, {"offset": np.arange(3)}, r"of shape \(2,\)"),
    ],
)
def test_bad_arguments_are_refused_by_name(shape, dims, options, message):
    with pytest.raises(ValueError, match=rf"^\[rope\] .*{message}"):
        rope(mx.ones(shape), dims, **options)
