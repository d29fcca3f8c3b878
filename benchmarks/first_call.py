"""Times this process's first GELU, token, sentence or training step, and prints JSON figures.

The inputs are made on the GPU beforehand, so the driver and the compiler are already loaded.
"""

import json
import math
import sys
import time
from collections.abc import Callable

import mlx_like.core as mx
import numpy as np

from benchmarks import llama, speech, training
from benchmarks.harness import counting
from benchmarks.kernels import GELU_SHAPE, SAMPLE, gelu_of
from benchmarks.models.llama import random_llama, random_tokens
from benchmarks.models.speech import random_sentence, random_speaker

# What to time, and how to check its result.
Trial = tuple[Callable[[], mx.array], Callable[[mx.array], None]]


def gelu() -> Trial:
    x = mx.random.normal(GELU_SHAPE, key=mx.random.key(0)).astype(mx.bfloat16)
    mx.eval(x)

    def check(y: mx.array) -> None:
        given, actual = (np.array(v[::SAMPLE].astype(mx.float64)) for v in (x, y))
        np.testing.assert_allclose(actual, gelu_of(np)(given), rtol=0.02, atol=0.02)

    return lambda: gelu_of(mx)(x), check


def token() -> Trial:
    model = random_llama()
    prompt, cache = random_tokens(model, 1, llama.PROMPT), model.new_cache()

    def check(chosen: mx.array) -> None:
        logits = model.logits(model(prompt)[0, -1])
        np.testing.assert_array_less(float(logits.max() - logits[int(chosen)]), llama.TOLERANCE)

    return lambda: model.logits(model(prompt, cache)[:, -1:]).argmax(-1), check


def sentence() -> Trial:
    model, phonemes = random_speaker(), random_sentence(speech.SENTENCE)
    return lambda: model(phonemes), lambda sound: speech.check_sound(model, phonemes, sound)


def step() -> Trial:
    model, batch = training.gpt_and_batch()
    trainer = training.Trainer(model, training.cross_entropy, [batch])
    return trainer.step, lambda loss: np.testing.assert_allclose(
        float(loss), math.log(50304), atol=1
    )


def main() -> None:
    trials = {"gelu": gelu, "token": token, "sentence": sentence, "step": step}
    run, check = trials[sys.argv[1]]()
    with counting() as counts:
        start = time.perf_counter()
        result = run()
        mx.eval(result)
        mx.synchronize()
        seconds = time.perf_counter() - start
    check(result)
    print(json.dumps({"seconds": seconds, **counts}))


if __name__ == "__main__":
    main()
