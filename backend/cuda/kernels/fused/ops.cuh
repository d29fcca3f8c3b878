// The elementwise ops, on packs. Every variant of a kernel reaches an op through the same
// instructions, so all of them give the same bits.
#pragma once

#include "backend/cuda/kernels/common/pack.cuh"
#include "mlx_like/base/scalar_functions.h"

namespace mlx_like::cuda {

/// Half types compute in float and round once, as the scalar functions do.
namespace lanewise {

#define MLX_LIKE_OP(name, ...)                                                                 \
  template <class T, int N, class... Rest>                                                     \
  __forceinline__ auto name(const Pack<T, N>& a, const Rest&... rest) {                        \
    return narrow<T>(make_pack<N>(                                                             \
        [&](int i) { return scalar::name(scalar::widen(a[i]), scalar::widen(rest[i])...); })); \
  }
#include "mlx_like/base/elementwise.def"
#undef MLX_LIKE_OP

}  // namespace lanewise

namespace op {

// Qualified lookup prefers what this namespace declares itself.
using namespace lanewise;

// A float has over twice the digits of a half, so these round as `lanewise` does. The explicit
// rounding mode keeps the assembler from contracting them.
#if __CUDA_ARCH__ >= 900
#define MLX_LIKE_ADD_BFLOAT16 "add.rn.bf16x2 %0, %1, %2;"
#define MLX_LIKE_SUB_BFLOAT16 "sub.rn.bf16x2 %0, %1, %2;"
#define MLX_LIKE_MUL_BFLOAT16 "mul.rn.bf16x2 %0, %1, %2;"
#else
// Older devices have only a × b + c. The constants are 1, −1 and −0.
#define MLX_LIKE_ADD_BFLOAT16 "{.reg .b32 k; mov.b32 k, 0x3F803F80; fma.rn.bf16x2 %0, %2, k, %1;}"
#define MLX_LIKE_SUB_BFLOAT16 "{.reg .b32 k; mov.b32 k, 0xBF80BF80; fma.rn.bf16x2 %0, %2, k, %1;}"
#define MLX_LIKE_MUL_BFLOAT16 "{.reg .b32 k; mov.b32 k, 0x80008000; fma.rn.bf16x2 %0, %1, %2, k;}"
#endif

#define MLX_LIKE_PACKED_OP(name, for_float16, for_bfloat16)                             \
  template <class T, int N>                                                             \
  __forceinline__ Pack<T, N> name(const Pack<T, N>& a, const Pack<T, N>& b) {           \
    if constexpr (kIsHalf<T>) {                                                         \
      Pack<T, N> result;                                                                \
      _Pragma("unroll") for (int i = 0; i < Pack<T, N>::kPairs; ++i) {                  \
        if constexpr (kSame<T, float16_t>) {                                            \
          asm(for_float16 : "=r"(result.pairs[i]) : "r"(a.pairs[i]), "r"(b.pairs[i]));  \
        } else {                                                                        \
          asm(for_bfloat16 : "=r"(result.pairs[i]) : "r"(a.pairs[i]), "r"(b.pairs[i])); \
        }                                                                               \
      }                                                                                 \
      return result;                                                                    \
    } else {                                                                            \
      return lanewise::name(a, b);                                                      \
    }                                                                                   \
  }

MLX_LIKE_PACKED_OP(add, "add.rn.f16x2 %0, %1, %2;", MLX_LIKE_ADD_BFLOAT16)
MLX_LIKE_PACKED_OP(subtract, "sub.rn.f16x2 %0, %1, %2;", MLX_LIKE_SUB_BFLOAT16)
MLX_LIKE_PACKED_OP(multiply, "mul.rn.f16x2 %0, %1, %2;", MLX_LIKE_MUL_BFLOAT16)

#undef MLX_LIKE_PACKED_OP
#undef MLX_LIKE_MUL_BFLOAT16
#undef MLX_LIKE_SUB_BFLOAT16
#undef MLX_LIKE_ADD_BFLOAT16

// The quotient of two bfloat16 numbers is further from any tie than this division's 2 ulp.
template <class T, int N>
__forceinline__ Pack<T, N> divide(const Pack<T, N>& a, const Pack<T, N>& b) {
  if constexpr (kSame<T, bfloat16_t>) {
    return narrow<T>(make_pack<N>([&](int i) {
      float quotient;
      asm("div.full.f32 %0, %1, %2;"
          : "=f"(quotient)
          : "f"(scalar::widen(a[i])), "f"(scalar::widen(b[i])));
      return quotient;
    }));
  } else {
    return lanewise::divide(a, b);
  }
}

// A half has no use for the digits that a careful range reduction would keep.
template <class T, int N>
__forceinline__ Pack<T, N> exp(const Pack<T, N>& a) {
  if constexpr (kIsHalf<T>) {
    return narrow<T>(make_pack<N>([&](int i) {
      float power;
      asm("ex2.approx.f32 %0, %1;" : "=f"(power) : "f"(scalar::widen(a[i]) * 1.44269504f));
      return power;
    }));
  } else {
    return lanewise::exp(a);
  }
}

// A slope takes the sigmoids of both x and −x. With `copysign`, but not with `fabs`, the compiler
// sees that they share the exponential. The reciprocal is within 1 ulp.
template <class T, int N>
__forceinline__ Pack<T, N> sigmoid(const Pack<T, N>& a) {
  if constexpr (kSame<T, double>) {
    return lanewise::sigmoid(a);
  } else {
    return narrow<T>(make_pack<N>([&](int i) {
      const float x = scalar::widen(a[i]);
      const float small = expf(copysignf(x, -1.0f));
      float share;
      asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(1 + small));
      return x < 0 ? small * share : share;
    }));
  }
}

template <class To, class From, int N>
__forceinline__ Pack<To, N> cast(const Pack<From, N>& a) {
  if constexpr (kSame<To, From>) {
    return a;
  } else if constexpr (kIsHalf<To> && kSame<From, float>) {
    return narrow<To>(a);
  } else {
    return make_pack<N>([&](int i) { return scalar::cast<To>(a[i]); });
  }
}

template <class To, class From, int N>
__forceinline__ Pack<To, N> bitcast(const Pack<From, N>& a) {
  return make_pack<N>([&](int i) { return scalar::bitcast<To>(a[i]); });
}

template <class T, int N>
__forceinline__ Pack<T, N> select(const Pack<bool, N>& condition, const Pack<T, N>& a,
                                  const Pack<T, N>& b) {
  return make_pack<N>([&](int i) { return scalar::select(condition[i], a[i], b[i]); });
}

}  // namespace op
}  // namespace mlx_like::cuda
