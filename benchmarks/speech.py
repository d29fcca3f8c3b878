"""A speech model, each of whose sentences has other shapes and another number of steps."""

import functools
import itertools
import tempfile
import time

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import ROUNDS, Report, counting, duration, in_new_process
from benchmarks.models.speech import Speaker, random_sentence, random_speaker
from benchmarks.sides import OURS

SENTENCE = 60
NEW_LENGTH = f"{OURS}, a new length"


def check_sound(model: Speaker, phonemes: list[int], sound: mx.array) -> None:
    with mx.stream(mx.cpu):
        expected = np.array(model(phonemes))
    np.testing.assert_allclose(np.array(sound), expected, atol=0.02 * np.abs(expected).max())


def sentences(report: Report) -> None:
    model, counts = random_speaker(), dict[str, int]()

    def say(length: int) -> float:
        start = time.perf_counter()
        mx.eval(model(random_sentence(length)))
        return time.perf_counter() - start

    # As many are shorter than the repeated one as are longer.
    new_lengths = (SENTENCE + (-1) ** i * (i // 2 + 1) for i in itertools.count())

    def say_another() -> float:
        with counting() as counted:
            seconds = say(next(new_lengths))
        counts.update({name: counts.get(name, 0) + rise for name, rise in counted.items()})
        return seconds

    phonemes = random_sentence(SENTENCE)
    check_sound(model, phonemes, model(phonemes))
    report.heading(f"A speech model's sentence of about {SENTENCE} phonemes, float32")
    report.take_turns({OURS: functools.partial(say, SENTENCE), NEW_LENGTH: say_another})
    report.line("finding plans for a new length", duration(counts["lookup_ns"] / ROUNDS / 1e9))
    report.line("its plan misses", f"{counts['plan_misses'] / ROUNDS:.1f}")
    report.line("its compilations", f"{counts['compilations'] / ROUNDS:.1f}")


def first_sentence(report: Report) -> None:
    report.heading("The first sentence, in a new process with an empty kernel cache")
    with tempfile.TemporaryDirectory() as cache:
        first = in_new_process("sentence", cache)
    report.line(OURS, duration(first["seconds"]), f"{first['compilations']} compilations")
