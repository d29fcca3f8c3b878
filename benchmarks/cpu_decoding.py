"""GPT-2 124M on the CPU: the example's code on our core and on MLX's, and transformers."""

import importlib
import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.decoding import PROMPT, check, random_model, random_weights
from benchmarks.harness import Report, Round
from benchmarks.sides import OURS
from examples import gpt2

TOKENS = 24
Start = Callable[[], Iterator[int]]


def on_mlx() -> Start:
    core = importlib.import_module("mlx.core")
    if core is mx:
        raise ImportError("compat stands in for it in this process")
    spec: Any = importlib.util.spec_from_file_location(gpt2.__name__, gpt2.__file__)
    example: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    example.mx = core
    weights = {name: core.array(values) for name, values in random_weights().items()}
    model = example.GPT2(example.Config(), weights)
    return lambda: example.generate(model, PROMPT, TOKENS + 2, 0)


def on_torch() -> Start:
    torch, library = map(importlib.import_module, ("torch", "transformers"))
    model = library.GPT2LMHeadModel(library.GPT2Config()).eval()
    weights = {name: torch.from_numpy(values) for name, values in random_weights().items()}
    model.transformer.load_state_dict(weights)

    def generate() -> Iterator[int]:
        tokens, cache = torch.tensor([PROMPT]), None
        while True:
            with torch.inference_mode():
                result = model(tokens, past_key_values=cache)
            tokens, cache = result.logits[:, -1:].argmax(-1), result.past_key_values
            yield int(tokens)

    return generate


def token(report: Report) -> None:
    model = random_model()

    def side(start: Start) -> Round:
        check(model, list(itertools.islice(start(), TOKENS)))

        def seconds_a_token() -> float:
            # The last side's threads stop spinning meanwhile.
            time.sleep(0.1)
            ends = [time.perf_counter() for _ in itertools.islice(start(), TOKENS)]
            return float(np.diff(ends[1:]).mean())

        return seconds_a_token

    sides = report.prepare(
        "One token of GPT-2 124M on the CPU, float32, random weights",
        {
            OURS: lambda: side(lambda: gpt2.generate(model, PROMPT, TOKENS + 2, 0)),
            "mlx": lambda: side(on_mlx()),
            "torch": lambda: side(on_torch()),
        },
    )
    report.take_turns(sides, rounds=3)
