"""Inference in Llama 3.2 1B's shape, with random weights."""

import dataclasses
import functools
import importlib
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import Report, counting, duration, in_new_process, timed
from benchmarks.models.llama import Llama, generate, random_llama, random_tokens
from benchmarks.sides import OURS
from mlx_like import compat

PROMPT, TOKENS, PREFILL, BATCH = 512, 256, 2048, 32
GRAPHED = "torch.compile, CUDA graph"
QUANTIZED, THROUGH_MLX_LM = f"{OURS}, 4 bits", f"{OURS}, mlx-lm"
# Logits have a deviation of about 1, and bfloat16 rounds each layer's results.
TOLERANCE = 0.15

model_of = functools.cache(random_llama)


class Decoder:
    """Each call generates anew, and gives the seconds a token. The first checks the tokens."""

    def __init__(self, model: Llama, prompt: mx.array, start: Callable[[], Iterator[Any]]) -> None:
        self.start = start
        self()
        # Each token must be the likeliest, or nearly, in one pass over the whole text.
        chosen = mx.array(self.tokens, mx.uint32).reshape(len(self.tokens), -1).T[:2]
        text = mx.concatenate([prompt[:2], chosen[:, :-1]], axis=1)
        logits = model.logits(model(text)[:, PROMPT - 1 :]).astype(mx.float32)
        gaps = logits.max(-1) - mx.take_along_axis(logits, chosen[..., None], -1)[..., 0]
        np.testing.assert_array_less(np.array(gaps), TOLERANCE)

    def __call__(self) -> float:
        tokens = self.start()
        # Three plans are not timed: the prompt's, the cache's first growth and a plain token's.
        self.tokens = list(itertools.islice(tokens, 2))
        mx.synchronize()
        with counting() as self.counts:
            began = time.perf_counter()
            self.tokens += itertools.islice(tokens, TOKENS)
            mx.synchronize()
            seconds = time.perf_counter() - began
        return seconds / TOKENS


def own_decoder(batch: int, bits: int | None = None) -> Decoder:
    model = model_of(bits)
    prompt = random_tokens(model, batch, PROMPT)
    return Decoder(model, prompt, lambda: generate(model, prompt))


def mlx_lm_decoder() -> Decoder:
    compat.install()
    family = importlib.import_module("mlx_lm.models.llama")
    generate_step = importlib.import_module("mlx_lm.generate").generate_step
    model = model_of(None)
    theirs = family.Model(family.ModelArgs("llama", **dataclasses.asdict(model.config)))
    theirs.update({"model": model.parameters()})
    prompt = random_tokens(model, 1, PROMPT)
    return Decoder(
        model,
        prompt,
        lambda: (token for token, _ in generate_step(prompt[0], theirs, max_tokens=-1)),
    )


def check_beside(theirs: Any, prompt: mx.array) -> None:
    model = model_of(None)
    ours = model.logits(model(prompt)[:, -1]).astype(mx.float32)
    np.testing.assert_allclose(theirs.float().cpu(), np.array(ours), atol=TOLERANCE)


def torch_decoder(batch: int) -> Callable[[], float]:
    """Its best case: the cache does not grow, and no token is read."""
    peer = importlib.import_module("benchmarks.models.in_torch")
    torch, prompt = peer.torch, random_tokens(model_of(None), batch, PROMPT)
    model, tokens = peer.Llama(model_of(None), batch, PROMPT), peer.copied(prompt)
    positions = torch.arange(PROMPT, device="cuda")
    model.logits(tokens, positions)
    last, slot = tokens[:, -1:].clone(), positions[-1:].clone()

    def step() -> Any:
        logits = model.logits(last, slot)
        return logits, logits.argmax(-1)

    replay = peer.graphed(torch.compile(step, options={"coordinate_descent_tuning": True}))
    check_beside(replay()[0], prompt)
    # The graph refers to the tensors of `step`, and does not keep them.
    return lambda alive=step: timed(replay, TOKENS, torch.cuda.synchronize)  # type: ignore[misc]


def decode(report: Report) -> None:
    sides = report.prepare(
        f"Decoding {TOKENS} tokens after {PROMPT}, bfloat16, Python included, per token",
        {
            OURS: lambda: own_decoder(1),
            QUANTIZED: lambda: own_decoder(1, bits=4),
            THROUGH_MLX_LM: mlx_lm_decoder,
            GRAPHED: lambda: torch_decoder(1),
        },
    )
    if isinstance(ours := sides.get(OURS), Decoder):
        misses, compilations = ours.counts["plan_misses"], ours.counts["compilations"]
        report.line("our kernels", f"{ours.counts['kernels'] / TOKENS:.1f}")
        report.line("our plan misses", misses, f"and {compilations} compilations, in all")
    times = report.take_turns(sides, rounds=3)
    report.headline("decode", times, GRAPHED)
    report.headline("mlx-lm", times, GRAPHED, THROUGH_MLX_LM)


def decode_batch(report: Report) -> None:
    sides = report.prepare(
        f"Decoding at batch {BATCH}, per step",
        {OURS: lambda: own_decoder(BATCH), GRAPHED: lambda: torch_decoder(BATCH)},
    )
    times = report.take_turns(sides, rounds=3)
    report.headline(f"batch {BATCH}", times, GRAPHED)


def prefill(report: Report) -> None:
    model = model_of(None)
    prompt = random_tokens(model, 1, PREFILL)

    def ours() -> None:
        cache = model.new_cache()
        mx.async_eval(model.logits(model(prompt, cache)[:, -1]))

    def theirs() -> Callable[[], float]:
        peer = importlib.import_module("benchmarks.models.in_torch")
        logits = peer.torch.compile(peer.Llama(model, 1, PREFILL).logits)
        inputs = peer.copied(prompt), peer.torch.arange(PREFILL, device="cuda")
        check_beside(logits(*inputs), prompt)
        return lambda: timed(lambda: logits(*inputs), 10, peer.torch.cuda.synchronize)

    sides = report.prepare(
        f"Prefill of {PREFILL} tokens into the cache",
        {OURS: lambda: lambda: timed(ours, 10, mx.synchronize), "torch.compile": theirs},
    )
    times = report.take_turns(sides)
    report.headline("prefill", times, "torch.compile")


def first_token(report: Report) -> None:
    report.heading(f"The first token after {PROMPT}, in a new process whose model is on the GPU")
    with tempfile.TemporaryDirectory() as cache:
        for name in ("empty", "warm"):
            first = in_new_process("token", cache)
            seconds = first["seconds"]
            remark = f"{first['compilations']} compilations"
            report.line(f"{name} kernel cache", duration(seconds), remark)
