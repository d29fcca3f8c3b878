"""A plan that runs again notices every input that has changed, whichever the others do."""

import random

import mlx_like.core as mx
import numpy as np

WIDTH = 64
LAYERS = 6


def layers(x, weights, scales, starts, length):
    for weight, scale, start in zip(weights, scales, starts, strict=True):
        x = x + (x @ weight.T) * scale
        x = x - x.mean(-1, keepdims=True) + weight[start : start + length].sum(0)
    return x


def test_each_run_uses_its_own_buffers_scalars_offsets_and_extents():
    draw, values = random.Random(0), np.random.default_rng(0)

    def weight():
        return values.normal(size=(WIDTH, WIDTH)).astype(np.float32) / WIDTH

    x = weight()[:1]
    weights, scales, starts, length = (
        [weight() for _ in range(LAYERS)],
        [0.5] * LAYERS,
        [1] * LAYERS,
        3,
    )
    ours = [mx.array(each) for each in (x, *weights)]
    for _ in range(60):
        layer, change = draw.randrange(LAYERS), draw.randrange(6)
        if change == 0:
            weights[layer] = weight()
            ours[1 + layer] = mx.array(weights[layer])
        elif change == 1:
            scales[layer] = draw.uniform(0.25, 2)
        elif change == 2:
            starts[layer] = draw.randrange(1, 16)
        elif change == 3:
            length = draw.randrange(2, 48)
        got = layers(ours[0], ours[1:], scales, starts, length)
        np.testing.assert_allclose(got, layers(x, weights, scales, starts, length), atol=1e-4)
