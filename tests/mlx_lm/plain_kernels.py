"""In plain ops, what mlx-lm computes only with Metal kernels."""

import mlx_like.core as mx


def normed(x, eps, weight=None):
    return mx.fast.rms_norm(x.astype(mx.float32), weight, eps)


def expert_routing(logits, expert_bias, *, top_k, multiplier, score_eps, route_scale):
    scores = mx.sigmoid(logits.astype(mx.float32) * multiplier)
    chosen = mx.argsort(-(scores + expert_bias), axis=-1)[..., :top_k]
    weights = mx.take_along_axis(scores, chosen, axis=-1)
    return chosen, weights / (weights.sum(-1, keepdims=True) + score_eps) * route_scale


def pre_norm(stream, norm, *, dtype):
    return normed(stream, norm.eps, norm.weight).astype(dtype)


def norm_add_norm(branch, stream, *, alpha, beta, post_weight, post_eps, next_norm):
    scaled = branch if post_weight is None else branch * post_weight.astype(branch.dtype)
    stream = alpha * stream + beta * normed(scaled, post_eps).astype(branch.dtype)
    return stream, None if next_norm is None else pre_norm(stream, next_norm, dtype=branch.dtype)


def post_expert_norm_combine(experts, weights, *, norm_weight, eps):
    each = normed(experts.astype(mx.float32) * norm_weight, eps)
    return (each * weights[..., None]).sum(-2).astype(experts.dtype)


def qk_norm(qkvg, *, n_heads, n_kv_heads, head_dim, eps, query_scale):
    heads = normed(mx.unflatten(qkvg, -1, (-1, head_dim)), eps).astype(qkvg.dtype)
    queries, keys, _ = mx.split(heads, [n_heads, n_heads + n_kv_heads], axis=-2)
    return queries * query_scale, keys


def qk_norm_rope(qkvg, *, rope_base, offset, **options):
    rope = {"traditional": True, "base": rope_base, "scale": 1, "offset": offset}
    return [
        mx.fast.rope(heads.swapaxes(1, 2), heads.shape[-1], **rope).swapaxes(1, 2)
        for heads in qk_norm(qkvg, **options)
    ]


def rms_norm_sigmoid_gate(x, gate, *, eps):
    rows = normed(x, eps).swapaxes(1, 2).flatten(2)
    return (rows * mx.sigmoid(gate.astype(mx.float32))).astype(x.dtype)


def execute_matmul_kernel(layer, x, packed_weights):
    """A method of BitLinear."""
    codes = mx.concatenate([packed_weights >> shift & 3 for shift in (0, 2, 4, 6)])
    scale = 1 / layer.weight_scale if layer.invert_weight_scales else layer.weight_scale
    return x @ (codes.astype(x.dtype) - 1).T * scale
