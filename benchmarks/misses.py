"""What the first evaluation of a new graph costs the host, when its kernels are compiled already.

The models are narrow, since planning takes its time by the node and not by the element.
"""

import functools
import itertools
import statistics
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import ROUNDS, Report, counting, duration
from benchmarks.models.llama import Config, random_llama, random_tokens
from mlx_like import nn, optimizers

# Builds a graph anew, and gives the arrays to evaluate. The first is compared between runs.
Builder = Callable[[], list[Any]]
LAYERS, STEPS, NODES = 32, 1000, 100_000
NARROW = Config(
    hidden_size=512,
    intermediate_size=512,
    num_hidden_layers=LAYERS,
    num_attention_heads=8,
    num_key_value_heads=2,
    vocab_size=512,
)
NOVELTIES = itertools.count()


def novelty() -> mx.array:
    """A few ops that no graph has had, so that whatever is evaluated with them needs a new plan."""
    number, x = next(NOVELTIES), mx.zeros(2)
    for bit in range(8):
        x = mx.abs(x) if number >> bit & 1 else -x
    return x


def token(bits: int | None) -> Builder:
    model = random_llama(bits, NARROW)
    cache, last = model.new_cache(), random_tokens(model, 1, 1)
    mx.eval(model(random_tokens(model, 1, 3), cache))

    def build() -> list[Any]:
        for layer in cache:
            layer.length = 3
        return [model.logits(model(last, cache))]

    return build


def training_step() -> Builder:
    model, optimizer = (
        random_llama(None, Config(64, 128, LAYERS, 2, 1, 32, 64)),
        optimizers.AdamW(0),
    )
    text = random_tokens(model, 2, 9)

    def loss() -> mx.array:
        logits = model.logits(model(text[:, :-1])).astype(mx.float32)
        return nn.losses.cross_entropy(logits, text[:, 1:], reduction="mean")

    def build() -> list[Any]:
        value, gradients = nn.value_and_grad(model, loss)()
        optimizer.update(model, gradients)
        return [value, model.parameters(), optimizer.state]

    return build


def loop() -> Builder:
    model, x = nn.LSTM(32, 32), mx.random.normal((1, STEPS, 32))
    mx.eval(model.parameters(), x)
    return lambda: [model(x)[0]]


GRAPHS: dict[str, Callable[[], Builder]] = {
    f"a token of {LAYERS} layers, bfloat16": functools.partial(token, None),
    f"a token of {LAYERS} layers, 4 bits": functools.partial(token, 4),
    f"a training step of {LAYERS} layers": training_step,
    f"an LSTM over {STEPS:,} steps": loop,
}


class Cost(NamedTuple):
    """The caller's processor time in async_eval, and the time of the stream's thread."""

    caller: float
    stream: float
    misses: int
    kernels: int


def evaluate(outputs: list[Any]) -> Cost:
    with counting() as counts:
        start = time.thread_time()
        mx.async_eval(outputs)
        caller = time.thread_time() - start
        mx.synchronize()
    return Cost(caller, counts["launch_ns"] * 1e-9, counts["plan_misses"], counts["kernels"])


def first_and_later(build: Builder) -> tuple[list[Cost], list[Cost]]:
    for _ in range(2):
        expected = build()
        evaluate(expected)
    first, later = [], []
    for _ in range(ROUNDS):
        outputs = build()
        first.append(evaluate([outputs, novelty()]))
        np.testing.assert_array_equal(mx.array_equal(outputs[0], expected[0]).item(), True)
        later.append(evaluate(build()))
    np.testing.assert_equal([{c.misses for c in first}, {c.misses for c in later}], [{1}, {0}])
    return first, later


def misses(report: Report) -> None:
    for title, make in GRAPHS.items():
        first, later = first_and_later(make())
        report.heading(f"A plan miss on {title}, {later[0].kernels} kernels: the best of {ROUNDS}")
        for name, part in (("the caller, in async_eval", 0), ("the stream's thread", 1)):
            miss, hit = (min(cost[part] for cost in costs) for costs in (first, later))
            report.line(name, duration(miss), f"{duration(hit)} with the plan")


def beside_a_miss(report: Report) -> None:
    report.heading(f"A small eval on the CPU, while another thread plans {NODES:,} nodes")
    x = y = mx.ones(4)
    mx.eval(x)
    for _ in range(NODES // 2):
        y = mx.sin(y) + x
    planner = threading.Thread(target=mx.async_eval, args=(y, novelty()))
    own, waits = mx.new_stream(mx.cpu), list[float]()
    small = mx.ones(4, stream=own)
    mx.eval(small)
    mx.eval(mx.negative(small, stream=own))
    began = last = time.perf_counter()
    planner.start()
    while not waits or planner.is_alive():
        mx.eval(mx.negative(small, stream=own))
        now = time.perf_counter()
        waits.append(now - last)
        last = now
    planner.join()
    report.line("the miss", duration(last - began))
    report.line("the median eval", duration(statistics.median(waits)), f"of {len(waits)}")
    report.line("the longest", duration(max(waits)))
    expected = np.ones(4, np.float32)
    for _ in range(NODES // 2):
        expected = np.sin(expected) + 1
    np.testing.assert_allclose(np.array(y), expected, rtol=1e-5)
