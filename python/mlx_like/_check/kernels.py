"""A member of each family of GPU kernels, and a call of each library."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mlx_like.core as mx


class Inputs:
    """Seeded operands, whose first axis is divided by `shrink`."""

    def __init__(self, shrink: int) -> None:
        self.shrink = shrink
        self._values = mx.random.normal((1 << 20 | 7,), key=mx.random.key(0), stream=mx.cpu)
        self._start = 0

    def __call__(self, *shape: int, dtype: mx.Dtype = mx.bfloat16, whole: bool = False) -> mx.array:
        if not whole:
            shape = (max(shape[0] // self.shrink, 1), *shape[1:])
        self._start += 101
        size = math.prod(shape)
        repeated = mx.tile(
            self._values.astype(dtype), (self._start + size) // self._values.size + 1
        )
        return mx.contiguous(repeated[self._start : self._start + size].reshape(shape)) + 0

    def floats(self, *shape: int) -> mx.array:
        return self(*shape, dtype=mx.float32)

    def indices(self, count: int, bound: int) -> mx.array:
        return mx.random.randint(0, bound, (max(count // self.shrink, 1),), key=mx.random.key(1))

    def heads(self, batch: int, length: int, keys: int) -> list[mx.array]:
        """The queries, keys and values of grouped attention."""
        length, keys = max(length // self.shrink, min(length, 40)), max(keys // self.shrink, 40)
        shapes = [(batch, 8, length, 128), (batch, 2, keys, 128), (batch, 2, keys, 128)]
        return [self(*shape, whole=True) for shape in shapes]

    def tokens(self, length: int) -> list[mx.array]:
        """The queries, keys, values and gates of the gated delta rule."""
        shape = (1, max(length // self.shrink, min(length, 40)), 8)
        q, k, v = (self(*shape, 128, whole=True) for _ in range(3))
        return [q, k / 12, v, mx.sigmoid(self(*shape, whole=True) + 3)]

    def packed(self, rows: int, outputs: int) -> list[mx.array]:
        """An input, and a weight in 4 bits."""
        return [self(rows, 4096, whole=True), *mx.quantize(self(outputs, 4096))]

    def definite(self, batch: int, order: int) -> list[mx.array]:
        factor = self.floats(batch, order, order)
        return [factor @ factor.swapaxes(1, 2) + order * mx.eye(order)]


class Kernel(NamedTuple):
    function: Callable[..., Any]
    operands: Callable[[Inputs], Sequence[mx.array]]
    # Only those that tensor cores do.
    flops: Callable[..., int] = lambda *_: 0


def _attend(q: mx.array, k: mx.array, v: mx.array, mask: Any = "causal") -> mx.array:
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=128**-0.5, mask=mask)


def _attend_with_mask(q: mx.array, k: mx.array, v: mx.array) -> mx.array:
    return _attend(q, k, v, mx.arange(k.shape[2]) % 3 > 0)


def _attention_gradients(q: mx.array, k: mx.array, v: mx.array) -> list[mx.array]:
    return mx.vjp(_attend, [q, k, v], [q])[1]


def _attention_flops(products: int) -> Callable[..., int]:
    """A causal mask halves the number of products."""
    return lambda q, k, _: 2 * products * q.size * k.shape[2]


def _recur(q: mx.array, k: mx.array, v: mx.array, gates: mx.array) -> mx.array:
    return mx.fast.gated_delta_update(q, k, v, gates, gates)[0]


def _recurrence_gradients(*operands: mx.array) -> list[mx.array]:
    return mx.vjp(_recur, operands, operands[:1])[1]


def _linear(x: mx.array, weight: mx.array) -> mx.array:
    return x @ weight.T


def _linear_flops(x: mx.array, weight: mx.array, *_: mx.array) -> int:
    return 2 * x.size * weight.shape[0]


def _experts(x: mx.array, weights: mx.array, chosen: mx.array) -> mx.array:
    return mx.gather_mm(x, weights.swapaxes(1, 2), rhs_indices=chosen)


def _small_steps(x: mx.array) -> mx.array:
    """Those between the scans recur, and so share a kernel."""
    for _ in range(3):
        order = mx.argsort(mx.cumsum(x) % 61)
        x = mx.put_along_axis(x, order[:8], x[order[-8:]].max(), axis=0)
    return x


KERNELS = {
    "elementwise": Kernel(lambda x, y: mx.tanh(x) * y + 1, lambda a: [a(1 << 25), a(1 << 25)]),
    "transpose": Kernel(lambda x: mx.contiguous(x.T), lambda a: [a(8192, 4096)]),
    "softmax of rows": Kernel(lambda x: mx.softmax(x, axis=-1), lambda a: [a(8192, 4096)]),
    "sum of columns": Kernel(lambda x: x.sum(axis=0), lambda a: [a.floats(8192, 4096)]),
    "argmax of all": Kernel(mx.argmax, lambda a: [a.floats(1 << 25)]),
    "gather": Kernel(
        lambda x, i: x[i], lambda a: [a(4096, 4096, whole=True), a.indices(4096, 4096)]
    ),
    "scatter": Kernel(
        lambda x, i, y: x.at[i].add(y),
        lambda a: [
            a(999, 256, dtype=mx.float32, whole=True),
            a.indices(1 << 15, 999),
            a.floats(1 << 15, 256),
        ],
    ),
    "scan of rows": Kernel(lambda x: mx.cumsum(x, axis=1), lambda a: [a.floats(1024, 1 << 14)]),
    "scan of columns": Kernel(lambda x: mx.cumsum(x, axis=0), lambda a: [a.floats(4096, 4096)]),
    "short sorts": Kernel(mx.sort, lambda a: [a.floats(1 << 15, 64)]),
    "long sort": Kernel(mx.argsort, lambda a: [a.floats(1 << 21)]),
    "sorts of halves": Kernel(mx.sort, lambda a: [a(32, 1 << 16)]),
    "small steps": Kernel(_small_steps, lambda a: [a.indices(1024, 999)]),
    "matmul in bfloat16": Kernel(_linear, lambda a: [a(4096, 2048), a(4096, 2048)], _linear_flops),
    "matmul in float32": Kernel(_linear, lambda a: [a.floats(1024, 1024), a.floats(1024, 1024)]),
    "matmul of one row": Kernel(_linear, lambda a: [a(1, 4096), a(8192, 4096)]),
    "low-rank update": Kernel(
        lambda x, down, up: (x @ down @ up).astype(x.dtype),
        lambda a: [
            a(8192, 4096),
            a(4096, 8, dtype=mx.float32, whole=True),
            a(8, 4096, dtype=mx.float32, whole=True),
        ],
    ),
    "4-bit matmul of one row": Kernel(mx.quantized_matmul, lambda a: a.packed(1, 8192)),
    "4-bit matmul of 64 rows": Kernel(
        mx.quantized_matmul, lambda a: a.packed(64, 8192), _linear_flops
    ),
    "experts": Kernel(
        _experts, lambda a: [a(256, 1, 1024), a(8, 512, 1024, whole=True), a.indices(256, 8)]
    ),
    "attention of one query": Kernel(_attend, lambda a: a.heads(8, 1, 4096)),
    "attention": Kernel(_attend, lambda a: a.heads(2, 2048, 2048), _attention_flops(1)),
    "attention with a mask": Kernel(
        _attend_with_mask, lambda a: a.heads(2, 1024, 1024), _attention_flops(2)
    ),
    "attention's gradients": Kernel(
        _attention_gradients, lambda a: a.heads(2, 1024, 1024), _attention_flops(3)
    ),
    "recurrence of one token": Kernel(_recur, lambda a: a.tokens(1)),
    "recurrence": Kernel(_recur, lambda a: a.tokens(1024)),
    "recurrence's gradients": Kernel(_recurrence_gradients, lambda a: a.tokens(256)),
    "convolution": Kernel(
        mx.conv2d,
        lambda a: [a(32, 58, 58, 64), a(64, 3, 3, 64, whole=True)],
        lambda x, w: 2 * x.shape[0] * 56 * 56 * w.size,
    ),
    "depthwise convolution": Kernel(
        lambda x, w: mx.conv1d(x, w, groups=1024),
        lambda a: [a(16, 512, 1024), a(1024, 7, 1, whole=True)],
    ),
    "FFT": Kernel(mx.fft.rfft, lambda a: [a.floats(2048, 4096)]),
    "Cholesky": Kernel(mx.linalg.cholesky, lambda a: a.definite(256, 64)),
}
