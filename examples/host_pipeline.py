"""One thread serves many requests, each a GPU graph with a NumPy function in the middle.

Nothing here blocks the event loop: the function runs on a CPU stream's thread, and its exception
reaches only the request that caused it.
"""

import asyncio
import sys

import mlx_like.core as mx
import numpy as np
from numpy.typing import NDArray

REQUESTS, ROWS, WIDTH = 8, 256, 512
Floats = NDArray[np.float32]


def centre(features: Floats) -> Floats:
    """Stands for any code on the host, such as SciPy or a tokenizer."""
    if np.isnan(features).any():
        raise ValueError("the request holds a NaN")
    return np.asarray(features - np.median(features, axis=0))


def model(batch: mx.array, weight: mx.array) -> mx.array:
    features = mx.tanh(batch @ weight)
    (centred,) = mx.host_call(centre, [features], [features.shape], [features.dtype])
    return mx.square(centred @ weight).mean()


async def serve(number: int, batch: Floats, weight: Floats, loaded: mx.array) -> None:
    score = model(mx.array(batch), loaded)
    try:
        await mx.ready(score)
    except ValueError as error:
        print(f"request {number} was refused: {error}")
        return
    expected = np.square(centre(np.tanh(batch @ weight)) @ weight).mean()
    if not np.isclose(float(score), expected, rtol=1e-3):
        sys.exit(f"request {number} scores {float(score)}, but NumPy says {expected}")
    print(f"request {number} scores {float(score):.4f}, which matches NumPy")


async def main() -> None:
    print(f"Serving {REQUESTS} requests on {mx.default_device()}.")
    rng = np.random.default_rng(0)
    weight = rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
    batches = rng.standard_normal((REQUESTS, ROWS, WIDTH), np.float32)
    batches[3, 0, 0] = np.nan
    loaded = mx.array(weight)
    await asyncio.gather(*(serve(i, batch, weight, loaded) for i, batch in enumerate(batches)))


if __name__ == "__main__":
    asyncio.run(main())
