"""quantize, dequantize and fp8, against their definitions in NumPy."""

import mlx_like.core as mx
import numpy as np
import pytest

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E4M3 = np.array([c / 512 if c < 8 else (1 + c % 8 / 8) * 2.0 ** (c // 8 - 7) for c in range(127)])


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def unpacked(words, bits):
    stream = np.unpackbits(np.array(words).view(np.uint8), axis=-1, bitorder="little")
    return stream.reshape(*words.shape[:-1], -1, bits) @ (1 << np.arange(bits))


def nearest(values, table):
    """The codes of the nearest values, where a tie goes to the even code."""
    distances = np.abs(np.minimum(np.abs(values), table[-1])[..., None] - table)
    is_nearest = distances == distances.min(-1, keepdims=True)
    codes = np.argmax(is_nearest * (2 - np.arange(len(table)) % 2), -1)
    return codes + np.signbit(values) * (8 if table is E2M1 else 128)


def value_of(codes, table):
    sign = 8 if table is E2M1 else 128
    return np.where(codes >= sign, -1, 1) * table[codes % sign]


@pytest.mark.parametrize(("bits", "size"), [(2, 32), (3, 64), (4, 64), (5, 128), (6, 32), (8, 128)])
def test_affine_codes_scales_and_biases_are_as_defined(device, bits, size):
    w = normal(2, 3, 256)
    w[0, 0] = 0
    words, scales, biases = mx.quantize(mx.array(w), size, bits)

    groups, last = w.reshape(2, 3, -1, size), np.float32(2**bits - 1)
    low, high = groups.min(-1), groups.max(-1)
    rises = abs(low) > abs(high)
    edge = np.where(rises, low, high)
    step = np.maximum((high - low) / last, np.float32(1e-7))
    step = np.where(rises, step, -step)
    steps = np.rint(edge / step)
    scale = np.divide(edge, steps, out=step, where=steps != 0)[..., None]
    bias = np.where(steps != 0, edge, 0)[..., None]
    codes = np.clip(np.rint((groups - bias) / scale), 0, last)

    np.testing.assert_array_equal(scales, scale[..., 0])
    np.testing.assert_array_equal(biases, bias[..., 0])
    np.testing.assert_array_equal(unpacked(words, bits), codes.reshape(w.shape))
    restored = mx.dequantize(words, scales, biases, size, bits)
    np.testing.assert_array_equal(restored, (codes * scale + bias).reshape(w.shape))


def test_one_bit_chooses_between_the_extremes(device):
    w = normal(3, 32)
    low, high = w.min(-1, keepdims=True), w.max(-1, keepdims=True)
    restored = mx.dequantize(*mx.quantize(mx.array(w), 32, 1), 32, 1)
    np.testing.assert_allclose(restored, np.where(w > (low + high) / 2, high, low), atol=1e-6)


@pytest.mark.parametrize("mode", ["mxfp4", "mxfp8", "nvfp4"])
def test_small_float_codes_and_scales_are_as_defined(device, mode):
    w = normal(5, 64) * np.float32([[0.1], [1], [3], [50], [700]])
    table, bits = (E4M3, 8) if mode == "mxfp8" else (E2M1, 4)
    words, scales = mx.quantize(mx.array(w), mode=mode)

    groups = w.reshape(5, -1, 16 if mode == "nvfp4" else 32)
    wanted = abs(groups).max(-1) / np.float32(table[-1])
    if mode == "nvfp4":
        scale_codes = nearest(wanted, E4M3)
        scale = E4M3[scale_codes]
    else:
        scale_codes = np.ceil(np.log2(wanted)) + 127
        scale = 2.0 ** (scale_codes - 127)
    codes = nearest(groups / scale[..., None].astype(np.float32), table)

    np.testing.assert_array_equal(scales, scale_codes)
    np.testing.assert_array_equal(unpacked(words, bits), codes.reshape(w.shape))
    assert mx.dequantize(words, scales, mode=mode).dtype == mx.bfloat16
    restored = mx.dequantize(words, scales, mode=mode, dtype=mx.float32)
    expected = value_of(codes, table) * scale[..., None]
    np.testing.assert_array_equal(restored, expected.reshape(w.shape))


def test_a_global_scale_keeps_weights_that_are_too_small_for_nvfp4(device):
    w = mx.array(normal(4, 64) * 1e-5)
    peak = mx.abs(w).max()
    parts = mx.quantize(w, mode="nvfp4", global_scale=peak)
    restored = mx.dequantize(*parts, mode="nvfp4", global_scale=peak, dtype=mx.float32)
    np.testing.assert_allclose(restored, w, atol=peak.item() / 5)
    assert not mx.dequantize(*mx.quantize(w, mode="nvfp4"), mode="nvfp4").any().item()


def test_fp8_rounds_to_even_and_saturates(device):
    values = np.concatenate([E4M3, (E4M3[1:] + E4M3[:-1]) / 2, [1e-9, 470, np.inf]])
    values = np.concatenate([values, -values]).astype(np.float32)
    codes = mx.to_fp8(mx.array(values))
    np.testing.assert_array_equal(codes, nearest(values, E4M3))
    np.testing.assert_array_equal(mx.from_fp8(codes, mx.float32), value_of(np.array(codes), E4M3))
    assert mx.isnan(mx.from_fp8(mx.to_fp8(mx.array(mx.nan)))).item()


@pytest.mark.parametrize("bits", [4, 8])
def test_dequantizing_is_one_kernel(device, counted, bits):
    parts = mx.quantize(mx.array(normal(10, 128)), bits=bits)
    mx.eval(parts)
    assert counted(mx.dequantize(*parts, bits=bits))["kernels"] == 1


@pytest.mark.parametrize("shape", [(0, 64), (3, 0)])
def test_empty_weights_quantize(device, shape):
    restored = mx.dequantize(*mx.quantize(mx.zeros(shape, mx.float16)))
    assert (np.array(restored).shape, restored.dtype) == (shape, mx.float16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w, q: mx.quantize(w[0]), "two axes"),
        (lambda w, q: mx.quantize(w[:, :48]), "multiple of the group size"),
        (lambda w, q: mx.quantize(w.astype(mx.int32)), "real and floating"),
        (lambda w, q: mx.quantize(w, 16), "32, 64 or 128"),
        (lambda w, q: mx.quantize(w, bits=7), "7 bits"),
        (lambda w, q: mx.quantize(w, mode="int4"), "'int4'"),
        (lambda w, q: mx.quantize(w, 64, mode="mxfp4"), "groups of 32"),
        (lambda w, q: mx.quantize(w, global_scale=mx.array(1.0)), "Only mode 'nvfp4'"),
        (lambda w, q: mx.dequantize(*q[:2]), "needs biases"),
        (lambda w, q: mx.dequantize(*q, bits=8), "do not match"),
        (lambda w, q: mx.dequantize(*q[:2], mode="mxfp4"), "uint8"),
        (lambda w, q: mx.dequantize(w, *q[1:]), "uint32"),
        (lambda w, q: mx.from_fp8(w), "uint8"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    w = mx.ones((2, 64))
    with pytest.raises(ValueError, match=message):
        call(w, mx.quantize(w))
