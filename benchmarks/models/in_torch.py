"""The same models in torch, as functions of copies of our weights."""

import importlib
from collections.abc import Callable
from typing import Any

import mlx_like.core as mx

from benchmarks.models import llama, transformer
from mlx_like import nn
from mlx_like.utils import tree_map

torch = importlib.import_module("torch")
F = torch.nn.functional
Tensor = Any


def copied(x: mx.array) -> Tensor:
    tensor = torch.from_dlpack(x.astype(mx.int64) if x.dtype == mx.uint32 else x).cuda().clone()
    torch.cuda.synchronize()
    return tensor


def graphed(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Replays one capture of the step, and returns its result."""
    warming = torch.cuda.Stream()
    warming.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


class Llama:
    """With merged projections, and a cache of one fixed length."""

    def __init__(self, model: llama.Llama, batch: int, length: int) -> None:
        config = self.config = model.config
        self.embedding, self.gain = copied(model.embed_tokens.weight), copied(model.norm.weight)
        shape = (batch, config.num_key_value_heads, length, config.head_dim)
        self.layers = []
        for layer in model.layers:
            attention, mlp = layer.self_attn, layer.mlp
            groups: list[list[nn.Module]] = [
                [layer.input_layernorm],
                [attention.q_proj, attention.k_proj, attention.v_proj],
                [attention.o_proj],
                [layer.post_attention_layernorm],
                [mlp.gate_proj, mlp.up_proj],
                [mlp.down_proj],
            ]
            weights = [torch.cat([copied(part["weight"]) for part in group]) for group in groups]
            self.layers.append((*weights, self.gain.new_zeros(shape), self.gain.new_zeros(shape)))
        exponents = torch.arange(0, config.head_dim, 2, device="cuda") / config.head_dim
        angles = torch.arange(length, device="cuda")[:, None] * config.rope_theta**-exponents
        self.cos, self.sin = angles.cos(), angles.sin()

    def logits(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """For the last of the tokens, which fill the cache or are its last position."""
        config, (batch, length) = self.config, tokens.shape
        heads = [config.num_attention_heads, *[config.num_key_value_heads] * 2]
        cos, sin = self.cos[positions], self.sin[positions]

        def rope(x: Tensor) -> Tensor:
            a, b = x.chunk(2, -1)
            return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)

        def norm(x: Tensor, gain: Tensor) -> Tensor:
            return F.rms_norm(x, gain.shape, gain, config.rms_norm_eps)

        x = self.embedding[tokens]
        for gain, qkv, mix, mlp_gain, up, down, keys, values in self.layers:
            parts = F.linear(norm(x, gain), qkv).view(batch, length, -1, config.head_dim)
            q, k, v = parts.transpose(1, 2).split(heads, 1)
            keys.index_copy_(2, positions, rope(k))
            values.index_copy_(2, positions, v)
            seen = F.scaled_dot_product_attention(
                rope(q), keys, values, is_causal=length > 1, enable_gqa=True
            )
            x = x + F.linear(seen.transpose(1, 2).flatten(2), mix)
            gate, lifted = F.linear(norm(x, mlp_gain), up).chunk(2, -1)
            x = x + F.linear(F.silu(gate) * lifted, down)
        return F.linear(norm(x[:, -1], self.gain), self.embedding)


def trainable(model: nn.Module) -> tuple[Any, list[Tensor]]:
    """The model's tree of parameters, and its leaves."""
    leaves: list[Tensor] = []

    def leaf(x: mx.array) -> Tensor:
        leaves.append(copied(x).requires_grad_())
        return leaves[-1]

    return tree_map(leaf, model.parameters()), leaves


def layer_norm(p: Any, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], **p)


def blocks(p: Any, x: Tensor, is_causal: bool) -> Tensor:
    for block in p:
        parts = F.linear(layer_norm(block["attention_norm"], x), **block["qkv"]).chunk(3, -1)
        q, k, v = (x.unflatten(-1, (-1, transformer.HEAD_WIDTH)).transpose(1, 2) for x in parts)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
        x = x + F.linear(seen.transpose(1, 2).flatten(2), **block["mix"])
        lifted = F.linear(layer_norm(block["mlp_norm"], x), **block["up"])
        x = x + F.linear(F.gelu(lifted, approximate="tanh"), **block["down"])
    return x


def gpt_loss(p: Any, tokens: Tensor, targets: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16):
        x = F.embedding(tokens, p["tokens"]["weight"]) + p["positions"]["weight"]
        x = layer_norm(p["norm"], blocks(p["blocks"], x, is_causal=True))
        return F.cross_entropy(F.linear(x, p["tokens"]["weight"]).flatten(0, 1), targets.flatten())


def vit_loss(p: Any, images: Tensor, labels: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16):
        kernel, bias = p["patches"]["weight"].permute(0, 3, 1, 2), p["patches"]["bias"]
        x = F.conv2d(images.permute(0, 3, 1, 2), kernel, bias, transformer.PATCH).flatten(2).mT
        x = torch.cat([p["summary"].expand(len(x), 1, -1), x], 1) + p["positions"]
        x = layer_norm(p["norm"], blocks(p["blocks"], x, is_causal=False)[:, 0])
        return F.cross_entropy(F.linear(x, **p["head"]), labels)


def lstm_loss(p: Any, x: Tensor, targets: Tensor) -> Tensor:
    start = x.new_zeros(1, len(x), p["Wh"].shape[1])
    weights = [p["Wx"], p["Wh"], p["bias"], torch.zeros_like(p["bias"])]
    hidden, *_ = torch.lstm(x, (start, start), weights, True, 1, 0.0, True, False, True)
    return F.mse_loss(hidden, targets)
