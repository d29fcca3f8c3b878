"""Attention and convolution beside torch's cuDNN, which also gives the results to check."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mlx_like.core as mx

from benchmarks.beside_torch import normal, race
from benchmarks.harness import Report

ATTENTION = (4, 32, 4096, 128)


class Attention(NamedTuple):
    name: str
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    # "causal", "array" for the same as an array, or none.
    mask: str = ""


SHAPES = (
    Attention("a causal prompt", 1, 32, 8, 2048, 2048, 128, "causal"),
    Attention("a causal prompt of odd length", 1, 32, 8, 4001, 4001, 128, "causal"),
    Attention("a causal prompt with wide heads", 1, 16, 4, 4096, 4096, 256, "causal"),
    Attention(
        "a causal mask as an array, which torch is spared", 1, 32, 8, 4096, 4096, 128, "array"
    ),
    Attention("a chunk on a long cache", 1, 32, 8, 2048, 16384, 128),
    Attention("an image", 2, 24, 24, 4429, 4429, 64),
    Attention("a step of 32 sequences", 32, 32, 8, 1, 4096, 128),
)


def attention(report: Report) -> None:
    mx.random.seed(0)
    *inputs, cotangent = (normal(*ATTENTION) for _ in range(4))

    def attend(q: mx.array, k: mx.array, v: mx.array) -> mx.array:
        return mx.fast.scaled_dot_product_attention(
            q, k, v, scale=ATTENTION[-1] ** -0.5, mask="causal"
        )

    def in_torch(peer: Any, *, backward: bool) -> Callable[[], Any]:
        given = [peer.copied(x).requires_grad_(backward) for x in inputs]
        seed, kernels = peer.copied(cotangent), peer.torch.nn.attention

        def run() -> Any:
            with kernels.sdpa_kernel(kernels.SDPBackend.CUDNN_ATTENTION):
                seen = peer.F.scaled_dot_product_attention(*given, is_causal=True)
                return peer.torch.autograd.grad(seen, given, seed) if backward else [seen]

        return run

    shape = f"bfloat16 {ATTENTION}"
    race(
        report,
        f"causal attention, {shape}",
        lambda: [attend(*inputs)],
        lambda peer: in_torch(peer, backward=False),
    )
    race(
        report,
        f"causal attention and its backward, {shape}",
        lambda: mx.vjp(attend, inputs, [cotangent])[1],
        lambda peer: in_torch(peer, backward=True),
    )


def attend_in_shape(report: Report, shape: Attention) -> None:
    q = normal(shape.batch, shape.heads, shape.queries, shape.width)
    k, v = (normal(shape.batch, shape.key_heads, shape.keys, shape.width) for _ in "kv")
    mask: Any = shape.mask or None
    if mask == "array":
        mask = mx.tri(shape.queries, shape.keys, dtype=mx.bool_)
        mx.eval(mask)

    def in_torch(peer: Any) -> Callable[[], Any]:
        given, kernels = [peer.copied(x) for x in (q, k, v)], peer.torch.nn.attention
        backends = [kernels.SDPBackend.CUDNN_ATTENTION, kernels.SDPBackend.FLASH_ATTENTION]

        def run() -> Any:
            with kernels.sdpa_kernel(backends, set_priority=True):
                attend = peer.F.scaled_dot_product_attention
                return [attend(*given, is_causal=bool(shape.mask), enable_gqa=True)]

        return run

    race(
        report,
        f"Attention: {shape.name}, bfloat16 {q.shape} on {k.shape}",
        lambda: [mx.fast.scaled_dot_product_attention(q, k, v, scale=shape.width**-0.5, mask=mask)],
        in_torch,
        moved=2 * (q.nbytes + k.nbytes),
        operations=q.size * shape.keys * (2 if shape.mask else 4),
    )


def attention_shapes(report: Report) -> None:
    mx.random.seed(0)
    for shape in SHAPES:
        attend_in_shape(report, shape)


def convolution(report: Report) -> None:
    mx.random.seed(0)
    images, kernel = normal(256, 28, 28, 128), normal(128, 3, 3, 128, scale=0.03)

    def in_torch(peer: Any) -> Callable[[], Any]:
        peer.torch.backends.cudnn.benchmark = True
        x, w = (peer.copied(x).permute(0, 3, 1, 2) for x in (images, kernel))
        return lambda: [peer.F.conv2d(x, w, padding=1).permute(0, 2, 3, 1)]

    name = f"a 3 x 3 convolution of ResNet-50, bfloat16 {images.shape}"
    race(report, name, lambda: [mx.conv2d(images, kernel, padding=1)], in_torch)
