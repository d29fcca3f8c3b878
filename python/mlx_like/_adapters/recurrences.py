"""The recurrences whose fallbacks loop over a prompt's tokens in Python.

For one token the fallbacks are as fast as the kernels, which read whole rows of 32 elements, do not
broadcast, and count elements in 32 bits.
"""

import math

import mlx_like.core as mx
from mlx_like._adapters.metal import Arguments, MetalAdapter


def _suit(*arrays: mx.array) -> bool:
    floats = (mx.float16, mx.bfloat16, mx.float32)
    return all(array.dtype in floats and 0 < array.size < 2**31 for array in arrays)


def _samples(**shapes: tuple[int, ...]) -> Arguments:
    """Values from -0.3 to 0.3, which leave the random state alone."""
    return {
        name: 0.3 * mx.sin(mx.arange(math.prod(shape)) * (index + 1.5)).reshape(shape)
        for index, (name, shape) in enumerate(shapes.items())
    }


def _prepare_gated_delta(
    q: mx.array,
    k: mx.array,
    v: mx.array,
    g: mx.array,
    beta: mx.array,
    state: mx.array | None,
    mask: mx.array | None,
) -> Arguments | None:
    if q.ndim != 4 or v.ndim != 4 or q.shape[1] < 2 or not _suit(q, k, v, g, beta):
        return None
    batch, length, key_heads, key_size = q.shape
    heads, value_size = v.shape[2:]
    each_head = (batch, length, heads)
    state_shape = (batch, heads, value_size, key_size)
    if state is None:
        state = mx.zeros(state_shape)
    fits = (
        k.shape == q.shape
        and key_size % 32 == heads % key_heads == 0
        and v.shape[:3] == beta.shape == each_head
        and g.shape in (each_head, (*each_head, key_size))
        and (state.shape, state.dtype) == (state_shape, mx.float32)
        and (mask is None or mask.shape == (batch, length))
    )
    arguments = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "state": state, "mask": mask}
    return arguments if fits and _suit(state) else None


def _gated_delta_sample() -> Arguments:
    keys, gates = (2, 3, 1, 128), (2, 3, 2)
    return _samples(q=keys, k=keys, v=(*gates, 8), g=gates, beta=gates, state=(2, 2, 8, 128))


def _prepare_wkv7(state: mx.array | None, **rows: mx.array) -> Arguments | None:
    r = rows["r"]
    if r.ndim != 4 or r.shape[1] < 2:
        return None
    batch, _, heads, size = r.shape
    if state is None:
        state = mx.zeros((batch, heads, size, size), r.dtype)
    fits = (
        size % 32 == 0
        and all((row.shape, row.dtype) == (r.shape, r.dtype) for row in rows.values())
        and (state.shape, state.dtype) == ((batch, heads, size, size), r.dtype)
    )
    return {**rows, "state": state} if fits and _suit(r, state) else None


_GATED_DELTA = MetalAdapter(
    function="gated_delta_ops",
    kernel="gated_delta_kernel",
    parameters=("q", "k", "v", "g", "beta", "state", "mask"),
    prepare=_prepare_gated_delta,
    sample=_gated_delta_sample,
)
_WKV7 = MetalAdapter(
    function="Rwkv7TimeMixing._wkv7",
    kernel="wkv7_kernel",
    parameters=(*"rwkvab", "state"),
    prepare=_prepare_wkv7,
    sample=lambda: _samples(**dict.fromkeys("rwkvab", (2, 3, 2, 32)), state=(2, 2, 32, 32)),
    finish=lambda y, state: (y[..., None], state),
)

ADAPTERS = {
    "mlx_lm.models.gated_delta": _GATED_DELTA,
    "mlx_lm.models.rwkv7": _WKV7,
    "mlx_vlm.models.gated_delta": _GATED_DELTA,
    "mlx_vlm.models.rwkv7.language": _WKV7,
    "mlx_audio.lm.models.gated_delta": _GATED_DELTA,
}
