"""Prompts of many lengths, which runtime/test_cards.py runs under the stand-in driver."""

import contextlib
import time
from pathlib import Path

import mlx_like.core as mx

from benchmarks.models.llama import Config, random_llama
from mlx_like import nn

WIDTH, EXPERTS, CHOSEN = 1024, 32, 4


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False).to_quantized()
        shapes = [(EXPERTS, 256, WIDTH)] * 2 + [(EXPERTS, WIDTH, 256)]
        self.gate, self.up, self.down = (list(mx.quantize(mx.ones(shape))) for shape in shapes)
        self.set_dtype(mx.bfloat16)

    def __call__(self, x):
        scores = mx.softmax(self.router(x[0]), axis=-1)
        chosen = mx.argpartition(-scores, CHOSEN, axis=-1)[:, :CHOSEN]
        order = mx.argsort(chosen.flatten())
        rows, experts = x[0, order // CHOSEN, None], chosen.flatten()[order]

        def product(x, weights):
            return mx.gather_qmm(x, *weights, rhs_indices=experts, sorted_indices=True)

        y = product(nn.silu(product(rows, self.gate)) * product(rows, self.up), self.down)
        y = y[mx.argsort(order)].reshape(-1, CHOSEN, WIDTH)
        return (y * mx.take_along_axis(scores, chosen, -1)[..., None]).sum(1)[None]


def is_compiling():
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (thread / "comm").read_text() == "mx compiler\n":
                return True
    return False


def later_compilations(kind, first_lengths, later_lengths, hidden=2048):
    model = random_llama(None if kind == "dense" else 4, Config(WIDTH, hidden, 4, 16, 4, 64, 256))
    if kind == "experts":
        for layer in model.layers:
            layer.mlp = Experts()
    mx.eval(model.parameters())

    def compilations_after(lengths):
        for length in lengths:
            features = model(mx.array([[1] * length]), model.new_cache())
            mx.eval(model.logits(features[:, -1]))
            while is_compiling():
                time.sleep(0.001)
        return mx.counters()["compilations"]

    before = compilations_after(first_lengths)
    return compilations_after(later_lengths) - before
