"""The small steps between a layer's products, as language models write them."""

import mlx_like.core as mx
import numpy as np


def normal(*shape, dtype=mx.bfloat16, seed=0):
    return mx.array(np.random.default_rng((seed, *shape)).standard_normal(shape, np.float32), dtype)


def softmax_then_top(gates, k):
    gates = mx.softmax(gates, axis=-1, precise=True)
    chosen = mx.argpartition(gates, kth=-k, axis=-1)[..., -k:]
    scores = mx.take_along_axis(gates, chosen, axis=-1)
    return chosen, scores / scores.sum(axis=-1, keepdims=True)


def top_then_softmax(gates, k):
    chosen = mx.argpartition(-gates, kth=k - 1, axis=-1)[..., :k]
    return chosen, mx.softmax(mx.take_along_axis(gates, chosen, axis=-1), axis=-1, precise=True)


def top_of_best_groups(gates, k, groups=4):
    scores = mx.sigmoid(gates.astype(mx.float32))
    grouped = mx.unflatten(scores, -1, (groups, -1))
    of_group = mx.topk(grouped, 2, axis=-1).sum(axis=-1, keepdims=True)
    worst = mx.argpartition(of_group, kth=groups // 2 - 1, axis=-2)[..., : groups // 2, :]
    kept = mx.put_along_axis(grouped, worst, mx.array(0.0), axis=-2).flatten(-2, -1)
    chosen = mx.argpartition(-kept, kth=k - 1, axis=-1)[..., :k]
    scores = mx.take_along_axis(scores, chosen, axis=-1)
    return chosen, scores / scores.sum(axis=-1, keepdims=True)


ROUTERS = [softmax_then_top, top_then_softmax, top_of_best_groups]


def rotated_heads(x, weight, dims=None, offset=7):
    """From (batch, length, heads, width) to (batch, heads, length, width)."""
    normed = mx.fast.rms_norm(x, weight, 1e-6).transpose(0, 2, 1, 3)
    dims = dims or x.shape[-1]
    return mx.fast.rope(normed, dims, traditional=False, base=1e4, scale=1.0, offset=offset)


def convolved_heads(state, x, taps, width):
    """The next state, and normed queries, normed keys and values from a short convolution."""
    joined = mx.concatenate([state, x], axis=1)
    y = mx.conv1d(joined, taps, groups=x.shape[-1])
    parts = mx.split(y * mx.sigmoid(y), [x.shape[-1] // 4, x.shape[-1] // 2], axis=-1)
    q, k, v = (mx.unflatten(part, -1, (-1, width)) for part in parts)
    q, k = (mx.fast.rms_norm(heads, None, 1e-6) for heads in (q, k))
    return joined[:, x.shape[1] :], q, k, v


def layers(part, inputs):
    """The part's results for each input, with a step before each that is none of the part's kind.

    A running maximum along a new axis is that step, and changes nothing."""
    results, earlier = [], []
    for x in inputs:
        given = mx.depends(x, earlier) if earlier else x
        fresh = mx.cummax(mx.stack([given, given]), axis=0)[0]
        earlier = list(part(fresh))
        results.append(earlier)
    return results
