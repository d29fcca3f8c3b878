"""Inputs from all over a dtype's range, and the comparison of a function on them with float64."""

import dataclasses
import functools

import mlx_like.core as mx
import numpy as np

# The bits after the point, and the exponents of the smallest normal number and of infinity.
FORMATS = {mx.float16: (10, -14, 16), mx.bfloat16: (7, -126, 128), mx.float32: (23, -126, 128)}
# Everything computes in float32, so each value on the way may be off by this share of itself.
NOISE = 4 * 2.0**-23
# Below this a float32 has fewer digits, and soon none.
UNDERFLOW = 2.0**-126
ROW = 8


def to_numpy(x):
    return np.array(x.astype(mx.float64))


def largest(dtype):
    digits, _, end = FORMATS[dtype]
    return (2 - 2.0**-digits) * 2.0 ** (end - 1)


def rounded(values, dtype):
    """The nearest finite values of the dtype, as float64."""
    values = np.clip(values, -largest(dtype), largest(dtype))
    with mx.stream(mx.cpu):
        return to_numpy(mx.array(values, mx.float64).astype(dtype))


@functools.cache
def finite_values(dtype):
    """All those of a half type. For float32, those of bfloat16, and some with all their digits."""
    with mx.stream(mx.cpu):
        bits = mx.arange(1 << 16).astype(mx.uint16)
        values = to_numpy(bits.view(mx.bfloat16 if dtype == mx.float32 else dtype))
    values = values[np.isfinite(values)]
    if dtype != mx.float32:
        return values
    full = values[::4] * np.random.default_rng(0).uniform(1, 2, len(values[::4]))
    return np.concatenate([values, rounded([*full, np.inf, -np.inf, 2.0**-149], dtype)])


def pairs(dtype, seed=0):
    """Each finite value beside any other, beside a neighbour, beside itself, or beside zero."""
    rng, first = np.random.default_rng(seed), finite_values(dtype)
    near = rounded(first * rng.uniform(0.9, 1.1, len(first)), dtype)
    choices = [rng.permutation(first), near, first, 0 * first]
    return first, np.choose(rng.choice(4, len(first), p=[0.5, 0.3, 0.1, 0.1]), choices)


def rows(dtype, seed=0, limit=np.inf):
    """Rows of every size below the limit: about zero or an offset, constant, or unrelated."""
    rng, values = np.random.default_rng(seed), finite_values(dtype)
    values = values[abs(values) < limit]
    sizes = np.append(rng.choice(values, 1023), 0)[:, None]
    noise = rng.uniform(-1, 1, (len(sizes), ROW))
    offset = [sizes * (1 + noise / 16), sizes + 4 * noise, sizes + 0 * noise]
    return rounded(np.concatenate([sizes * noise, *offset, rng.choice(values, noise.shape)]), dtype)


@dataclasses.dataclass
class Case:
    """A function of arrays, which all share their first axis, and what to call it with."""

    function: object
    inputs: list
    # Which inputs to differentiate.
    argnums: tuple = (0,)
    # Further errors that the arithmetic forces on the value, and on slopes: a number or an array.
    value_floor: object = 0.0
    slope_floor: object = 0.0
    # Where float64 may give NaN, as it does outside a function's domain.
    may_be_nan: bool = False


def outcomes(case, inputs, dtype, gain):
    """The value, and the gradients for a cotangent of about `gain`."""
    arrays = [mx.array(x, dtype if x.dtype == np.float64 else None) for x in inputs]

    def of_chosen(*chosen):
        given = dict(zip(case.argnums, chosen, strict=True))
        return case.function(*(given.get(i, x) for i, x in enumerate(arrays)))

    value = case.function(*arrays)
    if not mx.issubdtype(value.dtype, mx.floating):
        return [to_numpy(value)]
    assert value.dtype == dtype
    if not case.argnums:
        return [to_numpy(value)]
    # Along a row it varies, or else the gradient of a softmax or a norm would be zero.
    varied = 1 - mx.arange(value.shape[-1]) % 4 / 4 if value.ndim > 1 else mx.array(1)
    cotangent = mx.broadcast_to((gain * varied).astype(dtype), value.shape)
    gradients = mx.vjp(of_chosen, [arrays[i] for i in case.argnums], [cotangent])[1]
    return [to_numpy(x) for x in (value, *gradients)]


def disturbed(inputs, trial):
    """The inputs with float32's noise: first with each pattern of two signs, and then at random."""
    rng = np.random.default_rng(trial)

    def disturb(number, x):
        share = (-1) ** (trial >> number) if trial < 4 else rng.uniform(-1, 1, x.shape)
        return x * (1 + NOISE * share) + np.sign(x) * 2.0**-148 * share

    return [disturb(i, x) if x.dtype == np.float64 else x for i, x in enumerate(inputs)]


def check(case, dtype):
    """Wherever the dtype can hold float64's result, it must give that within a few units.

    The result may also be off by what float32's noise in the inputs does to it. In a row, the same
    noise counts against the largest element.
    """
    digits, lowest, _ = FORMATS[dtype]
    # Training in float16 scales its loss.
    gain = 1024 if dtype == mx.float16 else 1
    actual = outcomes(case, case.inputs, dtype, gain)
    ulps = 8 if dtype == mx.float32 else 2
    trials = 4 if case.inputs[0].ndim == 1 else 12
    with mx.stream(mx.cpu):
        exact = outcomes(case, case.inputs, mx.float64, gain)
        others = [
            outcomes(case, disturbed(case.inputs, i), mx.float64, gain) for i in range(trials)
        ]
    complaints = []
    for number, (got, wanted) in enumerate(zip(actual, exact, strict=True)):
        with np.errstate(all="ignore"):
            size = np.nan_to_num(abs(wanted), posinf=0)
            unit = 2.0 ** (np.floor(np.log2(np.maximum(size, 2.0**lowest))) - digits)
            moved = np.max([abs(other[number] - wanted) for other in others], 0)
            allowed = ulps * unit + 2 * np.where(np.isnan(moved), np.inf, moved) + UNDERFLOW
            allowed += case.slope_floor * gain if number else case.value_floor
            if wanted.ndim > 1:
                allowed += NOISE * size.max(tuple(range(1, size.ndim)), keepdims=True)
            is_right = (got == wanted) | (abs(got - wanted) <= allowed)
            is_right |= np.isinf(got) & (np.sign(got) * wanted + allowed > largest(dtype))
            is_right |= np.isnan(wanted) & case.may_be_nan
            if number:
                # A value that is out of range has no slope to speak of.
                is_lost = np.isfinite(exact[0]) & (abs(exact[0]) > largest(dtype))
                is_lost |= ~np.isfinite(exact[0]) & case.may_be_nan
                is_right[is_lost.reshape(len(got), -1).any(1)] = True
        wrong = np.argwhere(~is_right)
        for place in map(tuple, wrong[:: max(len(wrong) // 3, 1)]):
            complaints.append(
                f"{'slope ' + str(number) if number else 'value'} ({len(wrong)} wrong): "
                f"{got[place]:.8g}, not {wanted[place]:.8g}, at {place[1:]} of "
                f"{[x[place[0]].tolist() for x in case.inputs]}"
            )
    assert not complaints, "\n".join(complaints)
