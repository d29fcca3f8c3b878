"""Llama 3.2 1B's shape, with the parameter names of its checkpoint."""

import dataclasses
from collections.abc import Iterator

import mlx_like.core as mx

from examples.gpt2 import KVCache
from mlx_like import nn


@dataclasses.dataclass(frozen=True)
class Config:
    hidden_size: int = 2048
    intermediate_size: int = 8192
    num_hidden_layers: int = 16
    num_attention_heads: int = 32
    num_key_value_heads: int = 8
    head_dim: int = 64
    vocab_size: int = 128256
    rms_norm_eps: float = 1e-5
    rope_theta: float = 500000.0


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, self.head = config.hidden_size, config.head_dim
        self.q_proj = nn.Linear(width, config.num_attention_heads * self.head, bias=False)
        self.k_proj = nn.Linear(width, config.num_key_value_heads * self.head, bias=False)
        self.v_proj = nn.Linear(width, config.num_key_value_heads * self.head, bias=False)
        self.o_proj = nn.Linear(config.num_attention_heads * self.head, width, bias=False)
        self.rope = nn.RoPE(self.head, base=config.rope_theta)

    def __call__(self, x: mx.array, cache: KVCache | None) -> mx.array:
        batch, length, _ = x.shape
        queries, keys, values = (
            project(x).reshape(batch, length, -1, self.head).transpose(0, 2, 1, 3)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        offset = cache.length if cache else 0
        queries, keys = self.rope(queries, offset), self.rope(keys, offset)
        if cache:
            keys, values = cache.extend(keys, values)
        seen = mx.fast.scaled_dot_product_attention(
            queries, keys, values, scale=self.head**-0.5, mask="causal"
        )
        return self.o_proj(seen.transpose(0, 2, 1, 3).reshape(batch, length, -1))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def __call__(self, x: mx.array) -> mx.array:
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = MLP(config)

    def __call__(self, x: mx.array, cache: KVCache | None) -> mx.array:
        x = x + self.self_attn(self.input_layernorm(x), cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def __call__(self, tokens: mx.array, cache: list[KVCache] | None = None) -> mx.array:
        """The features of tokens, given as (batch, length), that follow those in the cache."""
        x = self.embed_tokens(tokens)
        for i, layer in enumerate(self.layers):
            x = layer(x, cache[i] if cache else None)
        return self.norm(x)

    def logits(self, features: mx.array) -> mx.array:
        return self.embed_tokens.as_linear(features)

    def new_cache(self) -> list[KVCache]:
        return [KVCache() for _ in self.layers]


def random_llama(bits: int | None = None, config: Config | None = None) -> Llama:
    """In bfloat16, or quantized from that. The same weights each time."""
    mx.random.seed(0)
    model = Llama(config or Config())
    model.set_dtype(mx.bfloat16)
    if bits:
        nn.quantize(model, bits=bits)
    mx.eval(model.parameters())
    return model


def random_tokens(model: Llama, batch: int, length: int) -> mx.array:
    shape = (batch, length)
    tokens = mx.random.randint(0, model.config.vocab_size, shape, mx.uint32, mx.random.key(1))
    mx.eval(tokens)
    return tokens


def generate(model: Llama, prompt: mx.array) -> Iterator[list[list[int]]]:
    """The likeliest next token of each sequence. Each is queued before the last one is read."""
    cache = model.new_cache()

    def following(tokens: mx.array) -> mx.array:
        token = model.logits(model(tokens, cache)[:, -1:]).argmax(-1)
        mx.async_eval(token)
        return token

    token = following(prompt)
    while True:
        last, token = token, following(token)
        yield last.tolist()
