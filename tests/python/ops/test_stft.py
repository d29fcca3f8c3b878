"""Short-time Fourier transforms, against their definition in NumPy."""

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")
SIGNAL = np.random.default_rng(0).standard_normal((2, 3, 50)).astype(np.float32)
WINDOW = np.hamming(6).astype(np.float32)


@pytest.mark.parametrize("mode", ["reflect", "constant", "edge", None])
@pytest.mark.parametrize(("size", "hop"), [(8, 2), (9, 4), (6, 7)])
def test_each_frame_is_windowed_and_transformed(mode, size, hop):
    padded = np.pad(SIGNAL, [(0, 0), (0, 0), (size // 2, size // 2)], mode) if mode else SIGNAL
    frames = np.lib.stride_tricks.sliding_window_view(padded, size, axis=-1)[..., ::hop, :]
    frames = frames * np.pad(WINDOW, ((size - 6) // 2, (size - 5) // 2))
    options = {"window": WINDOW, "center": bool(mode), "pad_mode": mode or "reflect"}
    for signal, onesided, expected in [
        (SIGNAL, None, np.fft.rfft(frames)),
        (SIGNAL, False, np.fft.fft(frames)),
        (SIGNAL * 1j, None, np.fft.fft(frames * 1j)),
    ]:
        spectra = mx.fft.stft(signal, size, hop, onesided=onesided, **options)
        np.testing.assert_allclose(spectra, expected.mT, atol=1e-5)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("onesided", [True, False])
@pytest.mark.parametrize("size", [8, 9])
def test_the_inverse_restores_the_signal(norm, onesided, size):
    options = {"window": WINDOW, "norm": norm, "onesided": onesided}
    spectra = mx.fft.stft(SIGNAL, size, 3, **options)
    restored = mx.fft.istft(spectra, size, 3, length=60, **options)
    np.testing.assert_allclose(restored[..., :50], SIGNAL, atol=1e-4)
    assert restored.shape == (2, 3, 60)
    assert not restored[..., 55:].any()


def test_a_round_trip_has_the_gradient_of_the_identity():
    gradient = mx.grad(lambda x: (mx.fft.istft(mx.fft.stft(x, 8)) * SIGNAL).sum())(mx.array(SIGNAL))
    np.testing.assert_allclose(gradient, SIGNAL, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: mx.fft.stft(SIGNAL, 64, center=False), "shorter than n_fft"),
        (lambda: mx.fft.stft(SIGNAL, 2), "hop_length is 0"),
        (lambda: mx.fft.stft(SIGNAL, 4, window=WINDOW), "window has 6 samples"),
        (lambda: mx.fft.stft(SIGNAL, 8, pad_mode="wrap"), "pad_mode is 'wrap'"),
        (lambda: mx.fft.stft(mx.array(1.0)), "no samples"),
        (lambda: mx.fft.istft(SIGNAL, 8), "have 3 frequencies"),
        (lambda: mx.fft.istft(SIGNAL, length=-1), "negative"),
    ],
)
def test_a_bad_argument_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
