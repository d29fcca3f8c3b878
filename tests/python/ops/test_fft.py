"""Fourier transforms against NumPy."""

import mlx_like.core as mx
import numpy as np
import pytest

from op_cases.case import DTYPES, VIEWS, Random

pytestmark = pytest.mark.usefixtures("device")

KINDS = ("fft", "ifft", "rfft", "irfft")


def signal(name, shape):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    return real if name.startswith("rfft") else real + 1j * imaginary


def assert_close(actual, expected):
    assert actual.dtype == (mx.complex64 if np.iscomplexobj(expected) else mx.float32)
    assert actual.shape == expected.shape
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(np.array(actual), expected, rtol=0, atol=4e-6 * scale)


def check(name, shape, *arguments, **options):
    values = signal(name, shape)
    expected = getattr(np.fft, name)(
        values.astype(np.result_type(values, "d")), *arguments, **options
    )
    assert_close(getattr(mx.fft, name)(mx.array(values), *arguments, **options), expected)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("length", [1, 2, 3, 8, 30, 77, 58, 1024, 10_007])
def test_every_length_transforms(name, length):
    check(name, (3, length // 2 + 1 if name == "irfft" else length), length)


def test_a_long_signal_of_prime_length_transforms():
    check("fft", (131_071,))


@pytest.mark.parametrize("name", KINDS)
def test_a_large_batch_transforms(name):
    check(name, (70_000, 4))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_each_norm_scales_a_cut_or_padded_signal(name, norm):
    check(name, (5, 6), 9, 0, norm)
    check(name + "2", (2, 5, 6), (3, 8), (-2, -1), norm)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("axes", [None, (0,), (3, 1), (-1, 0, 2), (4, 2, 0, 1)])
def test_any_axes_transform(name, axes):
    check(name + "n", (3, 4, 2, 5, 6), axes=axes)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("lengths", [(1, 6), (6, 1), (1, 1), (32, 64)])
def test_two_axes_transform_whatever_their_lengths(name, lengths):
    check(name + "2", (2, 32, 64), lengths, (1, 2))


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_transforms(view):
    x, values = Random((4, 5, 6), view=view).make(np.random.default_rng(1))
    mx.eval(x)
    assert_close(mx.fft.rfft2(x), np.fft.rfft2(values))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_transforms_in_single_precision(dtype):
    x, values = Random((2, 6), dtype).make(np.random.default_rng(2))
    assert_close(mx.fft.fft(x), np.fft.fft(values.astype(complex)))


def test_the_real_inverse_leaves_its_input_alone():
    values = signal("irfft", (4, 64, 33))
    x = mx.array(values) * 1
    mx.eval(x)
    mx.eval(mx.fft.irfft(x), mx.fft.irfft2(x))
    np.testing.assert_array_equal(x, values)


def test_more_lengths_than_there_are_kept_plans_transform():
    values = signal("fft", (8,))
    results = [mx.fft.fft(mx.broadcast_to(mx.array(values), (rows, 8))) for rows in range(1, 81)]
    mx.eval(results)
    for result in results:
        assert_close(result[-1], np.fft.fft(values))


def test_empty_arrays_transform():
    assert mx.fft.rfft(mx.zeros((0, 6))).shape == (0, 4)
    assert mx.fft.fft(mx.zeros((0,)), 2).tolist() == [0, 0]
    assert mx.fft.fftn(mx.ones(2), axes=[]).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("count", [1, 6, 7])
def test_frequencies_follow_the_bins(name, count):
    assert_close(getattr(mx.fft, name)(count, 0.1), getattr(np.fft, name)(count, 0.1))


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, 1, (-1, 0)])
def test_shifts_move_the_zero_frequency(name, axes):
    values = np.arange(60).reshape(3, 4, 5)
    shifted = getattr(mx.fft, name)(mx.array(values), axes)
    np.testing.assert_array_equal(shifted, getattr(np.fft, name)(values, axes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.fft.fft(x, 0), r"\[fft\] The length must be positive"),
        (lambda x: mx.fft.irfft(x[:, :1]), r"\[irfft\] The length must be positive"),
        (lambda x: mx.fft.rfft(x, axis=2), r"\[rfft\]"),
        (lambda x: mx.fft.fftn(x, axes=(0, -2)), r"\[fftn\]"),
        (lambda x: mx.fft.fftn(x[0, 0]), "at least one axis"),
        (lambda x: mx.fft.fft2(x, (2,)), "must be as many"),
        (lambda x: mx.fft.fftn(x, (2,)), "name their `axes`"),
        (lambda x: mx.fft.ifft(x, norm="unit"), "not 'unit'"),
        (lambda x: mx.fft.fftfreq(0), "must be positive"),
        (lambda x: mx.fft.rfftfreq(3, 0), "must not be zero"),
    ],
)
def test_a_bad_argument_is_refused_at_once(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((2, 3)))
