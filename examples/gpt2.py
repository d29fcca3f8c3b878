"""GPT-2 with a KV cache, for checkpoints in the layout of Hugging Face's `transformers`."""

import dataclasses
import functools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import mlx_like.core as mx

SMALLEST_FLOAT32 = 2.0**-126


@dataclasses.dataclass(frozen=True)
class Config:
    """The fields of config.json that shape the model. The defaults are those of GPT-2 124M."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    layer_norm_epsilon: float = 1e-5
    eos_token_id: int | None = 50256

    @classmethod
    def load(cls, path: Path) -> "Config":
        try:
            given = dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path} does not hold a JSON object: {error}") from error
        for name, wanted in {
            "model_type": "gpt2",
            "activation_function": "gelu_new",
            "scale_attn_weights": True,
            "scale_attn_by_inverse_layer_idx": False,
            "tie_word_embeddings": True,
        }.items():
            if given.get(name, wanted) != wanted:
                raise ValueError(f"{path} has {name} = {given[name]!r}, but GPT-2 has {wanted!r}.")
        return cls(**{f.name: given.get(f.name, f.default) for f in dataclasses.fields(cls)})

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        width, inner = self.n_embd, self.n_inner or 4 * self.n_embd
        block = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, inner),
            "mlp.c_proj": (inner, width),
        }
        layers = {f"h.{i}.{name}": block[name] for i in range(self.n_layer) for name in block}
        layers["ln_f"] = (width,)
        return {
            "wte.weight": (self.vocab_size, width),
            "wpe.weight": (self.n_positions, width),
            **{f"{name}.weight": shape for name, shape in layers.items()},
            **{f"{name}.bias": shape[-1:] for name, shape in layers.items()},
        }


class KVCache:
    """One layer's keys and values, as (batch, heads, position, features)."""

    STEP = 256

    def __init__(self) -> None:
        self.length = 0
        self.keys: mx.array | None = None
        self.values: mx.array | None = None

    def extend(self, keys: mx.array, values: mx.array) -> tuple[mx.array, mx.array]:
        """Stores the new positions in place, and returns all positions so far."""
        start, stop = self.length, self.length + keys.shape[2]
        self.keys = self._with_room(self.keys, keys, stop)
        self.values = self._with_room(self.values, values, stop)
        self.keys[:, :, start:stop] = keys
        self.values[:, :, start:stop] = values
        self.length = stop
        return self.keys[:, :, :stop], self.values[:, :, :stop]

    def _with_room(self, store: mx.array | None, like: mx.array, length: int) -> mx.array:
        if store is not None and length <= store.shape[2]:
            return store
        batch, heads, _, features = like.shape
        missing = length - (0 if store is None else store.shape[2])
        room = mx.zeros((batch, heads, -(-missing // self.STEP) * self.STEP, features), like.dtype)
        return room if store is None else mx.concatenate([store, room], axis=2)


def gelu(x: mx.array) -> mx.array:
    return 0.5 * x * (1 + mx.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


class Linear:
    def __init__(self, weights: dict[str, mx.array], name: str) -> None:
        self.weight, self.bias = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def __call__(self, x: mx.array) -> mx.array:
        return mx.addmm(self.bias, x, self.weight)


class LayerNorm:
    def __init__(self, weights: dict[str, mx.array], name: str, config: Config) -> None:
        self.weight, self.bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        self.eps = config.layer_norm_epsilon

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.layer_norm(x, self.weight, self.bias, self.eps)


class Block:
    def __init__(self, weights: dict[str, mx.array], name: str, config: Config) -> None:
        self.heads = config.n_head
        self.scale = 1 / math.sqrt(config.n_embd // config.n_head)
        self.attention_norm = LayerNorm(weights, f"{name}.ln_1", config)
        self.qkv = Linear(weights, f"{name}.attn.c_attn")
        self.mix = Linear(weights, f"{name}.attn.c_proj")
        self.mlp_norm = LayerNorm(weights, f"{name}.ln_2", config)
        self.up = Linear(weights, f"{name}.mlp.c_fc")
        self.down = Linear(weights, f"{name}.mlp.c_proj")

    def __call__(self, x: mx.array, cache: KVCache) -> mx.array:
        x = x + self.attend(self.attention_norm(x), cache)
        return x + self.down(gelu(self.up(self.mlp_norm(x))))

    def attend(self, x: mx.array, cache: KVCache) -> mx.array:
        batch, length, width = x.shape
        heads = self.qkv(x).reshape(batch, length, 3 * self.heads, -1).transpose(0, 2, 1, 3)
        queries, keys, values = mx.split(heads, 3, axis=1)
        keys, values = cache.extend(keys, values)
        seen = mx.fast.scaled_dot_product_attention(
            queries, keys, values, scale=self.scale, mask="causal" if length > 1 else None
        )
        return self.mix(seen.transpose(0, 2, 1, 3).reshape(batch, length, width))


class GPT2:
    def __init__(self, config: Config, weights: dict[str, mx.array]) -> None:
        weights = {name.removeprefix("transformer."): value for name, value in weights.items()}
        for name, shape in config.weight_shapes().items():
            if name not in weights:
                raise ValueError(f"The checkpoint has no {name}.")
            if weights[name].shape != shape:
                raise ValueError(f"{name} has shape {weights[name].shape}, but needs {shape}.")
        self.config = config
        self.tokens, self.positions = weights["wte.weight"], weights["wpe.weight"]
        self.blocks = [Block(weights, f"h.{i}", config) for i in range(config.n_layer)]
        self.norm = LayerNorm(weights, "ln_f", config)

    @classmethod
    def load(cls, folder: Path) -> "GPT2":
        config, weights = Config.load(folder / "config.json"), mx.load(folder / "model.safetensors")
        model = cls(config, weights)
        # Loads are lazy, and would otherwise count as part of the first token.
        mx.eval(weights)
        return model

    def new_cache(self) -> list[KVCache]:
        return [KVCache() for _ in self.blocks]

    def __call__(self, tokens: mx.array, cache: list[KVCache]) -> mx.array:
        """The features of tokens, given as (batch, length), that follow those in the cache."""
        start = cache[0].length
        x = self.tokens[tokens] + self.positions[start : start + tokens.shape[1]]
        for block, layer_cache in zip(self.blocks, cache, strict=True):
            x = block(x, layer_cache)
        return self.norm(x)

    def logits(self, features: mx.array) -> mx.array:
        return features @ self.tokens.T


@functools.cache
def sampling_stream() -> mx.Stream:
    return mx.new_stream(mx.cpu)


def next_token(model: GPT2, tokens: mx.array, cache: list[KVCache], temp: float) -> mx.array:
    """Runs the model on the default device, and samples on the CPU. The shape is (batch, 1)."""
    logits = model.logits(model(tokens, cache)[:, -1:])
    with mx.stream(sampling_stream()):
        if temp == 0:
            return mx.argmax(logits, axis=-1)
        # At a tiny temperature, the others go to -inf while the likeliest stays at 0.
        logits = logits.astype(mx.float32)
        gaps = logits - logits.max(axis=-1, keepdims=True)
        return mx.random.categorical(gaps / max(temp, SMALLEST_FLOAT32))


def generate(model: GPT2, prompt: Sequence[int], max_tokens: int, temp: float) -> Iterator[int]:
    """Yields tokens until the end of the text, the end of the context, or `max_tokens`."""
    count = min(max_tokens, model.config.n_positions - len(prompt))
    if count <= 0:
        return
    cache = model.new_cache()
    token = next_token(model, mx.array([list(prompt)], mx.uint32), cache, temp)
    mx.async_eval(token)
    for left in reversed(range(count)):
        last = token
        if left:
            # Queued before the last token is read, so the device has work while Python prints.
            token = next_token(model, last, cache, temp)
            mx.async_eval(token)
        value = int(last)
        if value == model.config.eos_token_id:
            return
        yield value
