"""Decoding a model of twice the memory limit: Llama 3.2 3B's shape, with random weights."""

import contextlib
import dataclasses
import gc
import importlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks import llama
from benchmarks.harness import Report, Round, counting, timed
from benchmarks.models.llama import Config, Llama, generate, random_llama, random_tokens
from benchmarks.sides import OURS
from mlx_like.utils import tree_flatten

CONFIG = Config(hidden_size=3072, num_hidden_layers=28, num_attention_heads=24, head_dim=128)
PROMPT, TOKENS = 128, 12
ACCELERATE = "torch, accelerate's CPU offload"


@contextlib.contextmanager
def memory_limit(limit: int) -> Iterator[None]:
    earlier = mx.set_memory_limit(limit)
    mx.reset_peak_memory()
    try:
        yield
    finally:
        mx.set_memory_limit(earlier)


def first_logits(model: Llama, prompt: mx.array) -> Any:
    """Those after the prompt, and after each of three more tokens."""
    cache, rows = model.new_cache(), []
    for _ in range(4):
        logits = model.logits(model(prompt, cache)[:, -1:])
        rows.append(np.array(logits[0, 0].astype(mx.float32)))
        prompt = logits.argmax(-1)
    return np.stack(rows)


def pinned_copy_rate() -> float:
    """In bytes a second, as torch achieves it."""
    torch = importlib.import_module("torch")
    source = torch.empty(256 << 20, dtype=torch.uint8, pin_memory=True)
    target = torch.empty_like(source, device="cuda")
    copy = timed(lambda: target.copy_(source, non_blocking=True), 20, torch.cuda.synchronize)
    return float(source.nbytes / copy)


def accelerate_decoder(model: Llama, prompt: mx.array, limit: int, expected: Any) -> Round:
    torch, accelerate, transformers = map(
        importlib.import_module, ("torch", "accelerate", "transformers")
    )
    config = transformers.LlamaConfig(**dataclasses.asdict(CONFIG), tie_word_embeddings=True)
    with accelerate.init_empty_weights():
        theirs = transformers.LlamaForCausalLM(config)
    weights = {
        name: torch.from_numpy(np.array(w.view(mx.int16))).view(torch.bfloat16)
        for name, w in tree_flatten(model.parameters())
    }
    theirs.model.load_state_dict(weights, assign=True)
    theirs.tie_weights()
    places = accelerate.infer_auto_device_map(
        theirs, {0: limit, "cpu": 4 * limit}, no_split_module_classes=["LlamaDecoderLayer"]
    )
    theirs = accelerate.dispatch_model(theirs.eval(), places)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def following(tokens: Any, cache: Any) -> Any:
        return theirs(tokens, past_key_values=cache, logits_to_keep=1).logits

    cache = transformers.DynamicCache()
    logits = following(torch.tensor(prompt.tolist(), device="cuda"), cache)
    np.testing.assert_allclose(logits[0, 0].float().cpu(), expected, atol=2 * llama.TOLERANCE)

    def decode() -> float:
        nonlocal logits
        began = time.perf_counter()
        logits = following(logits.argmax(-1), cache)
        torch.cuda.synchronize()
        return time.perf_counter() - began

    return decode


class Decoder:
    """Each call decodes further, and gives the seconds a token."""

    def __init__(self, model: Llama, prompt: mx.array) -> None:
        self.tokens = generate(model, prompt)
        self()

    def __call__(self) -> float:
        mx.synchronize()
        with counting() as self.counts:
            began = time.perf_counter()
            list(itertools.islice(self.tokens, TOKENS))
            mx.synchronize()
            return (time.perf_counter() - began) / TOKENS


def without_a_limit(report: Report) -> tuple[mx.array, Any, int, dict[str, Round]]:
    """The prompt, its first logits, the model's size, and the peer with the same weights."""
    model = random_llama(config=CONFIG)
    prompt = random_tokens(model, 1, PROMPT)
    expected = first_logits(model, prompt)
    size = sum(weight.nbytes for _, weight in tree_flatten(model.parameters()))
    sides = report.prepare(
        f"Decoding {size / 1e9:.2f} GB of weights under a limit of half that, per token",
        {ACCELERATE: lambda: accelerate_decoder(model, prompt, size // 2, expected[0])},
    )
    return prompt, expected, size, sides


def decode(report: Report) -> None:
    llama.model_of.cache_clear()
    prompt, expected, size, sides = without_a_limit(report)
    limit = size // 2
    gc.collect()
    mx.clear_cache()

    with memory_limit(limit):
        model = random_llama(config=CONFIG)
        np.testing.assert_array_equal(first_logits(model, prompt), expected)
        ours = Decoder(model, prompt)
        times = report.take_turns({OURS: ours} | sides, rounds=3)
        peak = mx.get_peak_memory()
    moved = ours.counts["bytes_copied"] / TOKENS
    report.line("our copies", f"{moved / 1e9:.3f} GB", f"{(size - limit) / 1e9:.3f} GB do not fit")
    report.line("our driver allocations", f"{ours.counts['driver_allocations'] / TOKENS:.1f}")
    report.line("our pinned memory", f"{mx.get_pinned_memory() / 1e9:.3f} GB")
    report.line("our peak memory", f"{peak / limit:.4f}x", "the limit")
    if "torch" not in report.peers:
        return
    rate = pinned_copy_rate()
    bound = (size - limit) / rate
    report.beside("the copies' bound", bound, times.get(OURS), f"at {rate / 1e9:.1f} GB/s")
