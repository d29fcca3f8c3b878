"""Runs a mixed workload for a long time, and checks that the process does not grow.

Each round trains, serves, catches failures, drops streams and saves. At even intervals the process
comes to rest and is measured. The last third of those samples must not exceed the middle third;
the first lets the pools and the plan cache fill.
"""

import argparse
import asyncio
import contextlib
import ctypes
import gc
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import mlx_like.core as mx

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from mlx_like.utils import tree_flatten, tree_unflatten

VOCABULARY, WIDTH, BATCH, LENGTH = 64, 96, 4, 16
SAMPLES = 12
# The runtime's helper threads end after a second with nothing to do.
REST_SECONDS = 1.5
# By how much each figure may rise. Resident memory also has the heap's holes, which come and go.
TOLERANCES = {
    "resident KiB": 16 << 10,
    "heap KiB": 1 << 10,
    "array bytes": 0,
    "threads": 0,
    "descriptors": 0,
}


class HeapInfo(ctypes.Structure):
    """The C library's `struct mallinfo2`."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("allocated", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.hidden = nn.Linear(WIDTH, WIDTH)
        self.unused = mx.zeros(3)

    def __call__(self, ids: mx.array) -> mx.array:
        return self.embedding.as_linear(nn.gelu(self.hidden(self.embedding(ids))))

    def loss(self, ids: mx.array, labels: mx.array) -> mx.array:
        return nn.losses.cross_entropy(self(ids), labels, reduction="mean")


class Training:
    def __init__(self, *, compiled: bool, update_on: mx.DeviceType) -> None:
        self.model, self.optimizer = Model(), optim.AdamW(optim.cosine_decay(1e-3, 10**6))
        self.update_on = update_on
        self.state = [self.model.state, self.optimizer.state]
        self.step: Callable[[mx.array, mx.array], mx.array] = self._step
        if compiled:
            self.step = mx.compile(self._step, inputs=self.state, outputs=self.state)

    def _step(self, ids: mx.array, labels: mx.array) -> mx.array:
        both: tuple[mx.array, Any] = nn.value_and_grad(self.model, self.model.loss)(ids, labels)
        loss, gradients = both
        with mx.stream(self.update_on):
            self.optimizer.update(self.model, gradients)
        return loss


def tokens() -> mx.array:
    return mx.random.randint(0, VOCABULARY, (BATCH, LENGTH))


@contextlib.contextmanager
def expecting(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"There was no {kind.__name__}.")


def train(training: Training) -> None:
    for _ in range(4):
        loss = training.step(tokens(), tokens())
        mx.async_eval(loss, training.state)
    if not mx.isfinite(loss).item():
        raise AssertionError("The loss is not finite.")


def fail_and_go_on(training: Training) -> None:
    def refuse(_: Any) -> NoReturn:
        raise OSError("This batch cannot be read.")

    steps = training.optimizer.step.item()
    with expecting(IndexError):
        mx.eval(training.step(tokens() + VOCABULARY, tokens()), training.state)
    (unreadable,) = mx.host_call(refuse, [mx.ones(1 << 16)], [(BATCH, LENGTH)], [mx.int32])
    with expecting(OSError):
        mx.eval(training.step(unreadable, tokens()), training.state)
    with expecting(MemoryError):
        mx.eval(mx.arange(1 << 50, dtype=mx.int64, stream=mx.cpu))
    if training.optimizer.step.item() != steps:
        raise AssertionError("A failed step was counted.")


def serve(model: Model) -> None:
    async def answer(length: int) -> None:
        cache, token = mx.zeros((1, LENGTH, VOCABULARY)), tokens()[:1, :1]
        for position in range(length):
            cache[:, position : position + 1] = model(token)
            token = cache[:, : position + 1].mean(1, keepdims=True).argmax(-1)
            await mx.ready(token)

    async def answer_all() -> None:
        await asyncio.gather(*(answer(length) for length in (3, 5, 8)))

    asyncio.run(answer_all())
    # A thread has default streams of its own, which go with it.
    client = threading.Thread(target=lambda: mx.eval(model(mx.zeros((1, 1), mx.int32))))
    client.start()
    client.join()


def drop_streams() -> None:
    for device in (mx.cpu, mx.gpu):
        busy, orphan = mx.new_stream(device), mx.new_stream(device)
        mx.async_eval(mx.cumsum(mx.ones(1 << 15), stream=busy).sum())
        mx.Event().wait(stream=orphan)
        mx.async_eval(mx.arange(1 << 10, stream=orphan))


def save_and_resume(training: Training, folder: Path) -> None:
    weights, state = str(folder / "weights.npz"), str(folder / "state.safetensors")
    training.model.save_weights(weights)
    mx.save_safetensors(state, dict(tree_flatten(training.optimizer.state)))
    training.model.load_weights(weights)
    training.optimizer.state = tree_unflatten(mx.load(state))
    mx.eval(training.state)


def measure() -> dict[str, int]:
    time.sleep(REST_SECONDS)
    gc.collect()
    array_bytes = 0
    for device in (mx.cpu, mx.gpu):
        with mx.stream(device):
            mx.synchronize()
            array_bytes += mx.get_active_memory()
    mx.clear_cache()
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)
    libc.mallinfo2.restype = HeapInfo
    heap = libc.mallinfo2()
    process = Path("/proc/self")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "resident KiB": int(status["RssAnon"].split()[0]),
        "heap KiB": (heap.allocated + heap.mapped) >> 10,
        "array bytes": array_bytes,
        "threads": int(status["Threads"]),
        "descriptors": len(list((process / "fd").iterdir())),
    }


def growth(samples: list[dict[str, int]]) -> list[str]:
    """A sentence for each figure that has risen."""
    third = len(samples) // 3
    found = []
    for name, tolerance in TOLERANCES.items():
        middle = max(sample[name] for sample in samples[third:-third])
        last = max(sample[name] for sample in samples[-third:])
        if last > middle + tolerance:
            found.append(f"The {name} rose from {middle:,} to {last:,}.")
    return found


def soak(seconds: float, folder: Path) -> list[dict[str, int]]:
    trainings = [
        Training(compiled=False, update_on=mx.gpu),
        Training(compiled=True, update_on=mx.gpu),
        Training(compiled=False, update_on=mx.cpu),
    ]
    jobs: list[Callable[[], None]] = [drop_streams, partial(serve, trainings[0].model)]
    for training in trainings:
        jobs += [partial(job, training) for job in (train, fail_and_go_on)]
        jobs.append(partial(save_and_resume, training, folder))

    print(*(f"{name:>14}" for name in ("seconds", "rounds", *TOLERANCES)))
    start, rounds, samples = time.monotonic(), 0, []
    for number in range(1, SAMPLES + 1):
        while True:
            for job in jobs:
                job()
            rounds += 1
            if time.monotonic() - start + REST_SECONDS > seconds * number / SAMPLES:
                break
        samples.append(measure())
        figures = (round(time.monotonic() - start), rounds, *samples[-1].values())
        print(*(f"{figure:>14,}" for figure in figures), flush=True)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30, help="30 by default")
    minutes = parser.parse_args().minutes
    if not 0 < minutes < float("inf"):
        parser.error(f"the minutes must be a positive number, but are {minutes}")
    if not mx.is_available(mx.gpu):
        sys.exit("The soak needs a GPU. ./dev soak gives it a simulated one.")
    with tempfile.TemporaryDirectory() as folder:
        risen = growth(soak(60 * minutes, Path(folder)))
    if risen:
        sys.exit("\n".join(risen))
    print("Memory, threads and descriptors are flat.")


if __name__ == "__main__":
    main()
