"""The recurrent layers that packages compute in plain ops where Metal is not available."""

import dataclasses
from types import ModuleType

import mlx_like.core as mx
from mlx_like._adapters.adapter import Adapter, Arguments, waves
from mlx_like._adapters.metal import MetalAdapter
from mlx_like._adapters.routine import RoutineAdapter

Outputs = tuple[mx.array, mx.array] | None

# Beyond it, mx.fast goes token by token in plain ops too.
_MAX_WIDTH = 256
_FLOATS = frozenset({mx.float16, mx.bfloat16, mx.float32})


def _suit(*arrays: mx.array) -> bool:
    return all(array.dtype in _FLOATS and 0 < array.size < 2**31 for array in arrays)


def _have_kernels(state: mx.array | None, *rows: mx.array) -> bool:
    fit = all(row.ndim == 4 and row.shape[3] <= _MAX_WIDTH for row in rows)
    return fit and _suit(*rows) and (state is None or _suit(state))


def _gated_delta(
    module: ModuleType,
    q: mx.array,
    k: mx.array,
    v: mx.array,
    g: mx.array,
    beta: mx.array,
    state: mx.array | None,
    mask: mx.array | None = None,
) -> Outputs:
    is_float32 = state is None or mx.float32 in (state.dtype, g.dtype)
    if not (is_float32 and _have_kernels(state, q, k, v) and _suit(g, beta)):
        return None
    output, last = mx.fast.gated_delta_update(q, k, v, g, beta, state, mask)
    return output, last


def _gated_delta_samples(*, by_channel: bool = True) -> list[Arguments]:
    keys, each = (2, 3, 2, 8), (2, 3, 4)
    plain = waves(q=keys, k=keys, v=(*each, 5), g=each, beta=each, state=(2, 4, 5, 8))
    plain["g"] += 0.6
    padded = plain | {"mask": mx.array([[False, True, True], [True, True, False]])}
    return [padded, plain | waves(g=(*each, 8)) if by_channel else plain]


def _state_space(
    module: ModuleType,
    x: mx.array,
    state: mx.array | None,
    mask: mx.array | None = None,
    lengths: mx.array | None = None,
    **given: mx.array,
) -> Outputs:
    if not _have_kernels(state, x, given["B"], given["C"]):
        return None
    # The fallback takes the lengths for a summary of the mask, and is not defined without one.
    if lengths is not None:
        if mask is None:
            return None
        mask = mx.logical_and(mask, mx.arange(x.shape[1]) < lengths[:, None])
    dt = module.compute_dt(given["dt"], given["dt_bias"], given["time_step_limit"])
    rates = -mx.exp(given["A_log"])
    output, last = mx.fast.state_space_update(
        x, dt, rates, given["B"], given["C"], given["D"], state, mask
    )
    return output.astype(mx.result_type(x, given["D"])), last


def _state_space_samples() -> list[Arguments]:
    groups, each = (2, 3, 2, 8), (2, 3, 4)
    plain = waves(x=(*each, 5), B=groups, C=groups, dt=each, state=(2, 4, 5, 8))
    plain |= waves(A_log=(4,), D=(4,), dt_bias=(4,)) | {"time_step_limit": (0.6, 0.8)}
    mask = mx.array([[False, True, True], [True, True, False]])
    return [plain | {"state": None}, plain, plain | {"mask": mask, "lengths": mx.array([3, 2])}]


def _prepare_wkv7(state: mx.array | None, **rows: mx.array) -> Arguments | None:
    """The kernel reads whole rows of 32 elements, does not broadcast, and counts in 32 bits."""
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


_GATED_DELTA = RoutineAdapter(
    function="gated_delta_ops",
    parameters=("q", "k", "v", "g", "beta", "state", "mask"),
    run=_gated_delta,
    samples=_gated_delta_samples,
)
_CHUNKED_GATED_DELTA = dataclasses.replace(
    _GATED_DELTA,
    function="gated_delta_chunked",
    samples=lambda: _gated_delta_samples(by_channel=False),
)
# In some packages a state decays through its padding.
_UNPADDED_STATE_SPACE = RoutineAdapter(
    function="ssm_attn",
    parameters=("x", "A_log", "B", "C", "D", "dt", "dt_bias", "state", "time_step_limit"),
    run=_state_space,
    samples=_state_space_samples,
)
_STATE_SPACE = dataclasses.replace(
    _UNPADDED_STATE_SPACE, parameters=(*_UNPADDED_STATE_SPACE.parameters, "mask", "lengths")
)
_WKV7 = MetalAdapter(
    function="Rwkv7TimeMixing._wkv7",
    kernel="wkv7_kernel",
    parameters=(*"rwkvab", "state"),
    prepare=_prepare_wkv7,
    sample=lambda: waves(**dict.fromkeys("rwkvab", (2, 3, 2, 32)), state=(2, 2, 32, 32)),
    finish=lambda y, state: (y[..., None], state),
)

ADAPTERS: dict[str, list[Adapter]] = {
    "mlx_lm.models.gated_delta": [_GATED_DELTA],
    "mlx_lm.models.ssm": [_STATE_SPACE],
    "mlx_lm.models.rwkv7": [_WKV7],
    "mlx_vlm.models.gated_delta": [_GATED_DELTA],
    "mlx_vlm.models.qwen3_5.gated_delta": [_GATED_DELTA, _CHUNKED_GATED_DELTA],
    "mlx_vlm.models.ssm": [_UNPADDED_STATE_SPACE],
    "mlx_vlm.models.rwkv7.language": [_WKV7],
    "mlx_audio.lm.models.gated_delta": [_GATED_DELTA],
    "mlx_audio.lm.models.ssm": [_UNPADDED_STATE_SPACE],
}
