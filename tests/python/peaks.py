"""The most memory that an evaluation adds at any time."""

import gc

import mlx_like.core as mx


def peak_of(*arrays):
    gc.collect()
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(arrays)
    return mx.get_peak_memory() - before
