"""A training step of GPT-2 774M's shape, with AdamW on the CPU."""

import functools
import gc
import importlib
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import Report, counting, duration, timed
from benchmarks.sides import OURS
from benchmarks.training import GIB, STEPS, Batch, Trainer, cross_entropy, gpt_and_batch
from mlx_like import nn
from mlx_like.utils import tree_flatten, tree_map

# The optimizer leaves the card to make room for the batch. This one fills 80 GB in torch.
SEQUENCES = 24
WIDTH, LAYERS = 1280, 36
# As in a warm-up. At the smaller model's rate, the loss jumps in the fourth step on any device.
RATE = 2e-5
# A round ends with updates that no forward pass overlaps, so it takes many steps.
ROUNDS, TIMED_STEPS, STEPS_IN_ROUND = 3, 4, 10
Spans = list[tuple[float, float]]


def model_and_batch() -> tuple[nn.Module, Batch]:
    """The same ones each time. The last side's memory goes first."""
    gc.collect()
    mx.clear_cache()
    return gpt_and_batch(SEQUENCES, width=WIDTH, layers=LAYERS)


def trainer_of(kind: type[Trainer]) -> Trainer:
    model, batch = model_and_batch()
    trainer = kind(model, cross_entropy, [batch])
    trainer.optimizer.learning_rate = RATE
    return trainer.warmed()


class Offloaded(Trainer):
    def update(self, gradients: Any) -> None:
        with mx.stream(mx.cpu):
            self.optimizer.update(self.model, gradients)


def finish(trainer: Trainer) -> None:
    """Waits until the GPU has every new weight."""
    mx.eval([leaf.flatten()[0] + 0 for _, leaf in tree_flatten(trainer.model.parameters())])


def step_time(trainer: Trainer) -> float:
    return timed(trainer.step, STEPS_IN_ROUND, lambda: finish(trainer))


def gradients_of(trainer: Trainer) -> Any:
    gradients = trainer.loss_and_gradients(trainer.model, *next(trainer.batches))[1]
    mx.async_eval(gradients)
    return gradients


def copy_time(weights: Any) -> float:
    """Of the weights, one way. The CPU reads one element of each, which brings it all."""
    fresh = [leaf * 1 for _, leaf in tree_flatten(weights)]
    mx.eval(fresh)
    with mx.stream(mx.cpu):
        firsts = [leaf.flatten()[0] + 0 for leaf in fresh]
    start = time.perf_counter()
    mx.eval(firsts)
    return time.perf_counter() - start


def times_alone(trainer: Trainer) -> dict[str, float]:
    """The parts of a step, each with the machine to itself. It spoils the model."""
    gpu = timed(lambda: gradients_of(trainer), TIMED_STEPS, mx.synchronize)
    # In a step, the gradients of bfloat16 products cross the bus as they are.
    gradients = tree_map(lambda x: x.astype(mx.bfloat16), gradients_of(trainer))
    mx.eval(gradients)
    copies = min(copy_time(trainer.model.parameters()) for _ in range(3))

    def update() -> None:
        trainer.update(tree_map(lambda x: x.astype(mx.float32, stream=mx.cpu), gradients))
        mx.async_eval(trainer.model.parameters(), trainer.optimizer.state)

    # The first rounds touch new memory, and a slow one would flatter the step.
    cpu = min(
        timed(update, TIMED_STEPS, lambda: mx.eval(trainer.model.parameters())) for _ in range(4)
    )
    return {"GPU": gpu, "CPU": cpu, "copies": copies}


def traced_spans(trainer: Trainer, steps: int) -> dict[str, Spans]:
    """When the GPU, the CPU and each direction of the bus were busy, in seconds."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        with mx.trace(str(path)):
            for _ in range(steps):
                trainer.step()
            finish(trainer)
        events = json.loads(path.read_text())["traceEvents"]
    rows = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans: dict[str, Spans] = {"GPU": [], "CPU": [], "downloads": [], "uploads": []}
    for event in events:
        if event.get("cat") == "work":
            kind = "GPU" if "gpu" in rows[event["tid"]] else "CPU"
        elif event.get("cat") == "copy":
            kind = "uploads" if "upload" in event["name"] else "downloads"
        else:
            continue
        spans[kind].append((event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6))
    return spans


def covered(spans: Spans) -> float:
    """The time in which at least one of them lasts."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def report_overlap(report: Report, trainer: Trainer, steps: int = 2) -> None:
    spans = traced_spans(trainer, steps)
    gpu = spans.pop("GPU")
    for kind, own in spans.items():
        share = (covered(own) + covered(gpu) - covered(own + gpu)) / covered(own)
        remark = f"{share:.0%} of it while the GPU computes"
        report.line(f"in a trace, {kind}", duration(covered(own) / steps), remark)


class TorchOffloaded:
    """Fused AdamW on pinned copies of the weights and gradients.

    Overlapped, hooks download each gradient, and each layer is updated when its own have arrived.
    """

    def __init__(self) -> None:
        self.peer = importlib.import_module("benchmarks.models.in_torch")
        torch = self.torch = self.peer.torch
        model, batch = model_and_batch()
        self.batch = [self.peer.copied(x) for x in batch]
        self.parameters, leaves = self.peer.trainable(model)
        sizes = [leaf.numel() for leaf in leaves]
        weights, gradients = (torch.empty(sum(sizes), pin_memory=True).split(sizes) for _ in "wg")
        self.on_host = {}
        for leaf, weight, gradient in zip(leaves, weights, gradients, strict=True):
            self.on_host[leaf] = weight.view(leaf.shape).copy_(leaf.detach())
            self.on_host[leaf].grad = gradient.view(leaf.shape)
            leaf.register_post_accumulate_grad_hook(self.on_gradient)
        p = self.parameters
        layers = [p["norm"], *reversed(p["blocks"]), p["positions"], p["tokens"]]
        self.layers = [[leaf for _, leaf in tree_flatten(layer)] for layer in layers]
        adamw = functools.partial(torch.optim.AdamW, lr=RATE, fused=True)
        self.optimizers = [adamw([self.on_host[leaf] for leaf in layer]) for layer in self.layers]
        self.down, self.up = torch.cuda.Stream(), torch.cuda.Stream()
        self.arrivals: dict[Any, Any] = {}
        self.overlapped = False

    def on_gradient(self, leaf: Any) -> None:
        if self.overlapped:
            self.download(leaf)

    def download(self, leaf: Any) -> None:
        self.down.wait_stream(self.torch.cuda.current_stream())
        with self.torch.cuda.stream(self.down):
            self.on_host[leaf].grad.copy_(leaf.grad, non_blocking=True)
        self.arrivals[leaf] = self.down.record_event()

    def step(self, *, overlapped: bool) -> Any:
        self.overlapped = overlapped
        loss = self.peer.gpt_loss(self.parameters, *self.batch)
        loss.backward()
        if not overlapped:
            for layer in self.layers:
                for leaf in layer:
                    self.download(leaf)
        for layer, optimizer in zip(self.layers, self.optimizers, strict=True):
            for leaf in layer:
                self.arrivals[leaf].synchronize()
                leaf.grad = None
            optimizer.step()
            with self.torch.cuda.stream(self.up):
                for leaf in layer:
                    leaf.detach().copy_(self.on_host[leaf], non_blocking=True)
        self.torch.cuda.current_stream().wait_stream(self.up)
        return loss


def torch_times(losses: list[float]) -> dict[str, float]:
    peer = TorchOffloaded()
    own = [peer.step(overlapped=i % 2 == 1).item() for i in range(STEPS)]
    np.testing.assert_allclose(own, losses, rtol=2e-3)
    return {
        name: timed(functools.partial(peer.step, overlapped=hooks), 2, peer.torch.cuda.synchronize)
        for name, hooks in (("torch", False), ("torch, overlapped by hooks", True))
    }


def report_side(report: Report, name: str, trainer: Trainer, seconds: float) -> None:
    losses = ", ".join(f"{value:.4f}" for value in trainer.losses)
    report.line(name, duration(seconds), f"peak {trainer.peak / GIB:.1f} GiB, losses {losses}")


def step(report: Report) -> None:
    report.heading(f"A step of GPT-2 774M on {SEQUENCES} x 1024 tokens, with AdamW on the CPU")
    trainer = trainer_of(Trainer)
    losses = trainer.losses
    report_side(report, f"{OURS}, all on the GPU", trainer, step_time(trainer))
    del trainer

    trainer = trainer_of(Offloaded)
    np.testing.assert_allclose(trainer.losses, losses, rtol=1e-3)
    np.testing.assert_array_less(losses[-1], losses[0])
    finish(trainer)
    with counting() as counts:
        rounds = [step_time(trainer) for _ in range(ROUNDS)]
    ours = statistics.median(rounds)
    report_side(report, OURS, trainer, ours)
    report.line("its first round", duration(rounds[0]), "while host memory is being pinned")
    copied = counts["bytes_copied"] / ROUNDS / (STEPS_IN_ROUND + 1)
    report.line("copied in a step", f"{copied / GIB:.2f} GiB")
    report_overlap(report, trainer)
    alone = times_alone(trainer)
    for part, seconds in alone.items():
        report.line(f"{part} alone", duration(seconds))
    longest = max(alone.values())
    report.line("our step, over its longest part", f"{ours / longest:.2f}x")
    del trainer

    if "torch" not in report.peers:
        return
    try:
        times = torch_times(losses)
    except ImportError as error:
        report.line("torch", "absent", str(error))
        return
    for name, seconds in times.items():
        report.beside(name, seconds, ours)
    gc.collect()
    importlib.import_module("torch").cuda.empty_cache()
