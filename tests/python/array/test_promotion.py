"""The dtype of a result."""

import itertools

import mlx_like.core as mx
import pytest

from op_cases.case import DTYPES, INEXACT, INTEGERS, our_dtype

# The promotion of each row's dtype with each column's, in the order of DTYPES.
TABLE = """
    b    u8   u16  u32  u64  i8   i16  i32  i64  f16  bf16 f32  f64  c64
    u8   u8   u16  u32  u64  i16  i16  i32  i64  f16  bf16 f32  f64  c64
    u16  u16  u16  u32  u64  i32  i32  i32  i64  f16  bf16 f32  f64  c64
    u32  u32  u32  u32  u64  i64  i64  i64  i64  f16  bf16 f32  f64  c64
    u64  u64  u64  u64  u64  f32  f32  f32  f32  f16  bf16 f32  f64  c64
    i8   i16  i32  i64  f32  i8   i16  i32  i64  f16  bf16 f32  f64  c64
    i16  i16  i32  i64  f32  i16  i16  i32  i64  f16  bf16 f32  f64  c64
    i32  i32  i32  i64  f32  i32  i32  i32  i64  f16  bf16 f32  f64  c64
    i64  i64  i64  i64  f32  i64  i64  i64  i64  f16  bf16 f32  f64  c64
    f16  f16  f16  f16  f16  f16  f16  f16  f16  f16  f32  f32  f64  c64
    bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 f32  bf16 f32  f64  c64
    f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f64  c64
    f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  c64
    c64  c64  c64  c64  c64  c64  c64  c64  c64  c64  c64  c64  c64  c64
"""
CELLS = TABLE.split()
NAMED = dict(zip(CELLS[: len(DTYPES)], DTYPES, strict=True))
PROMOTED = dict(zip(itertools.product(DTYPES, DTYPES), map(NAMED.get, CELLS), strict=True))


def ones(dtype, shape=(2,)):
    return mx.ones(shape, our_dtype(dtype))


@pytest.mark.parametrize(("left", "right"), PROMOTED)
def test_two_arrays_promote_by_the_table(left, right):
    a, b, promoted = ones(left), ones(right), PROMOTED[left, right]
    results = [a + b, a * b, mx.maximum(a, b), mx.where(a > b, a, b), mx.concatenate([a, b])]
    assert [result.dtype for result in results] == [our_dtype(promoted)] * len(results)
    assert (a + ones(right, ())).dtype == our_dtype(promoted)
    assert (a / b).dtype == our_dtype(promoted if promoted in INEXACT else "float32")
    assert (a == b).dtype == mx.bool_


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_python_scalar_is_weak(dtype):
    x = ones(dtype)
    for scalar, promoted in [
        (True, dtype),
        (2, "int32" if dtype == "bool" else dtype),
        (2.5, dtype if dtype in INEXACT else "float32"),
        (2j, "complex64"),
    ]:
        assert (x * scalar).dtype == (scalar * x).dtype == our_dtype(promoted)
        assert mx.maximum(scalar, x).dtype == our_dtype(promoted)


@pytest.mark.parametrize("dtype", INTEGERS[:3] + INTEGERS[4:7])
def test_a_scalar_outside_an_integer_dtype_is_refused(dtype):
    with pytest.raises(ValueError, match=f"{2**40}.*{dtype}"):
        ones(dtype) + 2**40
