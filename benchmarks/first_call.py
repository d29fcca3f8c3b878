"""Times this process's first GELU, and prints that and its counters as JSON.

The input is made on the GPU beforehand, so the driver and the compiler are already loaded.
"""

import json
import time

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import counting
from benchmarks.kernels import GELU_SHAPE, SAMPLE, gelu_of


def main() -> None:
    x = mx.random.normal(GELU_SHAPE, key=mx.random.key(0)).astype(mx.bfloat16)
    mx.eval(x)
    with counting() as counts:
        start = time.perf_counter()
        y = gelu_of(mx)(x)
        mx.eval(y)
        seconds = time.perf_counter() - start
    given, actual = (np.array(v[::SAMPLE].astype(mx.float64)) for v in (x, y))
    np.testing.assert_allclose(actual, gelu_of(np)(given), rtol=0.02, atol=0.02)
    print(json.dumps({"seconds": seconds, **counts}))


if __name__ == "__main__":
    main()
