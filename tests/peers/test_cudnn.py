"""Convolutions and attention at the sizes that go to cuDNN, against torch in a wider dtype."""

import mlx_like.core as mx
import pytest
import torch
from gpu_peers import isolated, needs_gpu
from torch.nn.functional import conv2d, pad

pytestmark = needs_gpu
# Of the largest element.
TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 3e-3, torch.float32: 2e-5}


def drawn(dtype, *shapes):
    generator = torch.Generator("cuda").manual_seed(0)
    return [torch.randn(shape, generator=generator, device="cuda", dtype=dtype) for shape in shapes]


def check_with_gradients(ours, theirs, inputs, wide):
    """The result and the gradients are near torch's, and repeat bit for bit."""
    leaves = [x.to(wide).requires_grad_() for x in inputs]
    output = theirs(*leaves)
    (cotangent,) = drawn(inputs[0].dtype, output.shape)
    expected = [output, *torch.autograd.grad(output, leaves, cotangent.to(wide))]

    def run():
        primals = [mx.from_dlpack(x) for x in inputs]
        outputs, gradients = mx.vjp(ours, primals, [mx.from_dlpack(cotangent)])
        return [torch.from_dlpack(x) for x in (*outputs, *gradients)]

    for first, second, reference in zip(run(), run(), expected, strict=True):
        assert torch.equal(first, second)
        assert (first - reference).abs().max() <= TOLERANCES[first.dtype] * reference.abs().max()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("image", "weight", "stride", "low", "high"),
    [
        ((16, 56, 56, 64), (64, 3, 3, 64), 1, 1, 1),
        ((8, 224, 224, 3), (64, 7, 7, 3), 2, 3, 3),
        ((16, 28, 28, 128), (128, 3, 3, 4), 2, 0, 1),
        ((16, 28, 28, 128), (64, 3, 3, 128), 2, -1, 2),
        ((16, 56, 56, 96), (96, 7, 7, 1), 1, 3, 3),
    ],
)
def test_a_large_convolution_matches_torch(image, weight, stride, low, high, dtype):
    groups = image[-1] // weight[-1]

    def ours(x, w):
        return mx.conv_general(x, w, stride, ([low], [high]), groups=groups)

    def theirs(x, w):
        padded = pad(x.movedim(3, 1), (low, high, low, high))
        return conv2d(padded, w.movedim(3, 1), stride=stride, groups=groups).movedim(1, 3)

    check_with_gradients(ours, theirs, drawn(dtype, image, weight), torch.float64)


@pytest.mark.parametrize(
    ("batch", "heads", "key_heads", "length", "key_count", "mask", "dtype"),
    [
        (2, 8, 2, 1024, 2048, "causal", torch.bfloat16),
        (1, 16, 16, 2048, 1024, None, torch.float16),
        # The backward pass takes these in pieces: of the batch, and then of the heads.
        (6, 8, 4, 4096, 4096, "causal", torch.bfloat16),
        (1, 12, 6, 8192, 8192, "causal", torch.bfloat16),
    ],
)
def test_long_attention_matches_torch(batch, heads, key_heads, length, key_count, mask, dtype):
    def ours(q, k, v):
        return mx.fast.scaled_dot_product_attention(q, k, v, scale=0.125, mask=mask)

    def theirs(q, k, v):
        k, v = (x.repeat_interleave(heads // key_heads, 1) for x in (k, v))
        scores = q @ k.mT / 8
        if mask:
            later = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(key_count - length + 1)
            scores.masked_fill_(later, -torch.inf)
        return scores.softmax(-1) @ v

    # At a multiple of 64, our own kernels may take the backward pass.
    keys = (batch, key_count, key_heads, 96)
    inputs = [x.transpose(1, 2) for x in drawn(dtype, (batch, length, heads, 96), keys, keys)]
    check_with_gradients(ours, theirs, inputs, torch.float32)
    torch.cuda.empty_cache()


@isolated
def test_a_first_convolution_can_be_captured():
    x, w = drawn(torch.bfloat16, (4, 16, 16, 32), (32, 3, 3, 32))
    graph = torch.cuda.CUDAGraph()
    with mx.cuda.use_torch_stream(torch.cuda.graph(graph)):
        y = torch.from_dlpack(mx.conv2d(mx.from_dlpack(x), mx.from_dlpack(w)))
    x.fill_(1)
    w.fill_(0.5)
    graph.replay()
    assert (y == 144).all()
