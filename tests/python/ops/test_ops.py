"""Every case of the table, on every device, against NumPy in float64."""

import collections
import warnings
import zlib

import mlx_like.core as mx
import numpy as np
import pytest

from op_cases import CASES
from op_cases.case import assert_matches


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def check(case, inputs, references):
    results = as_list(case.op(mx, *inputs))
    mx.eval(results)
    dtypes = case.dtype if isinstance(case.dtype, tuple) else [case.dtype] * len(references)
    for result, reference, dtype in zip(results, references, dtypes, strict=True):
        assert_matches(result, reference, dtype, case.accuracy)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_an_op_gives_what_numpy_gives(case):
    rng = np.random.default_rng(zlib.crc32(case.name.encode()))
    pairs = [given.make(rng) for given in case.inputs]
    inputs, values = [ours for ours, _ in pairs], [theirs for _, theirs in pairs]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        references = as_list(case.numpy(*values))

    check(case, inputs, references)
    # A pending view is index arithmetic inside a kernel; an evaluated one is a strided buffer.
    if any(given.view for given in case.inputs):
        mx.eval(inputs)
        check(case, inputs, references)

    for given, (ours, theirs) in zip(case.inputs, pairs, strict=True):
        assert_matches(ours, theirs, given.dtype)


def test_every_case_has_a_name_of_its_own():
    uses = collections.Counter(case.name for case in CASES)
    assert [name for name, count in uses.items() if count > 1] == []


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("side", [1, 3, 40])
def test_a_half_addmm_is_rounded_once(side):
    a, b = mx.full((side, 2), 200, mx.float16), mx.full((2, side), 200, mx.float16)
    scaled = mx.addmm(mx.zeros(1, mx.float16), a, b, alpha=0.01)
    assert (scaled.dtype, scaled.tolist()) == (mx.float16, [[800] * side] * side)
    a, b = mx.array([[256, 1]] * side, mx.bfloat16), mx.ones((2, side), mx.bfloat16)
    assert mx.addmm(mx.array([-256], mx.bfloat16), a, b).tolist() == [[1] * side] * side


@pytest.mark.usefixtures("device")
def test_addmm_does_not_read_a_bias_whose_factor_is_zero():
    assert mx.addmm(mx.array(np.nan), mx.ones((1, 2)), mx.ones((2, 1)), 3, 0).tolist() == [[6]]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
def test_attention_does_not_round_its_scores_to_a_half_dtype(dtype):
    q, k = mx.array([[[[256, 1]] * 2]], dtype), mx.array([[[[256, 0], [256, 1]]]], dtype)
    seen = mx.fast.scaled_dot_product_attention(q, k, mx.array([[[[0], [1]]]], dtype), scale=1)
    assert seen.flatten().tolist() == pytest.approx([1 / (1 + np.exp(-1))] * 2, rel=1e-2)


@pytest.mark.usefixtures("device")
def test_a_python_float_beside_float64_stays_exact():
    one = mx.array(1, mx.float64)
    assert mx.array([one, 0.1]).tolist() == [1, 0.1]
    assert mx.array([[0.1, 0.2], [0.3, one]]).tolist() == [[0.1, 0.2], [0.3, 1]]

    x = mx.array([-1, 1], mx.float64)
    for norm in (mx.fast.rms_norm(x, None, 0.1), mx.fast.layer_norm(x, None, None, 0.1)):
        assert norm[1].item() == pytest.approx(1.1**-0.5, rel=1e-14, abs=0)
    keys = x.reshape(1, 1, 2, 1)
    seen = mx.fast.scaled_dot_product_attention(one.reshape(1, 1, 1, 1), keys, keys, scale=0.1)
    assert seen.item() == pytest.approx(np.tanh(0.1), rel=1e-13, abs=0)
