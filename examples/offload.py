"""Runs a stack of layers that is twice as large as the GPU may hold, unchanged."""

import argparse
import sys
import time

import mlx_like.core as mx

from mlx_like import nn

MIB = 1 << 20


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--layers", type=int, default=64, help="at least 8")
    parser.add_argument("--width", type=int, default=4096, help="at least 64")
    arguments = parser.parse_args()
    layers, width = arguments.layers, arguments.width
    if layers < 8 or width < 64:
        parser.error(f"--layers {layers} or --width {width} is too small")
    if not mx.is_available(mx.gpu):
        sys.exit("This example needs a GPU. `python -m mlx_like` says why there is none.")

    size = layers * width * width * 4
    mx.set_memory_limit(size // 2)  # On a card that is really too small, leave this out.
    model = [nn.Linear(width, width, bias=False) for _ in range(layers)]
    mx.eval([layer.parameters() for layer in model])

    for number in range(1, 7):
        before, began = mx.counters()["bytes_restored"], time.perf_counter()
        x = mx.ones((1, width))
        for layer in model:
            x = x + nn.gelu(layer(x))
        mx.eval(x)
        fetched = mx.counters()["bytes_restored"] - before
        seconds = time.perf_counter() - began
        print(f"Pass {number} fetched {fetched / MIB:.0f} MiB and took {seconds * 1e3:.1f} ms.")
    print(f"Of {size / MIB:.0f} MiB, at most {mx.get_peak_memory() / MIB:.0f} were on the GPU.")


if __name__ == "__main__":
    main()
