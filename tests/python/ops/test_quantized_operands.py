"""qqmm and gather_qqmm, against quantizing both operands and multiplying in float64."""

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn

pytestmark = pytest.mark.usefixtures("device")
every_mode = pytest.mark.parametrize("mode", ["nvfp4", "mxfp4", "mxfp8"])


def normal(*shape):
    return mx.array(np.random.default_rng(shape).standard_normal(shape))


def rounded(a, mode, scale=None):
    parts = mx.quantize(mx.atleast_2d(a), mode=mode, global_scale=scale)
    values = mx.dequantize(*parts, mode=mode, global_scale=scale, dtype=mx.float32)
    return np.array(values, np.float64).reshape(a.shape)


def check(ours, expected, tolerance=1e-5):
    assert ours.shape == expected.shape
    np.testing.assert_allclose(
        ours.astype(mx.float32), expected, atol=tolerance * abs(expected).max()
    )


@every_mode
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=str)
@pytest.mark.parametrize("rows", [(), (2, 3), (80,)], ids=str)
def test_both_operands_are_rounded(mode, dtype, rows):
    x, w = normal(*rows, 128).astype(dtype), normal(24, 128).astype(dtype)
    for weights in ([w], mx.quantize(w, mode=mode)):
        y = mx.qqmm(x, *weights, mode=mode)
        assert y.dtype == dtype
        check(y, rounded(x, mode) @ rounded(w, mode).T, max(mx.finfo(dtype).eps, 1e-5))


@every_mode
def test_derivatives_pass_straight_through_the_rounding(mode):
    x, w, g = normal(5, 64), normal(8, 64), normal(5, 8)
    _, (dx, dw) = mx.vjp(lambda x, w: mx.qqmm(x, w, mode=mode), [x, w], [g])
    check(dx, np.array(g) @ rounded(w, mode))
    check(dw, np.array(g).T @ rounded(x, mode))
    packed = mx.quantize(w, mode=mode)
    check(mx.vjp(lambda x: mx.qqmm(x, *packed, mode=mode), [x], [g])[1][0], np.array(dx))
    _, (dy,) = mx.jvp(lambda x: mx.qqmm(x, w, mode=mode), [x], [2 * x])
    check(dy, 2 * np.array(x) @ rounded(w, mode).T)


def test_global_scales_bring_large_operands_into_range_and_get_no_gradient():
    x, w = 1e5 * normal(3, 64), 1e-4 * normal(8, 64)
    peak_x, peak_w = abs(x).max(), abs(w).max()
    left, right = rounded(x, "nvfp4", peak_x), rounded(w, "nvfp4", peak_w)
    for weights in ([w], mx.quantize(w, mode="nvfp4", global_scale=peak_w)):

        def product(x, weights=weights):
            return mx.qqmm(x, *weights, global_scale_x=abs(x).max(), global_scale_w=peak_w)

        check(product(x), left @ right.T)
        check(mx.grad(lambda x: product(x).sum())(x), np.ones((3, 8)) @ right)


def test_the_largest_float16_is_not_rounded_to_infinity():
    x, w = mx.full((1, 32), 65504, mx.float16), mx.full((1, 32), 2**-6, mx.float16)
    assert mx.qqmm(x, w, mode="mxfp4").item() == 32752


@every_mode
def test_indices_pick_the_matrices(mode):
    x, w = normal(2, 3, 64), normal(4, 8, 64)
    lhs, rhs = np.array([1, 0, 1]), np.array([3, 3, 0])
    expected = rounded(x, mode)[lhs] @ rounded(w, mode)[rhs].mT
    for weights in ([w, None], mx.quantize(w, mode=mode)):
        check(mx.gather_qqmm(x, *weights, lhs, rhs, mode=mode), expected)
    gradient = mx.grad(lambda w: mx.gather_qqmm(x, w, None, lhs, rhs, mode=mode).sum())(w)
    sums = np.zeros(w.shape)
    np.add.at(sums, rhs, rounded(x, mode)[lhs].sum(axis=1, keepdims=True))
    check(gradient, sums)


def test_each_matrix_may_have_its_own_global_scale():
    x, w = normal(2, 3, 64), normal(2, 8, 64) * mx.array([1, 2.0**20])[:, None, None]
    peaks = 2688 * mx.array([2.0**-8, 2.0**12])
    right = np.stack([rounded(w[i], "nvfp4", peaks[i]) for i in range(2)])
    each = [mx.quantize(w[i], mode="nvfp4", global_scale=peaks[i]) for i in range(2)]
    for weights in ([w], [mx.stack(parts) for parts in zip(*each, strict=True)]):
        y = mx.gather_qqmm(x, *weights, global_scale_x=mx.array(2688.0), global_scale_w=peaks)
        for i in range(2):
            check(y[i], rounded(x[i], "nvfp4") @ right[i].T)


def test_the_layer_trains_and_gives_the_same_once_it_is_packed():
    layer, x = nn.QQLinear(64, 8, mode="mxfp8"), normal(5, 64)
    expected = rounded(x, "mxfp8") @ rounded(layer.weight, "mxfp8").T
    check(layer(x), expected)
    _, gradients = nn.value_and_grad(layer, lambda: layer(x).sum())()
    check(gradients["weight"], np.ones((8, 5)) @ rounded(x, "mxfp8"))
    assert layer.eval().weight.dtype == mx.uint32
    check(layer(x), expected)


@pytest.mark.parametrize("op", [mx.qqmm, mx.gather_qqmm])
@pytest.mark.parametrize(
    ("x", "w", "options", "cause"),
    [
        ((2, 64), (4, 64), {"mode": "affine"}, "not 'affine'"),
        ((2, 32), (4, 64), {}, "the same last extent"),
        ((2, 24), (4, 24), {}, "a multiple of 16"),
        ((), (4, 64), {}, "need"),
        ((2, 64), (4, 64), {"scales": mx.ones(4)}, "Packed weights are uint32"),
        ((2, 64), (4, 64), {"global_scale_x": mx.array(1.0)}, "both operands"),
    ],
)
def test_a_bad_argument_is_named(op, x, w, options, cause):
    with pytest.raises(ValueError, match=rf"^\[{op.__name__}\] .*{cause}"):
        op(mx.ones(x), mx.ones(w), **options)
