"""Metal's standard library on CUDA, against NumPy."""

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_cuda
from metal_cases import INDEX, run

pytestmark = needs_cuda
LANE = np.arange(32)


def check(cases, inputs, dtype=mx.float32, setup="", **tolerances):
    """One kernel computes each expression of `cases`, in a thread for each element of `x`."""
    count = len(inputs["x"])
    lines = [f"out[{row * count} + i] = {text};" for row, text in enumerate(cases)]
    source = INDEX + setup + "\n".join(lines)
    out = run(source, inputs, (len(cases), count), dtype, grid=(count, 1, 1))
    for found, (text, expected) in zip(out, cases.items(), strict=True):
        np.testing.assert_allclose(found, expected, err_msg=text, **{"rtol": 0, **tolerances})


@pytest.mark.parametrize("count", [32, 20])
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.int32, mx.int64])
def test_reductions_and_scans_take_the_threads_that_exist(dtype, count):
    x = np.random.default_rng(0).integers(-9, 10, count)
    quads = x.reshape(-1, 4)
    signs = np.where(x < 0, -1, 1)
    cases = {
        "simd_sum(x[i])": x.sum(),
        "simd_max(x[i] - 20)": x.max() - 20,
        "simd_min(x[i] + 20)": x.min() + 20,
        "simd_product(x[i] < 0 ? -1 : 1)": signs.prod(),
        "simd_xor(int(x[i]))": np.bitwise_xor.reduce(x),
        "simd_or(1 << i % 8)": 255,
        "simd_and(~(1 << i % 8))": ~255,
        "simd_sum(float2(x[i], 1)).y": count,
        "simd_prefix_inclusive_sum(x[i])": x.cumsum(),
        "simd_prefix_exclusive_sum(x[i])": x.cumsum() - x,
        "simd_prefix_exclusive_product(x[i] < 0 ? -1 : 1)": signs.cumprod() * signs,
        "quad_sum(x[i])": quads.sum(axis=1).repeat(4),
        "quad_prefix_inclusive_sum(x[i])": quads.cumsum(axis=1).ravel(),
        "simd_all(i < 20)": count == 20,
        "simd_any(i == 25)": count == 32,
        "quad_any(i == 5)": LANE[:count] // 4 == 1,
        "popcount((simd_vote::vote_t)simd_ballot(x[i] > 0))": (x > 0).sum(),
    }
    check(cases, {"x": mx.array(x).astype(dtype)}, mx.int32)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.uint8, mx.int64])
def test_shuffles(dtype):
    x = LANE * 3
    cases = {
        "simd_shuffle(x[i], 31 - i)": x[::-1],
        "simd_broadcast(x[i], 5)": x[5],
        "simd_broadcast_first(x[31 - i])": x[31],
        "simd_shuffle_xor(x[i], 6)": x[LANE ^ 6],
        "simd_shuffle_down(x[i], 3)": np.r_[x[3:], x[-3:]],
        "simd_shuffle_up(x[i], 3)": np.r_[x[:3], x[:-3]],
        "simd_shuffle_rotate_down(x[i], 3)": np.roll(x, -3),
        "simd_shuffle_rotate_up(x[i], 3)": np.roll(x, 3),
        "simd_shuffle_and_fill_down(x[i], x[i] + 1, 3)": np.r_[x[3:], x[:3] + 1],
        "simd_shuffle_and_fill_up(x[i], x[i] + 1, 3)": np.r_[x[-3:] + 1, x[:-3]],
        "simd_shuffle_and_fill_down(x[i], 0, 1, 8)": np.where(LANE % 8 == 7, 0, x + 3),
        "simd_shuffle(half3(0, 1, x[i]), 7).z": x[7],
        "quad_broadcast(x[i], 2)": x[LANE // 4 * 4 + 2],
        "quad_shuffle_rotate_up(x[i], 1)": np.roll(x.reshape(8, 4), 1, axis=1).ravel(),
    }
    check(cases, {"x": mx.array(x).astype(dtype)})


def test_a_reduction_in_a_branch_takes_the_threads_in_it():
    source = """
        if (i % 3 == 0) return;
        if (i % 3 == 1) out[i] = simd_sum(i); else out[i] = simd_min(i) + simd_is_first();
        threadgroup_barrier(mem_flags::mem_none);
    """
    out = run(INDEX + source, {}, (32,), mx.int32, init_value=-1)
    np.testing.assert_array_equal(out, np.choose(LANE % 3, [-1, LANE[1::3].sum(), 2 + (LANE == 2)]))


@pytest.mark.parametrize(
    "divergence",
    [
        "for (uint k = 0; k < x[i]; ++k) v += sin(v * 1e9f);",
        "for (uint k = 0; k < 99; ++k) { if (k == x[i]) break; if (k & i) continue; v /= x[k]; }",
        "switch (x[i] % 3) { case 0: v = pow(v, v); break; case 1: v = fmod(1e30f, v); }",
        "if (i % 2) { if (x[i] > 999) return; while (v < x[i]) v = v * 1.5f + 1; }",
        "if (thread_index_in_simdgroup == 0) out[4096 + i] = tan(v * 1e20f);",
    ],
)
def test_threads_that_have_parted_meet_again_for_a_reduction(divergence):
    source = f"""
        float v = x[i] + 1;
        int met = 0;
        for (int round = 0; round < rounds; ++round) {{
          {divergence}
          met += simd_sum(1);
        }}
        out[i] = met;
        out[4096 + i] = v;
    """
    x = np.random.default_rng(0).integers(1, 90, 4096, np.uint32)
    out = run(INDEX + source, {"x": x, "rounds": 5}, (2, 4096), grid=(4096, 1, 1))
    np.testing.assert_array_equal(out[0], 5 * 32)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
def test_simdgroup_matrices(dtype):
    source = """
        simdgroup_matrix<T, 8, 8> left, right;
        simdgroup_float8x8 sum(2.0f);
        for (int k = 0; k < 16; k += 8) {
          simdgroup_load(left, a, 16, ulong2(k, 0));
          simdgroup_load(right, b + k, 16, ulong2(0), true);
          simdgroup_multiply_accumulate(sum, left, right, sum);
        }
        simdgroup_store(sum, out);
        uint lane = thread_index_in_simdgroup;
        uint row = lane / 16 * 4 + lane / 2 % 4, column = lane / 8 % 2 * 4 + lane % 2 * 2;
        for (int e = 0; e < 2; ++e) out[64 + row * 8 + column + e] = sum.thread_elements()[e];
    """
    a, b = np.random.default_rng(0).integers(-9, 10, (2, 8, 16))
    inputs = {"a": mx.array(a).astype(dtype), "b": mx.array(b).astype(dtype)}
    out = run(source, inputs, (2, 8, 8), grid=(32, 1, 1), template=[("T", dtype)])
    np.testing.assert_array_equal(out, [a @ b.T + 2 * np.eye(8)] * 2)


def test_halves_round_as_in_metal():
    x = np.random.default_rng(0).normal(size=64).astype(np.float16)
    wide = x.astype(np.float32)
    cases = {
        "x[i] * x[i] + x[i]": x * x + x,
        "x[i] / 3": x / np.float16(3),
        "x[i] * 0.1h": x * np.float16(0.1),
        "x[i] * 0.1": wide * np.float32(0.1),
        "i % 2 ? x[i] : 0": np.where(np.arange(64) % 2, x, 0),
        "x[i] > 0 ? 0.1f : -x[i]": np.where(x > 0, np.float32(0.1), -wide),
        "sqrt(abs(x[i]))": np.sqrt(np.abs(x)),
        "as_type<ushort>(x[i])": x.view(np.uint16),
        "as_type<half2>(uint(as_type<ushort>(x[i])) << 16).y": x,
        "(half4(x[i]) * 3).w": x * np.float16(3),
    }
    check(cases, {"x": x})


def test_math():
    x = np.linspace(0.05, 0.95, 32, dtype=np.float32)
    same = "cos cosh exp exp2 log log2 log10 log1p sin sinh sqrt tan tanh".split()
    cases = {f"{name}(v)": getattr(np, name)(x) for name in same} | {
        "metal::precise::rsqrt(v)": x**-0.5,
        "fast::exp(v) + fast::log(v) + fast::cos(v)": np.exp(x) + np.log(x) + np.cos(x),
        "fast::exp(-INFINITY * v)": 0,
        "atan2(v, 2)": np.arctan2(x, 2),
        "pow(v, 3)": x**3,
        "fract(-v)": 1 - x,
        "round(i + 0.5) + rint(i + 0.5)": LANE + 1 + np.rint(LANE + 0.5),
        "clamp(v, 0.25, 0.5)": x.clip(0.25, 0.5),
        "max(NAN, v) + min(v, NAN)": 2 * x,
        "mix(2, 4, v) + step(0.5, v) + sign(-v)": 1 + 2 * x + (x >= 0.5),
        "smoothstep(0, 1, v)": x * x * (3 - 2 * x),
        "ldexp(v, 3) + ilogb(v)": 8 * x + np.floor(np.log2(x)),
        "frexp(v, exponent)": np.frexp(x)[0],
        "isinf(v / 0) + 2 * isnan(v) + 4 * signbit(-v)": 5,
        "length(float2(3, 4) * v) + dot(float3(v), float3(1, 2, 3))": 11 * x,
        "select(float2(v), float2(7), float2(v) > 0.5).y": np.where(x > 0.5, 7, x),
        "(float2x2(1, 2, 3, 4) * float2(v, 1)).y": 2 * x + 4,
    }
    check(cases, {"x": x}, setup="float v = x[i]; int exponent;", rtol=1e-5, atol=1e-6)


def test_integers():
    x = np.random.default_rng(0).integers(1, 2**32, 32, np.uint32)
    wide = x.astype(np.uint64)
    digits = [f"{value:032b}" for value in x]
    cases = {
        "popcount(x[i])": [text.count("1") for text in digits],
        "clz(x[i])": [text.index("1") for text in digits],
        "ctz(x[i]) + ctz(uchar(0))": [text[::-1].index("1") + 8 for text in digits],
        "reverse_bits(x[i])": [int(text[::-1], 2) for text in digits],
        "mulhi(x[i], x[i])": wide * wide >> 32,
        "rotate(x[i], 5u)": x << 5 | x >> 27,
        "extract_bits(x[i], 4, 8)": x >> 4 & 255,
        "extract_bits(int(x[i]), 8, 8)": (x >> 8).astype(np.int8),
        "insert_bits(x[i], 5u, 4, 4)": x & 0xFFFFFF0F | 0x50,
        "addsat(x[i], x[i])": np.minimum(2 * wide, 2**32 - 1),
        "as_type<uchar4>(x[i]).z": x >> 16 & 255,
    }
    check(cases, {"x": x}, mx.int64)


def test_swizzles_read_and_write_components():
    source = """
        struct Pair { float ab; } pair{1};
        float4 v(x[0], float2(x[1], x[2]), x[3]);
        v.xy = v.yx;
        v.wz += v.rr * pair.ab;
        ((device packed_float3*)out)[0] = v.wzy;
        out[3] = v.xxy.z + v[0];
    """
    out = run(source, {"x": np.float32([1, 2, 3, 4])}, (4,), grid=(1, 1, 1))
    assert out.tolist() == [6, 5, 1, 3]
