"""Traces a pipeline: the CPU prepares batches, the GPU transforms them, and NumPy sums them up.

Open the file at https://ui.perfetto.dev, or draw it with tools/draw_trace.py.
"""

import argparse

import mlx_like.core as mx
import numpy as np
from numpy.typing import NDArray

BATCHES, ROWS, WIDTH, LAYERS = 4, 256, 2048, 12


def summarise(features: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(features.std(axis=0))


def run(weight: mx.array, loader: mx.Stream, model: mx.Stream, reporter: mx.Stream) -> None:
    summaries = []
    for number in range(BATCHES):
        with mx.stream(loader):
            x = mx.sin(mx.arange(ROWS * WIDTH).reshape(ROWS, WIDTH) * (0.001 + number))
        with mx.stream(model):
            for _ in range(LAYERS):
                x = mx.tanh(x @ weight)
        summaries += mx.host_call(summarise, [x], [(WIDTH,)], [mx.float32], reporter)
        mx.async_eval(summaries[-1])
    mx.eval(summaries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the JSON file to write")
    path = parser.parse_args().path

    streams = mx.new_stream(mx.cpu), mx.new_stream(mx.default_device()), mx.new_stream(mx.cpu)
    weight = mx.random.normal((WIDTH, WIDTH)) * WIDTH**-0.5
    mx.eval(weight)
    # The first rounds compile the kernels and fill the pools.
    for _ in range(2):
        run(weight, *streams)
    with mx.trace(path):
        run(weight, *streams)
    print(f"Wrote {path}: {BATCHES} batches, with the model on {streams[1]}.")


if __name__ == "__main__":
    main()
