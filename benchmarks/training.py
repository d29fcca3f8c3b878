"""Training steps with AdamW."""

import importlib
import itertools
import math
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import Report, counting, duration, in_new_process, timed
from benchmarks.models import transformer
from benchmarks.models.llama import Llama, random_llama, random_tokens
from benchmarks.sides import OURS
from mlx_like import nn, optimizers
from mlx_like.utils import tree_flatten

Batch = Sequence[mx.array]
Loss = Callable[..., mx.array]
RATE, GIB = 1e-4, 1 << 30
# The steps whose losses are checked, and those of a timed round.
STEPS, TIMED_STEPS = 4, 20


def cross_entropy(model: Any, inputs: mx.array, targets: mx.array) -> mx.array:
    return nn.losses.cross_entropy(model(inputs).astype(mx.float32), targets, reduction="mean")


class Trainer:
    """Each call gives the seconds a step. The peak counts the model, its state and a step."""

    def __init__(self, model: nn.Module, loss: Loss, batches: Sequence[Batch]) -> None:
        self.model, self.batches = model, itertools.cycle(batches)
        self.optimizer = optimizers.AdamW(RATE, bias_correction=True)
        self.loss_and_gradients = nn.value_and_grad(model, loss)
        mx.eval(model.parameters(), batches)
        mx.synchronize()
        own = sum(leaf.nbytes for _, leaf in tree_flatten(model.parameters()))
        self.others = mx.get_active_memory() - own

    def update(self, gradients: Any) -> None:
        self.optimizer.update(self.model, gradients)

    def step(self) -> mx.array:
        loss, gradients = self.loss_and_gradients(self.model, *next(self.batches))
        self.update(gradients)
        del gradients
        mx.async_eval(loss, self.model.parameters(), self.optimizer.state)
        result: mx.array = loss
        return result

    def warmed(self) -> "Trainer":
        mx.reset_peak_memory()
        self.losses = [float(self.step()) for _ in range(STEPS)]
        mx.synchronize()
        self.peak = mx.get_peak_memory() - self.others
        return self

    def __call__(self) -> float:
        return timed(self.step, TIMED_STEPS, mx.synchronize)


class TorchTrainer:
    def __init__(self, model: nn.Module, loss: str, batch: Batch, *, compiled: bool) -> None:
        peer = importlib.import_module("benchmarks.models.in_torch")
        self.cuda = peer.torch.cuda
        self.batch = [peer.copied(x) for x in batch]
        others = self.cuda.memory_allocated()
        self.parameters, leaves = peer.trainable(model)
        self.optimizer = peer.torch.optim.AdamW(leaves, RATE, fused=True)
        self.loss = peer.torch.compile(getattr(peer, loss)) if compiled else getattr(peer, loss)
        self.losses = [self.step().item()]
        self.cuda.reset_peak_memory_stats()
        self.losses += [self.step().item() for _ in range(STEPS - 1)]
        self.peak = self.cuda.max_memory_allocated() - others

    def step(self) -> Any:
        loss = self.loss(self.parameters, *self.batch)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def __call__(self) -> float:
        return timed(self.step, TIMED_STEPS, self.cuda.synchronize)


def step_by_step(trainer: Trainer | TorchTrainer) -> float:
    wait = mx.synchronize if isinstance(trainer, Trainer) else trainer.cuda.synchronize
    return timed(lambda: (trainer.step(), wait()), STEPS, wait)


def race(
    report: Report, title: str, model: nn.Module, loss: Loss, batch: Batch, peer: str, its_loss: str
) -> dict[str, float]:
    """Each side's time. The peer starts from our weights, and must follow our losses."""
    sides = report.prepare(
        title,
        {
            peer: lambda: TorchTrainer(model, its_loss, batch, compiled=peer == "torch.compile"),
            OURS: lambda: Trainer(model, loss, [batch]).warmed(),
        },
    )
    trainers = {name: s for name, s in sides.items() if isinstance(s, Trainer | TorchTrainer)}
    for name, trainer in trainers.items():
        losses = ", ".join(f"{value:.4f}" for value in trainer.losses)
        report.line(f"{name}'s peak memory", f"{trainer.peak / GIB:.2f} GiB", f"losses {losses}")
        np.testing.assert_allclose(trainer.losses, trainers[OURS].losses, rtol=1e-2)
        np.testing.assert_array_less(trainer.losses[-1], trainer.losses[0])
    times = report.take_turns(sides, rounds=3)
    for name, trainer in trainers.items():
        # Building a step then no longer overlaps the last one's run.
        report.line(f"{name}, waiting for each step", duration(step_by_step(trainer)))
    return times


def gpt_and_batch(sequences: int = 16, **shape: int) -> tuple[nn.Module, Batch]:
    mx.random.seed(0)
    text = mx.random.randint(0, 50257, (sequences, transformer.CONTEXT + 1), mx.uint32)
    return transformer.GPT(**shape), (text[:, :-1], text[:, 1:])


def gpt(report: Report) -> None:
    model, batch = gpt_and_batch()
    title, peer = "A step of GPT-2 124M on 16 x 1024 tokens", "torch.compile"
    times = race(report, title, model, cross_entropy, batch, peer, "gpt_loss")
    report.headline("GPT-2 step", times, peer)


def first_step(report: Report) -> None:
    report.heading("The first step of GPT-2, in a new process with an empty kernel cache")
    with tempfile.TemporaryDirectory() as cache:
        first = in_new_process("step", cache)
    seconds = first["seconds"]
    report.line(OURS, duration(seconds), f"{first['compilations']} compilations")


def vit(report: Report) -> None:
    mx.random.seed(0)
    batch = mx.random.normal((64, 224, 224, 3)), mx.random.randint(0, 1000, (64,), mx.uint32)
    title = "A step of ViT-B/16 on 64 images"
    race(report, title, transformer.ViT(), cross_entropy, batch, "torch", "vit_loss")


def lstm(report: Report) -> None:
    def loss(model: nn.LSTM, x: mx.array, targets: mx.array) -> mx.array:
        return nn.losses.mse_loss(model(x)[0], targets)

    mx.random.seed(0)
    x = mx.random.normal((64, 100, 512))
    title = "A step of an LSTM of width 512 on 64 sequences of 100, float32"
    race(report, title, nn.LSTM(512, 512), loss, (x, mx.tanh(x)), "torch", "lstm_loss")


class Adapted(nn.Module):
    """A frozen projection, plus a trained one of rank 8."""

    def __init__(self, frozen: Any, inputs: int, outputs: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = mx.random.normal((inputs, 8)) / math.sqrt(inputs)
        self.up = mx.zeros((8, outputs))

    def __call__(self, x: mx.array) -> mx.array:
        y: mx.array = self.frozen(x)
        return y + (20 * (x @ self.down) @ self.up).astype(x.dtype)


def lora(report: Report) -> None:
    def loss(model: Llama, inputs: mx.array, targets: mx.array) -> mx.array:
        return cross_entropy(lambda tokens: model.logits(model(tokens)), inputs, targets)

    report.heading("A step of LoRA on Llama 3.2 1B's shape in 4 bits, 4 x 200 to 700 tokens")
    model = random_llama(bits=4)
    model.freeze()
    config = model.config
    for layer in model.layers:
        for name, heads in (
            ("q_proj", config.num_attention_heads),
            ("v_proj", config.num_key_value_heads),
        ):
            frozen = layer.self_attn[name]
            layer.self_attn[name] = Adapted(frozen, config.hidden_size, heads * config.head_dim)
    text = random_tokens(model, 4, 701)
    lengths = [512, *np.random.default_rng(0).integers(200, 701, 2 * STEPS + 15).tolist()]
    trainer = Trainer(model, loss, [(text[:, :n], text[:, 1 : n + 1]) for n in lengths])
    losses = trainer.warmed().losses
    with counting() as counts:
        seconds = timed(trainer.step, len(lengths) - STEPS, mx.synchronize)
    np.testing.assert_array_less(float(trainer.step()), losses[0])
    remark = f"{counts['plan_misses']} plan misses, {counts['compilations']} compilations"
    report.line(f"{OURS}, each length new", duration(seconds), remark)
    report.line("its peak memory", f"{(mx.get_peak_memory() - trainer.others) / GIB:.2f} GiB")
