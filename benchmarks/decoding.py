"""The host's time for one token of the GPT-2 example."""

import time

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import Report, counting, duration
from benchmarks.sides import Floats
from examples import gpt2

PROMPT = list(range(1000, 1032))
# Enough for the KV cache to grow once.
TOKENS = 256


def random_weights() -> dict[str, Floats]:
    config, rng = gpt2.Config(), np.random.default_rng(0)
    weights: dict[str, Floats] = {}
    for name, shape in config.weight_shapes().items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        weights[name] = rng.standard_normal(shape, np.float32) * 0.05 + is_gain
    return weights


def random_model() -> gpt2.GPT2:
    weights = {name: mx.array(values) for name, values in random_weights().items()}
    return gpt2.GPT2(gpt2.Config(), weights)


def decode(model: gpt2.GPT2) -> tuple[list[int], dict[str, float]]:
    """The example's loop, with clocks. It gives the tokens, and totals for all but the first."""
    cache = model.new_cache()
    last = gpt2.next_token(model, mx.array([PROMPT], mx.uint32), cache, 0)
    mx.eval(last)
    tokens, building, queueing = [], 0.0, 0.0
    with counting() as counts:
        began = time.perf_counter()
        for _ in range(TOKENS):
            start = time.perf_counter()
            following = gpt2.next_token(model, last, cache, 0)
            built = time.perf_counter()
            mx.async_eval(following)
            queueing += time.perf_counter() - built
            building += built - start
            tokens.append(int(last))
            last = following
        tokens.append(int(last))
        wall = time.perf_counter() - began
    return tokens, {**counts, "building": building, "queueing": queueing, "wall": wall}


def check(model: gpt2.GPT2, tokens: list[int]) -> None:
    """Each token must be the likeliest, or tie with it, in one pass over the text on the CPU."""
    with mx.stream(mx.cpu):
        features = model(mx.array([PROMPT + tokens[:-1]]), model.new_cache())
        logits = np.array(model.logits(features[0, len(PROMPT) - 1 :]))
    np.testing.assert_allclose(logits[range(len(tokens)), tokens], logits.max(axis=1), atol=2e-3)


def token(report: Report) -> None:
    report.heading(f"One token of GPT-2 124M, float32, random weights: means over {TOKENS}")
    model = random_model()
    _, cold = decode(model)
    tokens, warm = decode(model)
    check(model, tokens)

    parts = {
        "building, in Python": warm["building"],
        "looking up the plan": warm["lookup_ns"] * 1e-9,
        "binding and queueing": warm["enqueue_ns"] * 1e-9,
        "launching, on the stream's thread": warm["launch_ns"] * 1e-9,
    }
    host = sum(parts.values()) / TOKENS
    for name, seconds in parts.items():
        report.line(name, duration(seconds / TOKENS))
    report.line("host time, their sum", duration(host))
    report.line("the caller's time in async_eval", duration(warm["queueing"] / TOKENS))
    report.line("wall time", duration(warm["wall"] / TOKENS))
    report.line("kernels", f"{warm['kernels'] / TOKENS:.1f}")
    for name in ("plan_misses", "compilations"):
        report.line(f"{name}, over all tokens", warm[name], f"{cold[name]} in the first generation")
