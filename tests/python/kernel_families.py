"""A member of each family of generated kernels, and of those with several forms the greediest.

As a program, it evaluates each on the GPU. runtime/test_cards.py runs it for every kind of card.
"""

import math

import mlx_like.core as mx


def given(*shape, dtype=mx.bfloat16):
    """An input that takes no kernel to make."""
    with mx.stream(mx.cpu):
        array = mx.arange(math.prod(shape)).astype(dtype).reshape(shape)
    mx.eval(array)
    return array


def floats(*shape):
    return given(*shape, dtype=mx.float32)


def attention(length, width, dtype=mx.bfloat16, keys=256):
    q, k = given(1, 4, length, width, dtype=dtype), given(1, 2, keys, width, dtype=dtype)
    return q, k, k


def wide_attention(keys):
    return given(1, 16, 1, 512), given(1, 1, keys, 512), given(1, 1, keys, 512)


def packed_attention():
    codes, groups = given(1, 2, 256, 32, dtype=mx.uint32), given(1, 2, 256, 2)
    rows = mx.dequantize(codes, groups, groups, bits=8)
    return given(1, 4, 1, 128), rows, rows


def attend(q, k, v, mask="causal"):
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=0.1, mask=mask)


def attention_gradients(q, k, v):
    return mx.vjp(attend, [q, k, v], [q])[1]


def delta_rule(length, width, *, by_channel=False):
    x, each = given(1, length, 2, width), given(1, length, 2, dtype=mx.float32)
    return x, x, x, x if by_channel else each, each


def delta_rule_gradients(*operands):
    return mx.vjp(lambda *all_: mx.fast.gated_delta_update(*all_)[0], operands, operands[:1])


def gated(rows, *, experts=0, bits=4, dtype=mx.bfloat16):
    """A norm, two products of packed weights, and the gate that joins them."""
    x, groups = given(rows, 1, 1024, dtype=dtype), given(max(experts, 1), 256, 16, dtype=dtype)
    x = mx.fast.rms_norm(x, None, 1e-6)

    def product():
        codes = given(max(experts, 1), 256, 32 * bits, dtype=mx.uint32)
        if experts:
            chosen = given(rows, dtype=mx.uint32) % experts
            return mx.gather_qmm(x, codes, groups, groups, rhs_indices=chosen, bits=bits)
        return mx.quantized_matmul(x, codes[0], groups[0], groups[0], bits=bits)

    return mx.sigmoid(product()) * product()


def summed_experts(count=8):
    codes, groups = given(count, 256, 32, dtype=mx.uint32), given(count, 256, 4)
    chosen = given(count, dtype=mx.uint32) % count
    rows = mx.gather_qmm(given(count, 1, 256), codes, groups, groups, rhs_indices=chosen)
    return (rows * given(count, 1, 1)).sum(axis=0)


def adapter_gradients(x):
    def down(x, weights):
        return mx.gather_mm(x, weights, rhs_indices=given(len(x), dtype=mx.uint32) % 4)

    return mx.vjp(down, [x, floats(4, x.shape[-1], 16)], [floats(len(x), 1, 16)])


def bundles():
    """Small steps of each kind, which recur between scans."""
    x = given(1024, dtype=mx.int64)
    for _ in range(3):
        order = mx.argsort(mx.cumsum(x))
        x = mx.put_along_axis(x, order[:8], x[order[-8:]].max(), axis=0)
    return x


def experts_gradient(rows):
    codes, groups = given(4, 256, 96, dtype=mx.uint32), given(4, 256, 16)
    options = {"rhs_indices": given(rows, dtype=mx.uint32) % 4, "bits": 6, "group_size": 32}
    return mx.gather_qmm(given(rows, 1, 256), codes, groups, groups, transpose=False, **options)


FAMILIES = {
    "elementwise": lambda: mx.tanh(given(1 << 18)) * 3,
    "transpose": lambda: mx.contiguous(given(512, 512).T),
    "rows": lambda: mx.softmax(given(64, 8192), axis=-1),
    "columns": lambda: given(4096, 128).sum(axis=0),
    "scan of rows": lambda: mx.cumsum(given(4, 1 << 16, dtype=mx.float32), axis=1),
    "scan of columns": lambda: mx.cumsum(given(4096, 64, dtype=mx.float32), axis=0),
    "short sort": lambda: mx.argsort(given(64, 32)),
    "long sort": lambda: mx.argsort(given(1 << 17, dtype=mx.int64)),
    "tally": lambda: mx.sort(given(8, 1 << 15, dtype=mx.bfloat16)),
    "scatter": lambda: given(9999, 8).at[given(9000, dtype=mx.int32)].add(given(9000, 8)),
    "bundle": bundles,
    "packed product of one row": lambda: gated(1),
    "sum of a token's experts": summed_experts,
    "packed product of two rows": lambda: gated(2),
    "packed product of eight rows": lambda: gated(8, bits=8),
    "packed product of 32 rows": lambda: gated(32),
    "packed product of 128 rows": lambda: gated(128, bits=6),
    "packed product in float32": lambda: gated(2, dtype=mx.float32),
    "experts": lambda: gated(512, experts=4, bits=8),
    "gradient of experts": lambda: experts_gradient(512),
    "gradient of experts with few rows": lambda: experts_gradient(40),
    "experts in float32": lambda: gated(512, experts=4, dtype=mx.float32),
    "thin product along rows": lambda: given(64, 8192, dtype=mx.float16) @ floats(8192, 16),
    "thin product along columns": lambda: given(512, 64, dtype=mx.float16).T @ floats(512, 16),
    "thin expansion": lambda: (floats(64, 8) @ floats(8, 256)).astype(mx.bfloat16),
    "thin products of experts": lambda: adapter_gradients(given(256, 1, 256, dtype=mx.float16)),
    "convolution": lambda: mx.conv2d(given(2, 16, 16, 8), given(8, 3, 3, 1), groups=8),
    "attention of one query": lambda: attend(*attention(1, 256, keys=4096)),
    "attention of one wide query": lambda: attend(*wide_attention(keys=64)),
    "latent attention": lambda: attend(*attention(1, 512), given(256, dtype=mx.bool_)),
    "attention on a packed cache": lambda: attend(*packed_attention()),
    "attention": lambda: attend(*attention(256, 256)),
    "attention in float32": lambda: attend(*attention(256, 256, mx.float32)),
    "attention with a mask": lambda: attend(*attention(256, 128, mx.float32), given(256, 256)),
    "attention with wide heads": lambda: attend(*attention(256, 512)),
    "attention with a bool mask": lambda: attend(*attention(256, 64), given(256, 256) > 0),
    "attention's gradients": lambda: attention_gradients(*attention(256, 128)),
    "recurrence of one token": lambda: mx.fast.gated_delta_update(*delta_rule(1, 128)),
    "recurrence in chunks": lambda: mx.fast.gated_delta_update(*delta_rule(64, 256)),
    "recurrence's gradients in chunks": lambda: delta_rule_gradients(*delta_rule(64, 128)),
    "recurrence and gradients": lambda: delta_rule_gradients(*delta_rule(64, 256, by_channel=True)),
}

# Other cards leave these to libraries.
SPLIT_CARDS = ("sm_80", "sm_90")
SPLIT_FAMILIES = {
    "float32 matmul": lambda: floats(2048, 1024) @ floats(1024, 2048),
    "float32 convolution": lambda: mx.conv1d(floats(1, 30000, 128), floats(256, 7, 128)),
}
HOPPER_FAMILIES = {"packed product of 3,000 rows": lambda: gated(3000)}


def families_of(architecture):
    split = SPLIT_FAMILIES if architecture in SPLIT_CARDS else {}
    return FAMILIES | split | (HOPPER_FAMILIES if architecture == "sm_90" else {})


if __name__ == "__main__":
    for name, member in families_of(mx.device_info(mx.gpu)["acts_as"]).items():
        print("family", name, flush=True)
        mx.eval(member())
