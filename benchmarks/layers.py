"""Attention and convolution beside torch's cuDNN, which also gives the results to check."""

import importlib
from collections.abc import Callable
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import Report, timed
from benchmarks.sides import OURS

ATTENTION = (4, 32, 4096, 128)


def normal(*shape: int, scale: float = 1) -> mx.array:
    x = mx.random.normal(shape, scale=scale).astype(mx.bfloat16)
    mx.eval(x)
    return x


def race(
    report: Report, name: str, ours: Callable[[], Any], theirs: Callable[[Any], Callable[[], Any]]
) -> None:
    """Each side gives a list of arrays. `theirs` is given the module of torch's models."""

    def peer_side() -> Callable[[], float]:
        peer = importlib.import_module("benchmarks.models.in_torch")
        run = theirs(peer)
        for our, their in zip(ours(), run(), strict=True):
            actual, expected = np.array(our[0].astype(mx.float32)), their[0].detach().float().cpu()
            np.testing.assert_allclose(actual, expected, rtol=0.05, atol=0.05)
        return lambda: timed(run, 20, peer.torch.cuda.synchronize)

    def own_side() -> Callable[[], float]:
        return lambda: timed(lambda: mx.async_eval(ours()), 20, mx.synchronize)

    sides = report.prepare(name, {OURS: own_side, "torch": peer_side})
    report.best_peer_target(name.partition(",")[0], report.take_turns(sides))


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


def convolution(report: Report) -> None:
    mx.random.seed(0)
    images, kernel = normal(256, 28, 28, 128), normal(128, 3, 3, 128, scale=0.03)

    def in_torch(peer: Any) -> Callable[[], Any]:
        peer.torch.backends.cudnn.benchmark = True
        x, w = (peer.copied(x).permute(0, 3, 1, 2) for x in (images, kernel))
        return lambda: [peer.F.conv2d(x, w, padding=1).permute(0, 2, 3, 1)]

    name = f"a 3 x 3 convolution of ResNet-50, bfloat16 {images.shape}"
    race(report, name, lambda: [mx.conv2d(images, kernel, padding=1)], in_torch)
