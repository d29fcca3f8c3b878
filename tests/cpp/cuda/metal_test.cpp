// All of the Metal kernels' path that needs no GPU. The compiler checks values by static_assert.
#include <catch2/catch.hpp>
#include <random>

#include "backend/cuda/jit/compilation.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/numeric_types.h"
#include "mlx_like/ops/kernels/metal_syntax.h"
#include "mlx_like/ops/kernels/metal_template.h"

namespace mlx_like::cuda {
namespace {

using Catch::Contains;
using Counts = std::array<uint32_t, 3>;

/// A kernel from `x` and the scalar `n` to `out`.
struct Sample {
  std::string source;
  std::string header = {};
  Dtype dtype = float32;
  bool atomic_outputs = false;
  fast::ThreadCounts grid = {1, 1, 1};
  fast::ThreadCounts threadgroup = {1, 1, 1};

  CustomKernel kernel() const {
    return fast::MetalTemplate("test", {"x", "n"}, {"out"}, source, header, atomic_outputs)
        .instantiate({std::vector{array({1, 2}, dtype), array(1)},
                      std::vector{dtype},
                      {{"T", dtype}},
                      grid,
                      threadgroup});
  }
  std::string cubin(int compute_capability = 90, const std::string& prefix = "") const {
    return Compilation(prefix + *kernel().code, compute_capability, DiskCache(""), Author::user)
        .cubin();
  }
};

void check_compiles(const Sample& sample, int compute_capability = 90) {
  CHECK_THAT(sample.cubin(compute_capability), Contains(".text.custom_kernel_test"));
}

std::string translated(const std::string& source, const std::string& header = "") {
  return fast::translate_metal({header, source}).source;
}

TEST_CASE("only a variable in threadgroup memory becomes shared") {
  for (const char* variable :
       {"float a[4];", "vec<T, 4> a;", "metal::atomic_int a, b;", "decltype(x) a[2];"}) {
    CHECK(translated(concat("threadgroup ", variable)) ==
          concat("_threadgroup_variable ", variable));
  }
  for (const char* other : {"threadgroup float* p = a;", "threadgroup vec<T, 4>& r = a;",
                            "threadgroup float (*p)[4] = a;", "void f(threadgroup float a[4]);",
                            "int f() threadgroup { }", "// threadgroup float a[4];"}) {
    CHECK(translated(other) == other);
  }
}

TEST_CASE("literals, pragmas and includes are rewritten on their own lines") {
  CHECK(translated("1. .5 1e-3 2.f 0x1p3 1.5h 2e1bf 0xE 0xbf 10u a1.b \"1.0\"") ==
        "1.f .5f 1e-3f 2.f 0x1p3f half(1.5f) bfloat(2e1f) 0xE 0xbf 10u a1.b \"1.0\"");
  CHECK(translated("#include <metal_stdlib>\n#pragma clang loop unroll(full)\n"
                   "# pragma clang loop unroll_count(2)\n#if A ? B : C\n#define HALF 0.5\n"
                   "_Pragma(\"clang loop unroll(disable)\")") ==
        "\n#pragma unroll\n# pragma unroll (2)\n#if A ? B : C\n#define HALF 0.5f\n"
        "_Pragma(\"unroll 1\")");
}

TEST_CASE("a member of the user's class is not taken for a swizzle") {
  CHECK(translated("p.xy + p.zx", "struct P { int xy; int f() { int zx; } };") ==
        "p.xy + p.template _read<2, 0>()");
}

TEST_CASE("any text is translated, and keeps its count of lines") {
  const std::vector<std::string> pieces = {"threadgroup ",
                                           "struct ",
                                           "a ",
                                           "1.h",
                                           ".xy",
                                           "?",
                                           ":",
                                           "(",
                                           ")",
                                           "{",
                                           "}",
                                           "[",
                                           "<",
                                           "=",
                                           ";",
                                           "\n",
                                           "\\",
                                           "\"",
                                           "'",
                                           "/*",
                                           "*/",
                                           "//",
                                           "#",
                                           "pragma ",
                                           "include ",
                                           "<metal_math>",
                                           "_Pragma",
                                           "nounroll",
                                           "define "};
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (size_t left = random() % 12; left > 0; --left) text += pieces[random() % pieces.size()];
    INFO(text);
    REQUIRE(std::ranges::count(translated(text), '\n') == std::ranges::count(text, '\n'));
  }
}

TEST_CASE("what is too long for CUDA's y and z is launched along x") {
  const CustomKernel plain =
      Sample{.source = "", .grid = {45, 7, 2}, .threadgroup = {16, 4, 3}}.kernel();
  CHECK(plain.blocks == Counts{3, 2, 1});
  CHECK(plain.threads == Counts{16, 4, 2});
  const CustomKernel tall =
      Sample{.source = "", .grid = {4, 70000, 200}, .threadgroup = {2, 1, 100}}.kernel();
  CHECK(tall.blocks == Counts{2 * 70000 * 2, 1, 1});
  CHECK(tall.threads == Counts{200, 1, 1});
}

TEST_CASE("every dtype has a Metal type of its size") {
  for (int i = 0; i < kDtypeCount; ++i) {
    const auto dtype = static_cast<Dtype>(i);
    check_compiles(
        {concat("static_assert(sizeof(T) == ", size_of(dtype), ");",
                "out[n] = simd_shuffle(x[elem_to_loc(n, x_shape, x_strides, x_ndim)], 1);"),
         "", dtype});
  }
}

TEST_CASE("scalars and vectors have Metal's types, sizes and values") {
  check_compiles(
      {R"(
    static_assert(is_same_v<decltype(1.0), float> && is_same_v<decltype(1.0h * 2), half>);
    static_assert(is_same_v<decltype(1.0h * 2.0), float> && is_same_v<decltype(exp(1.0bf)), bfloat>);
    static_assert(is_same_v<decltype(half4() * 2.0), half4> && is_same_v<int64_t, long>);
    static_assert(is_same_v<decltype(int2() < 1), bool2> && is_same_v<decltype(abs(-1)), int>);
    static_assert(sizeof(float3) == 16 && alignof(float3) == 16 && alignof(half4) == 8);
    static_assert(sizeof(packed_float3) == 12 && alignof(packed_half4) == 2);
    static_assert(2048.0h + 1 == 2048 && 256.0bf + 3 == 260 && (true ? 0.5h : 0) == 0.5);
    static_assert(numeric_limits<half>::max() == 65504 && numeric_limits<bfloat>::epsilon() == 0x1p-7);
    static_assert(numeric_limits<float>::lowest() == -FLT_MAX && numeric_limits<short>::min() == -32768);
    static_assert(Limits<half>::min == -INFINITY && Limits<uint>::max == UINT_MAX && Limits<bool>::max);
    static_assert(all(int4(1, int2(2, 3), 4).wzyx * 2 - 1 == int4(7, 5, 3, 1)) && !any(uint3(0)));
    static_assert(clamp(7, 0, 3) == 3 && max(1, 2.5) == 2.5 && dot(kAxis, float3(2)) == 12);
    static_assert(all(cross(kAxis, float3(0, 0, 1)) == float3(2, -1, 0)));
    static_assert(determinant(float3x3(2, 0, 1, 1, 3, 2, 1, 1, 4)) == 18);
    static_assert((transpose(float2x2(1, 2, 3, 4)) * float2x2(2))[0][1] == 6);
    static_assert(extract_bits(0xF0, 4, 4) == -1 && subsat(uchar(1), uchar(2)) == 0);
    static_assert([] { half h = 1; metal::int2 v = 5; return h++ + --h + (++v).x + (v--).y; }() == 14);
    out[0] = kTable[n] + (n > 0 ? x : 0)[0];)",
       "constant constexpr float3 kAxis = {1, 2, 3}; constant half kTable[] = {0.5, 1};"});
}

TEST_CASE("a constant rounds to 16 bits as a value does") {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  std::vector<float> values = {0.0f,       65519.0f,     65520.0f,  0x1p-25f,
                               0x1.8p-24f, 0x1.ffep-15f, 0x1p-140f, 0x1.fffffep127f};
  for (int i = 0; i < 100; ++i) {
    values.push_back(std::ldexp(static_cast<float>(random() % 8192) - 4096,
                                static_cast<int>(random() % 48) - 40));
  }
  std::string source;
  for (const float value : values) {
    const std::string wide = concat("as_type<float>(", detail::bits_of(value), "u)");
    source += concat("static_assert(as_type<uint>(float(half(", wide,
                     "))) == ", detail::bits_of(float16_t(value)), "u && as_type<ushort>(bfloat(",
                     wide, ")) == ", bfloat16_t(value).bits, ");\n");
  }
  check_compiles({source});
}

TEST_CASE("the library compiles for each float and every supported GPU") {
  std::string source =
      "threadgroup vec<T, 4> tile[2]; vec<T, 4> v(x[0]); T s = x[1]; int4 k(n); int e;\n";
  const auto add = [&](std::string_view names, std::string_view before, std::string_view after) {
    for (size_t end = 0; !names.empty(); names.remove_prefix(std::min(end + 1, names.size()))) {
      end = std::min(names.find(' '), names.size());
      source += concat(before, names.substr(0, end), after, ";\n");
    }
  };
  add("abs acos acosh asin asinh atan atanh ceil cos cosh cospi exp exp2 exp10 floor fract log "
      "log2 "
      "log10 rint round rsqrt saturate sign sin sinh sinpi sqrt tan tanh tanpi trunc fast::exp "
      "fast::sin precise::rsqrt precise::tanh log1p simd_sum simd_max quad_min "
      "simd_broadcast_first "
      "simd_prefix_exclusive_product",
      "s = ", "(s)");
  add("atan2 copysign fdim fmod max min pow powr step fast::divide reflect", "v = ", "(v, v)");
  add("clamp fma mix smoothstep median3 max3 fmedian3 faceforward", "v = ", "(v, v, v)");
  add("isfinite isinf isnan isnormal signbit", "s += any(", "(v))");
  add("clz ctz popcount reverse_bits simd_or", "k = ", "(k)");
  add("addsat subsat hadd rhadd mulhi mul24 rotate", "k = ", "(k, k)");
  add("simd_shuffle_up simd_shuffle_rotate_down quad_shuffle_xor", "v = ", "(v, 1)");
  source += R"(
    s = frexp(s, e) + modf(s, s) + sincos(s, s) + distance(normalize(v), refract(v, v, s));
    k = madhi(k, k, insert_bits(k, int4(absdiff(k, 1)), 1, 2)) + isordered(s, s);
    tile[n] = simd_shuffle_and_fill_up(v, v, 1);
    threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
    simdgroup_matrix<T, 8, 8> m(s);
    simdgroup_load(m, x);
    simdgroup_store(m * m, out);
    out[0] = tile[0].x + k.x + simd_all(n > 0) + simd_active_threads_mask().all();)";
  check_compiles({source, "", float32}, 80);
  check_compiles({source, "", float16}, 90);
  check_compiles({source, "", bfloat16}, 120);
}

TEST_CASE("atomic outputs compile for numbers of each size") {
  for (const Dtype dtype : {uint8, float16, float32, int32, int64}) {
    check_compiles({R"(
      threadgroup atomic_uint count;
      T old = atomic_fetch_add_explicit(out, atomic_fetch_or_explicit(&count, 1, kOrder), kOrder);
      old += atomic_fetch_max_explicit(out, atomic_exchange_explicit(out, x[0], kOrder), kOrder);
      atomic_compare_exchange_weak_explicit(out, &old, atomic_load_explicit(out, kOrder), kOrder, kOrder);
      atomic_store_explicit(out, old, kOrder);)",
                    "constant auto kOrder = memory_order_relaxed;", dtype,
                    /*atomic_outputs=*/true});
  }
}

TEST_CASE("vectors need no alignment in the form for unaligned inputs") {
  const Sample sample{"static_assert(alignof(float4) == 4 && sizeof(float3) == 16);"};
  CHECK_NOTHROW(sample.cubin(90, "#define MLX_LIKE_UNALIGNED_INPUTS\n"));
}

TEST_CASE("a header may overload the library, and reuse CUDA's names") {
  check_compiles(
      {"Angle warpSize{x[0]}; out[0] = sin(warpSize) + metal::sin(x[1]) + erf(::metal::exp(1));",
       R"(
    #include <metal_stdlib>
    using namespace metal;
    struct Angle { float radians; float get() const thread { return radians; } };
    METAL_FUNC float sin(const thread Angle& angle) { return sin(angle.get()); }
    float erf(float x, uint lane [[thread_index_in_simdgroup]] = 0) { return x; })"});
}

TEST_CASE("what is not supported is named with the user's line") {
  CHECK_THROWS_WITH(Sample{"#include <metal_math>\ntexture2d<float> picture;"}.cubin(),
                    Contains("source(2): error") && Contains("texture2d"));
  CHECK_THROWS_WITH((Sample{"", "\n\n#include <MetalPerformancePrimitives/all.h>"}.cubin()),
                    Contains("header(3)") && Contains("MetalPerformancePrimitives"));
  CHECK_THROWS_WITH(Sample{"\nsimdgroup_matrix<float, 16, 16> m;"}.cubin(),
                    Contains("must be 8 x 8") && Contains("line 2 of source"));
}

}  // namespace
}  // namespace mlx_like::cuda
