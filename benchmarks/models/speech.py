"""Text to speech in Kokoro's manner and about its size: the sound's length depends on the data.

A transformer and LSTMs give each phoneme a duration, the phonemes are repeated for so many frames,
and convolutions widen the frames into spectra, whose inverse transform is the sound.
"""

import dataclasses
import math
from typing import Any

import mlx_like.core as mx

from mlx_like import nn

PHONEMES, HEAD_WIDTH, MAX_DURATION = 178, 64, 6
# The factors by which frames are upsampled, and the inverse transform's size and hop.
FACTORS, SPECTRUM, HOP = (10, 6), 20, 5


@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 512
    style: int = 128
    text_width: int = 768
    text_layers: int = 12


class TwoWayLSTM(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.ahead, self.back = nn.LSTM(inputs, outputs // 2), nn.LSTM(inputs, outputs // 2)

    def __call__(self, x: mx.array) -> mx.array:
        return mx.concatenate([self.ahead(x)[0], self.back(x[:, ::-1])[0][:, ::-1]], axis=-1)


class StyledNorm(nn.Module):
    """Normalises an axis, and takes each channel's gain and bias from the voice."""

    def __init__(self, style: int, channels: int, axis: int) -> None:
        super().__init__()
        self.axis, self.affine = axis, nn.Linear(style, 2 * channels)

    def __call__(self, x: mx.array, voice: mx.array) -> mx.array:
        gain, bias = mx.split(self.affine(voice), 2, axis=-1)
        mean, variance = x.mean(self.axis, keepdims=True), x.var(self.axis, keepdims=True)
        return (1 + gain) * (x - mean) * mx.rsqrt(variance + 1e-5) + bias


class Residual(nn.Module):
    """For each dilation, two convolutions, each after a norm over time and a snake activation."""

    def __init__(self, style: int, channels: int, taps: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        spreads = [spread for dilation in dilations for spread in (dilation, 1)]
        self.norms = [StyledNorm(style, channels, axis=1) for _ in spreads]
        self.rates = [mx.ones(channels) for _ in spreads]
        self.filters = [
            nn.Conv1d(channels, channels, taps, padding=spread * (taps // 2), dilation=spread)
            for spread in spreads
        ]

    def __call__(self, x: mx.array, voice: mx.array) -> mx.array:
        for first in range(0, len(self.filters), 2):
            y = x
            for i in (first, first + 1):
                y = self.norms[i](y, voice)
                y = self.filters[i](y + mx.square(mx.sin(self.rates[i] * y)) / self.rates[i])
            x = x + y
        return x


class Prosody(nn.Module):
    """How long each phoneme lasts, and each frame's pitch and energy."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, style, text = config.width, config.style, config.text_width
        self.phonemes, self.layers = nn.Embedding(PHONEMES, text), config.text_layers
        self.shared_layer = nn.TransformerEncoderLayer(text, text // HEAD_WIDTH, 3 * text)
        self.narrow = nn.Linear(text, width)
        self.encoders = [TwoWayLSTM(width + style, width) for _ in range(3)]
        self.norms = [StyledNorm(style, width, axis=2) for _ in self.encoders]
        self.timing, self.duration = TwoWayLSTM(width, width), nn.Linear(width, MAX_DURATION)
        self.melody = TwoWayLSTM(width, width)
        self.curves = [Residual(style, width, 3, (1, 1, 1)) for _ in ("pitch", "energy")]
        self.heights = [nn.Conv1d(width, 1, 1) for _ in self.curves]

    def encode(self, phonemes: mx.array, voice: mx.array) -> mx.array:
        x = self.phonemes(phonemes)
        for _ in range(self.layers):
            x = self.shared_layer(x, None)
        x, voices = self.narrow(x), mx.broadcast_to(voice, (*phonemes.shape, voice.size))
        for encoder, norm in zip(self.encoders, self.norms, strict=True):
            x = norm(encoder(mx.concatenate([x, voices], axis=-1)), voice)
        return x

    def durations(self, features: mx.array) -> mx.array:
        frames = mx.sigmoid(8 * self.duration(self.timing(features))).sum(-1)
        return mx.maximum(frames.round(), 1).astype(mx.int32)

    def pitch_and_energy(self, frames: mx.array, voice: mx.array) -> list[mx.array]:
        x = self.melody(frames)
        return [height(c(x, voice)) for c, height in zip(self.curves, self.heights, strict=True)]


class Vocoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = [config.width >> stage for stage in range(len(FACTORS) + 1)]
        self.join = nn.Conv1d(config.width + 2, config.width, 3, padding=1)
        self.decoder = Residual(config.style, config.width, 3, (1, 1, 1, 1))
        self.upsamplers = [
            nn.ConvTranspose1d(wide, wide // 2, 2 * factor, stride=factor, padding=factor // 2)
            for wide, factor in zip(widths, FACTORS, strict=False)
        ]
        self.stages = [
            [Residual(config.style, width, taps, (1, 3, 5)) for taps in (3, 7, 11)]
            for width in widths[1:]
        ]
        self.spectra = nn.Conv1d(widths[-1], SPECTRUM + 2, 7, padding=3)

    def __call__(self, frames: mx.array, voice: mx.array) -> mx.array:
        x = mx.repeat(self.decoder(self.join(frames), voice), 2, axis=1)
        for upsampler, stage in zip(self.upsamplers, self.stages, strict=True):
            x = upsampler(nn.leaky_relu(x, 0.1))
            x = sum((block(x, voice) for block in stage[1:]), stage[0](x, voice)) / len(stage)
        levels, phases = mx.split(self.spectra(nn.leaky_relu(x))[0].T, 2)
        window = mx.square(mx.sin(mx.arange(SPECTRUM) * (math.pi / SPECTRUM)))
        return mx.fft.istft(mx.exp(levels + 1j * mx.sin(phases)), SPECTRUM, HOP, window=window)


class Speaker(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.voice = mx.random.normal((config.style,))
        self.prosody, self.vocoder = Prosody(config), Vocoder(config)
        self.phonemes = nn.Embedding(PHONEMES, config.width)
        self.filters = [nn.Conv1d(config.width, config.width, 5, padding=2) for _ in range(3)]
        self.norms = [nn.LayerNorm(config.width) for _ in self.filters]
        self.context = TwoWayLSTM(config.width, config.width)

    def __call__(self, sentence: list[int]) -> mx.array:
        phonemes = mx.array([sentence])
        features = self.prosody.encode(phonemes, self.voice)
        durations: Any = self.prosody.durations(features)[0].tolist()
        owners = mx.array([i for i, frames in enumerate(durations) for _ in range(frames)])
        text = self.phonemes(phonemes)
        for convolve, norm in zip(self.filters, self.norms, strict=True):
            text = nn.leaky_relu(norm(convolve(text)), 0.2)
        curves = self.prosody.pitch_and_energy(features[:, owners], self.voice)
        frames = mx.concatenate([self.context(text)[:, owners], *curves], axis=-1)
        return self.vocoder(frames, self.voice)


def random_speaker(config: Config | None = None) -> Speaker:
    """In float32. The same weights each time."""
    mx.random.seed(0)
    model = Speaker(config or Config())
    model.eval()
    mx.eval(model.parameters())
    return model


def random_sentence(length: int) -> list[int]:
    return [(length + 37 * i * i) % PHONEMES for i in range(length)]
