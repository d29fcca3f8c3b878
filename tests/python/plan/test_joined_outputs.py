"""Attention's gradients are stored straight into the cotangent of what was split."""

import mlx_like.core as mx
import numpy as np
import pytest

WIDTH = 32


def normal(*shape, dtype):
    return mx.array(np.random.default_rng(shape).standard_normal(shape, np.float32), dtype)


def attend(*parts):
    heads = [part.reshape(*part.shape[:2], -1, WIDTH).transpose(0, 2, 1, 3) for part in parts]
    result = mx.fast.scaled_dot_product_attention(*heads, scale=0.2, mask="causal")
    return result.transpose(0, 2, 1, 3).reshape(parts[0].shape)


def ends_in_a_copy(capsys, *arrays):
    mx.explain(*arrays)
    return "copy" in capsys.readouterr().out.partition("attention_gradients")[2]


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
@pytest.mark.parametrize(("batch", "length", "key_heads"), [(2, 70, 4), (1, 130, 2), (3, 256, 1)])
def test_the_gradient_of_a_split_projection_takes_no_copy(
    gpu, capsys, dtype, batch, length, key_heads
):
    cuts = [4 * WIDTH, (4 + key_heads) * WIDTH]
    x = normal(batch, length, (4 + 2 * key_heads) * WIDTH, dtype=dtype)
    g = normal(batch, length, 4 * WIDTH, dtype=dtype)
    apart = mx.vjp(attend, mx.split(x, cuts, -1), [g])[1]
    (joined,) = mx.vjp(lambda x: attend(*mx.split(x, cuts, -1)), [x], [g])[1]
    assert not ends_in_a_copy(capsys, joined)
    mx.eval(apart)
    assert mx.array_equal(joined, mx.concatenate(apart, -1))


@pytest.mark.parametrize(
    "join",
    [
        lambda q, k, v: [mx.concatenate([q, k, v], -1), k],
        lambda q, k, v: [mx.concatenate([q, k, v], -1), k * 2],
        lambda q, k, v: [mx.concatenate([q, k, v], 1)],
        lambda q, k, v: [mx.concatenate([v, k, q], -1)],
        lambda q, k, v: [mx.concatenate([q, k, k], -1)],
        lambda q, k, v: [mx.concatenate([q, k], -1)],
        lambda q, k, v: [mx.stack([q, k, v], -1)],
        lambda q, k, v: [mx.concatenate([q, k, v], -1).at[:, 1].add(1)],
    ],
)
def test_the_gradients_may_be_joined_in_any_way(gpu, join):
    *parts, g = mx.split(normal(2, 40, 8 * WIDTH, dtype=mx.float32), 4, -1)
    held = mx.vjp(attend, parts, [g])[1]
    mx.eval(held)
    joined = join(*mx.vjp(attend, parts, [g])[1])
    mx.eval(joined)
    assert all(map(mx.array_equal, joined, join(*held)))
