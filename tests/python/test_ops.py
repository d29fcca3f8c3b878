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
