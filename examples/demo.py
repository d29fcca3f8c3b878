"""A pipeline from the CPU to the GPU and back, during which the caller stays free.

Each batch is standardised on the CPU, run through a small network on the GPU, and scored on the
CPU. The code names a stream for each stage; it neither copies nor synchronises.
"""

import sys
import time

import mlx_like.core as mx
import numpy as np
from numpy.typing import NDArray

BATCHES, ROWS, WIDTH, LAYERS = 8, 1024, 1024, 4


def pipeline(
    batch: mx.array, weights: list[mx.array], host: mx.Stream, device: mx.Stream
) -> mx.array:
    with mx.stream(host):
        x = (batch - batch.mean(axis=0)) / batch.std(axis=0)
    with mx.stream(device):
        for weight in weights:
            x = mx.tanh(x @ weight)
    with mx.stream(host):
        return mx.logsumexp(x, axis=1)


def reference(
    batch: NDArray[np.float32], weights: list[NDArray[np.float32]]
) -> NDArray[np.float64]:
    x = batch.astype(np.float64)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    for weight in weights:
        x = np.tanh(x @ weight)
    return np.asarray(np.log(np.exp(x).sum(axis=1)))


def main() -> None:
    host = mx.new_stream(mx.cpu)
    if mx.is_available(mx.gpu):
        device = mx.new_stream(mx.gpu)
        print(f"A pipeline from the CPU to the GPU and back, on {host} and {device}.")
    else:
        device = mx.new_stream(mx.cpu)
        print("There is no GPU, so the pipeline runs on two CPU streams.")
        print("`python -m mlx_like` says why.")

    rng = np.random.default_rng(0)
    data = [rng.random((ROWS, WIDTH), np.float32) for _ in range(BATCHES)]
    layers = [rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32) for _ in range(LAYERS)]
    batches, weights = [mx.array(x) for x in data], [mx.array(w) for w in layers]

    print(f"\n{BATCHES} batches of {ROWS} x {WIDTH}, through {LAYERS} layers:")
    for run in ("first run", "second run"):
        start, scores = time.perf_counter(), []
        for batch in batches:
            scores.append(pipeline(batch, weights, host, device))
            mx.async_eval(scores[-1])
        blocked = time.perf_counter() - start
        pending = sum(not score.is_ready() for score in scores)
        mx.eval(scores)
        total = time.perf_counter() - start
        print(
            f"  {run:<10}  the caller was blocked for {blocked * 1e3:.2f} ms of "
            f"{total * 1e3:.1f} ms, and came back with {pending} batches still pending"
        )

    error = np.abs(np.array(mx.stack(scores)) - [reference(x, layers) for x in data]).max()
    if not error < 1e-4:
        sys.exit(f"\nThe result is wrong: it differs from NumPy's by {error:.1e}.")
    print(f"\nThe result matches NumPy's in float64, to {error:.1e}.")


if __name__ == "__main__":
    main()
