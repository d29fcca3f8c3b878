"""What the tests of Metal kernels share."""

import mlx_like.core as mx
import numpy as np

INDEX = "uint i = thread_position_in_grid.x;\n"


def run(source, inputs, shape, dtype=mx.float32, **options):
    """The output `out` in NumPy. By default each of its elements has a thread."""
    defining = ("header", "ensure_row_contiguous", "atomic_outputs")
    definition = {name: options.pop(name) for name in defining if name in options}
    kernel = mx.fast.metal_kernel("test", list(inputs), ["out"], source, **definition)
    (out,) = kernel(
        inputs=[mx.array(x) if isinstance(x, np.ndarray) else x for x in inputs.values()],
        output_shapes=[shape],
        output_dtypes=[dtype],
        **{"grid": (np.prod(shape), 1, 1), "threadgroup": (64, 1, 1), **options},
    )
    return np.array(out.astype(mx.float32) if dtype == mx.bfloat16 else out)
