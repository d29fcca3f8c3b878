"""Products that are large enough for a GPU to pad their matrices, or to split their floats."""

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_cuda

pytestmark = pytest.mark.usefixtures("gpu")
LAYOUTS = ["rows rows", "rows columns", "columns rows", "columns columns"]


def lying(x, layout):
    x = mx.contiguous(x.swapaxes(-1, -2)).swapaxes(-1, -2) if layout == "columns" else x
    mx.eval(x)
    return x


def integers(*shape, dtype=mx.bfloat16):
    """So small that their products and sums are exact."""
    x = mx.array(np.random.default_rng(shape).integers(-1, 2, shape, np.int8)).astype(dtype)
    mx.eval(x)
    return x


def floats(x):
    return np.array(x.astype(mx.float32))


def normal(*shape, seed=0):
    return mx.random.normal(shape, key=mx.random.key(sum(shape) + seed))


class TestOddExtents:
    @pytest.mark.parametrize("layouts", LAYOUTS)
    @pytest.mark.parametrize(
        ("m", "n", "k"), [(815, 824, 832), (824, 817, 832), (824, 832, 812), (813, 817, 819)]
    )
    def test_any_extent_may_be_odd(self, m, n, k, layouts):
        a, b = map(lying, (integers(m, k), integers(k, n)), layouts.split())
        np.testing.assert_array_equal(floats(a @ b), floats(a) @ floats(b))

    @pytest.mark.parametrize(
        ("left", "right"),
        [
            ((3, 16, 229, 229), (3, 16, 229, 229)),
            ((3, 1, 229, 231), (16, 231, 227)),
            ((48, 229, 232), (48, 232, 227)),
            ((12, 301, 403), (403, 405)),
            ((2701, 1, 403), (403, 505)),
        ],
    )
    @pytest.mark.parametrize("layouts", ["rows rows", "rows columns", "columns rows"])
    def test_batches_may_broadcast(self, left, right, layouts):
        a, b = integers(*left, dtype=mx.float16), integers(*right, dtype=mx.float16)
        a, b = map(lying, (a, b), layouts.split())
        np.testing.assert_array_equal(floats(a @ b), floats(a) @ floats(b))

    def test_a_factor_may_start_anywhere(self):
        a, b = integers(824, 840)[:, 3:835], integers(833, 824)[1:]
        np.testing.assert_array_equal(floats(a @ b), floats(a) @ floats(b))

    @pytest.mark.parametrize("layouts", LAYOUTS)
    def test_no_padding_or_neighbouring_element_reaches_a_sum(self, layouts):
        def amid_nans(x, layout):
            framed = mx.pad(x, ((0, 1), (0, 1)), constant_values=np.nan)
            return lying(framed, layout)[:-1, :-1]

        mx.eval([mx.full((824, 832), np.nan, mx.bfloat16) + i for i in range(8)])
        a, b = map(amid_nans, (integers(823, 823), integers(823, 823)), layouts.split())
        np.testing.assert_array_equal(floats(a @ b), floats(a) @ floats(b))

    @pytest.mark.parametrize(("m", "n"), [(2048, 8193), (2049, 8196), (2055, 8199)])
    def test_wide_results_are_written_where_they_stay(self, m, n):
        x, w = integers(1, m, 32), integers(n, 32)
        mx.synchronize()
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        product = x @ w.T
        mx.eval(product)
        assert mx.get_peak_memory() - before < 1.5 * product.nbytes
        np.testing.assert_array_equal(floats(product), floats(x) @ floats(w).T)

    @pytest.mark.parametrize("layouts", LAYOUTS)
    @pytest.mark.parametrize("view", [lambda x: x, lambda x: x.reshape(826, 817), lambda x: x[1:]])
    def test_a_result_has_no_gaps(self, counted, view, layouts):
        a, b = map(lying, (integers(2, 413, 832), integers(832, 817)), layouts.split())
        result = view(a @ b)
        mx.eval(result)
        assert counted(mx.contiguous(result))["kernels"] == 0
        gappy = result[..., 1:]
        mx.eval(gappy)
        assert counted(mx.contiguous(gappy))["kernels"] == 1

    def test_a_padded_result_is_an_array_like_any(self):
        a, b, bias = integers(824, 832), integers(832, 815), integers(815)
        expected, product = floats(a) @ floats(b), a @ b
        mx.eval(product)
        np.testing.assert_array_equal(floats(product.reshape(-1)), expected.reshape(-1))
        np.testing.assert_array_equal(floats(mx.sort(product)), np.sort(expected))
        np.testing.assert_array_equal(floats(a @ b + bias), expected + floats(bias))
        product[3] = 7
        expected[3] = 7
        np.testing.assert_array_equal(floats(product), expected)

    def test_an_update_between_two_products_reaches_the_second(self):
        a, b = integers(824, 815), integers(815, 832)
        changed, expected = -a, -floats(a)
        before = changed @ b
        changed[3] = 1
        results = before, changed @ b
        del changed
        mx.eval(results)
        np.testing.assert_array_equal(floats(results[0]), expected @ floats(b))
        expected[3] = 1
        np.testing.assert_array_equal(floats(results[1]), expected @ floats(b))

    def test_an_odd_vocabulary_takes_no_more_memory_or_passes_over_logits_to_train(self, counted):
        def train(vocabulary):
            x, w = integers(4, 576, 128) / 8, integers(vocabulary, 128)
            targets = mx.arange(4 * 576).reshape(4, 576, 1) % vocabulary
            mx.eval(x, targets)

            def loss(x, w):
                logits = (x @ w.T).astype(mx.float32)
                chosen = mx.take_along_axis(logits, targets, -1)
                return (mx.logsumexp(logits, -1, keepdims=True) - chosen).sum()

            gradients = mx.grad(loss, (0, 1))(x, w)
            mx.synchronize()
            mx.reset_peak_memory()
            before = mx.get_active_memory()
            kernels = counted(gradients)["kernels"]
            peak = mx.get_peak_memory() - before
            with mx.stream(mx.cpu):
                expected = mx.grad(loss, (0, 1))(x, w)
            for ours, theirs in zip(gradients, expected, strict=True):
                np.testing.assert_allclose(floats(ours), floats(theirs), rtol=0.02, atol=0.02)
            return kernels, peak

        (odd_kernels, odd_peak), (kernels, peak) = train(2047), train(2048)
        # The last columns of the logits, a copy of the weights, and zeros for it and the cotangent.
        assert odd_kernels == kernels + 4
        assert odd_peak < 1.1 * peak


def by_plain_float32(a, b):
    sums = np.zeros((len(a), b.shape[1]), np.float32)
    for column, row in zip(a.T.astype(np.float64), b, strict=True):
        sums = (sums + np.outer(column, row)).astype(np.float32)
    return sums


def error_of(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


def check_sample(product, a, b, bias=0.0):
    """Some rows and columns of each matrix, the last among them. The factors are unrelated."""
    rows, columns = slice(None, None, -61), slice(None, None, -37)
    a, b = np.array(a[..., rows, :], np.float64), np.array(b[..., columns], np.float64)
    exact = a @ b + (bias if isinstance(bias, float) else np.array(bias[columns]))
    np.testing.assert_allclose(
        np.array(product[..., rows, columns]), exact, atol=2e-5 * exact.std(), rtol=0
    )


@needs_cuda
class TestFloat32:
    @pytest.mark.parametrize("depth", [128, 1024])
    @pytest.mark.parametrize(
        "spread",
        [
            pytest.param(lambda x: x, id="normal"),
            pytest.param(mx.abs, id="positive"),
            pytest.param(lambda x: x * 2.0**-68, id="tiny"),
            pytest.param(lambda x: x * 2.0**55, id="huge"),
            pytest.param(lambda x: mx.exp(x * 4), id="of many sizes"),
        ],
    )
    def test_it_is_as_accurate_as_a_plain_sum(self, spread, depth):
        a, b = spread(normal(4096, depth)), spread(normal(depth, 4097))
        actual = np.array((a @ b)[::256, ::8])
        a, b = np.array(a[::256]), np.array(b[:, ::8])
        exact = a.astype(np.float64) @ b
        # Where the library's sum is a plain one, it may take another order.
        assert error_of(actual, exact) <= 1.05 * error_of(by_plain_float32(a, b), exact)

    @pytest.mark.parametrize("spread", [0.5, 2, 4, 6])
    def test_small_elements_of_the_shortest_split_sums_are_as_accurate_too(self, spread):
        a, b = mx.exp(normal(4096, 256) * spread), mx.exp(normal(256, 4097) * spread)
        actual = np.array((a @ b)[::256, ::8])
        a, b = np.array(a[::256]), np.array(b[:, ::8])
        exact = a.astype(np.float64) @ b
        ours, plain = (np.linalg.norm(x / exact - 1) for x in (actual, by_plain_float32(a, b)))
        assert ours <= 1.05 * plain

    def test_subnormal_factors_keep_their_bits(self):
        bits = np.random.default_rng(0).integers(1, 1 << 23, (2048, 2048), np.uint32)
        product = mx.array(bits.view(np.float32)) @ (mx.eye(2048) * 2.0**100)
        np.testing.assert_array_equal(np.array(product), bits * 2.0**-49)

    def test_infinities_and_nans_go_only_where_they_belong(self):
        a, b = (np.array(integers(*s, dtype=mx.float32)) for s in ((2050, 1024), (1024, 2051)))
        a[5, 7], a[300, 0], a[2049, 1023] = np.inf, np.nan, -np.inf
        b[9, 2050], b[100, 131] = np.inf, -np.inf
        a[77] = 0
        a[77, 500] = np.finfo(np.float32).max
        with np.errstate(invalid="ignore"):
            expected = a.astype(np.float64) @ b
        np.testing.assert_array_equal(np.array(mx.array(a) @ mx.array(b)), expected)

    @pytest.mark.parametrize("layouts", LAYOUTS)
    @pytest.mark.parametrize(
        ("left", "right"),
        [
            ((2048, 1024), (1024, 2048)),
            ((2001, 1003), (1003, 3005)),
            ((5, 1000, 999), (5, 999, 1002)),
            ((1000, 996), (2, 3, 996, 1002)),
        ],
    )
    def test_any_layout_and_extent_will_do(self, left, right, layouts):
        a, b = map(lying, (normal(*left), normal(*right)), layouts.split())
        check_sample(a @ b, a, b)

    @pytest.mark.parametrize(
        ("m", "n", "k"),
        [(2048, 2048, 1024), (2048, 2048, 24000), (1024, 90000, 1024), (90001, 1024, 1024)],
    )
    def test_a_product_of_any_size_takes_a_bias(self, m, n, k):
        x, w, bias = normal(m, k), normal(n, k, seed=1), normal(n)
        check_sample(x @ w.T + bias, x, w.T, bias)


@needs_cuda
class TestFloat32Convolutions:
    @pytest.mark.parametrize(
        ("image", "weights", "options"),
        [
            ((2, 9001, 128), (256, 7, 128), {"padding": 9, "kernel_dilation": 3}),
            ((1, 30000, 93), (251, 5, 93), {"padding": ([4], [-1])}),
            ((7, 64, 64, 128), (128, 3, 3, 128), {"padding": 1}),
            ((3, 70, 83, 126), (250, 3, 5, 126), {"padding": (0, 3), "kernel_dilation": (2, 1)}),
            ((1, 12, 40, 44, 128), (128, 3, 3, 3, 128), {"padding": 1, "flip": True}),
        ],
    )
    def test_a_result_and_its_gradients_equal_those_of_halves(self, image, weights, options):
        def everything(dtype):
            inputs = [integers(*shape, dtype=dtype) for shape in (image, weights)]
            result = mx.conv_general(*inputs, **options)
            # Unlike the image, or the weights' gradient would have sums too large for halves.
            seed = integers(1, *result.shape, dtype=dtype)[0]
            return result, *mx.vjp(lambda *x: mx.conv_general(*x, **options), inputs, [seed])[1]

        for ours, expected in zip(everything(mx.float32), everything(mx.float16), strict=True):
            assert mx.array_equal(ours, expected)

    def test_an_image_may_be_larger_than_the_workspace(self):
        x, w = normal(1, 900, 900, 128).round(), normal(128, 3, 3, 128).round()
        halves = mx.conv2d(x.astype(mx.float16), w.astype(mx.float16), padding=1)
        assert mx.array_equal(mx.conv2d(x, w, padding=1), halves)

    def test_it_is_as_accurate_as_a_plain_sum(self):
        x, w = mx.abs(normal(1, 20000, 128)), mx.abs(normal(256, 5, 128))
        actual = np.array(mx.conv1d(x, w)[0, :16])
        windows = np.stack([np.array(x[0, i : i + 5]).ravel() for i in range(16)])
        matrix = np.array(w).reshape(256, -1).T
        exact = windows.astype(np.float64) @ matrix
        assert error_of(actual, exact) <= 1.05 * error_of(by_plain_float32(windows, matrix), exact)

    def test_infinities_and_nans_reach_only_their_windows(self):
        x, w = integers(7, 64, 64, 128, dtype=mx.float32), integers(128, 3, 3, 128)
        x[0, 0, 63, 5], x[3, 63, 0, 127], x[1, 7, 7, 0] = np.inf, np.nan, -np.inf
        with mx.stream(mx.cpu):
            expected = mx.conv2d(x, w, padding=1)
        np.testing.assert_array_equal(np.array(mx.conv2d(x, w, padding=1)), np.array(expected))
