// Metal's math, common and relational functions, for scalars and vectors. 16-bit floats are
// computed as floats and rounded once. Unlike in Metal, arguments of different types meet in a
// common one.
#pragma once

#include "backend/cuda/kernels/metal/vectors.cuh"

namespace mlx_like::msl {
namespace internal {

template <class... Operands>
using RealElement =
    conditional_t<Floating<CommonElement<Operands...>>, CommonElement<Operands...>, float>;

/// The type in which functions of T are computed.
template <class T>
using Wide = conditional_t<Narrow<T>, float, T>;

}  // namespace internal

// Each defines a function by an expression of x, y and z, which have type W.
#define MLX_LIKE_REAL_1(name, ...)                                          \
  template <internal::Value A>                                              \
  constexpr auto name(A a) {                                                \
    using T = internal::RealElement<A>;                                     \
    using W = internal::Wide<T>;                                            \
    return internal::each_component([](W x) { return T(__VA_ARGS__); }, a); \
  }
#define MLX_LIKE_REAL_2(name, ...)                                                  \
  template <internal::Value A, internal::Value B>                                   \
  constexpr auto name(A a, B b) {                                                   \
    using T = internal::RealElement<A, B>;                                          \
    using W = internal::Wide<T>;                                                    \
    return internal::each_component([](W x, W y) { return T(__VA_ARGS__); }, a, b); \
  }
#define MLX_LIKE_REAL_3(name, ...)                                                          \
  template <internal::Value A, internal::Value B, internal::Value C>                        \
  constexpr auto name(A a, B b, C c) {                                                      \
    using T = internal::RealElement<A, B, C>;                                               \
    using W = internal::Wide<T>;                                                            \
    return internal::each_component([](W x, W y, W z) { return T(__VA_ARGS__); }, a, b, c); \
  }
#define MLX_LIKE_PREDICATE(name, ...)                                          \
  template <internal::Value A>                                                 \
  constexpr auto name(A a) {                                                   \
    using W = internal::Wide<internal::RealElement<A>>;                        \
    return internal::each_component([](W x) { return bool(__VA_ARGS__); }, a); \
  }

namespace metal {

// clang-format off
#define MLX_LIKE_AS_IN_CUDA(name) MLX_LIKE_REAL_1(name, ::name(x))
MLX_LIKE_AS_IN_CUDA(acos)  MLX_LIKE_AS_IN_CUDA(acosh) MLX_LIKE_AS_IN_CUDA(asin)
MLX_LIKE_AS_IN_CUDA(asinh) MLX_LIKE_AS_IN_CUDA(atan)  MLX_LIKE_AS_IN_CUDA(atanh)
MLX_LIKE_AS_IN_CUDA(ceil)  MLX_LIKE_AS_IN_CUDA(cos)   MLX_LIKE_AS_IN_CUDA(cosh)
MLX_LIKE_AS_IN_CUDA(cospi) MLX_LIKE_AS_IN_CUDA(exp)   MLX_LIKE_AS_IN_CUDA(exp2)
MLX_LIKE_AS_IN_CUDA(exp10) MLX_LIKE_AS_IN_CUDA(fabs)  MLX_LIKE_AS_IN_CUDA(floor)
MLX_LIKE_AS_IN_CUDA(log)   MLX_LIKE_AS_IN_CUDA(log2)  MLX_LIKE_AS_IN_CUDA(log10)
MLX_LIKE_AS_IN_CUDA(rint)  MLX_LIKE_AS_IN_CUDA(round) MLX_LIKE_AS_IN_CUDA(rsqrt)
MLX_LIKE_AS_IN_CUDA(sin)   MLX_LIKE_AS_IN_CUDA(sinh)  MLX_LIKE_AS_IN_CUDA(sinpi)
MLX_LIKE_AS_IN_CUDA(sqrt)  MLX_LIKE_AS_IN_CUDA(tan)   MLX_LIKE_AS_IN_CUDA(tanh)
MLX_LIKE_AS_IN_CUDA(trunc)
#undef MLX_LIKE_AS_IN_CUDA

MLX_LIKE_REAL_1(tanpi, ::sinpi(x) / ::cospi(x))
MLX_LIKE_REAL_1(saturate, ::fmin(::fmax(x, W(0)), W(1)))
MLX_LIKE_REAL_1(sign, x > 0 ? W(1) : x < 0 ? W(-1) : x == 0 ? x : W(0))
// It stays below 1, in each type.
MLX_LIKE_REAL_1(fract, ::fmin(x - ::floor(x), W(1) - (is_same_v<T, half>     ? W(0x1p-11)
                                                      : is_same_v<T, bfloat> ? W(0x1p-8)
                                                                             : W(0x1p-24))))
MLX_LIKE_REAL_2(atan2, ::atan2(x, y))
MLX_LIKE_REAL_2(copysign, ::copysign(x, y))
MLX_LIKE_REAL_2(divide, x / y)
MLX_LIKE_REAL_2(fdim, ::fdim(x, y))
MLX_LIKE_REAL_2(fmax, ::fmax(x, y))
MLX_LIKE_REAL_2(fmin, ::fmin(x, y))
MLX_LIKE_REAL_2(fmod, ::fmod(x, y))
MLX_LIKE_REAL_2(pow, ::pow(x, y))
MLX_LIKE_REAL_2(powr, ::pow(x, y))
MLX_LIKE_REAL_2(step, y < x ? 0 : 1)
MLX_LIKE_REAL_3(fma, ::fma(x, y, z))
MLX_LIKE_REAL_3(fmax3, ::fmax(::fmax(x, y), z))
MLX_LIKE_REAL_3(fmin3, ::fmin(::fmin(x, y), z))
MLX_LIKE_REAL_3(fmedian3, ::fmax(::fmin(x, y), ::fmin(::fmax(x, y), z)))
MLX_LIKE_REAL_3(mix, x + (y - x) * z)
MLX_LIKE_REAL_3(smoothstep, [](W t) { return t * t * (3 - 2 * t); }(saturate((z - x) / (y - x))))

MLX_LIKE_PREDICATE(isfinite, ::isfinite(x))
MLX_LIKE_PREDICATE(isinf, ::isinf(x))
MLX_LIKE_PREDICATE(isnan, x != x)
MLX_LIKE_PREDICATE(signbit, ::signbit(x))
MLX_LIKE_PREDICATE(isnormal, ::isfinite(x) && ::fabs(x) >= (
    is_same_v<internal::ElementOf<A>, half> ? 0x1p-14f : 0x1p-126f))

template <internal::Value A, internal::Value B>
constexpr auto isunordered(A a, B b) {
  // clang-format on
  return isnan(a) || isnan(b);
}
template <internal::Value A, internal::Value B>
constexpr auto isordered(A a, B b) {
  return !isunordered(a, b);
}

template <internal::Value A, internal::Value B>
auto ldexp(A a, B exponent) {
  using T = internal::RealElement<A>;
  return internal::each_component([](internal::Wide<T> x, int k) { return T(::ldexp(x, k)); }, a,
                                  exponent);
}

template <internal::Value A>
auto ilogb(A a) {
  return internal::each_component([](float x) { return ::ilogbf(x); }, a);
}

template <internal::Value A, internal::Value B>
A frexp(A a, B& exponent) {
  exponent = select(B(0), ilogb(a) + 1, isfinite(a) && a != 0);
  return ldexp(a, -exponent);
}

template <internal::Value A>
A modf(A a, A& whole) {
  whole = trunc(a);
  return copysign(select(a - whole, A(0), isinf(a)), a);
}

template <internal::Value A>
A sincos(A a, A& cosine) {
  cosine = cos(a);
  return sin(a);
}

// These take integers too.

template <internal::Value A>
constexpr auto abs(A a) {
  using T = internal::ElementOf<A>;
  if constexpr (internal::Floating<T>) {
    return fabs(a);
  } else {
    return internal::each_component([](T x) { return T(x > 0 ? x : 0 - x); }, a);
  }
}

// A NaN gives way to a number.
#define MLX_LIKE_EXTREME(name, beats, for_floats)                                      \
  template <internal::Value A, internal::Value B>                                      \
  constexpr auto name(A a, B b) {                                                      \
    using T = internal::CommonElement<A, B>;                                           \
    if constexpr (internal::Floating<T>) {                                             \
      if (!__builtin_is_constant_evaluated()) return for_floats(a, b);                 \
    }                                                                                  \
    return internal::each_component([](T x, T y) { return y beats x ? y : x; }, a, b); \
  }                                                                                    \
  template <internal::Value A, internal::Value B, internal::Value C>                   \
  constexpr auto name##3(A a, B b, C c) {                                              \
    return name(name(a, b), c);                                                        \
  }
MLX_LIKE_EXTREME(max, >, fmax)
MLX_LIKE_EXTREME(min, <, fmin)
#undef MLX_LIKE_EXTREME

template <internal::Value A, internal::Value B, internal::Value C>
constexpr auto clamp(A a, B low, C high) {
  return min(max(a, low), high);
}

template <internal::Value A, internal::Value B, internal::Value C>
constexpr auto median3(A a, B b, C c) {
  return max(min(a, b), min(max(a, b), c));
}

// A qualified name that one of these lacks is found through its using-directive.

namespace precise {

using namespace metal;
MLX_LIKE_REAL_1(rsqrt, sizeof(W) == 4 ? W(__frsqrt_rn(float(x))) : ::rsqrt(x))

}  // namespace precise

/// CUDA's fast sine and cosine lose too much on the large angles of rotary embeddings.
namespace fast {

using namespace metal;
MLX_LIKE_REAL_1(exp, __expf(float(x)))
MLX_LIKE_REAL_1(exp10, __exp10f(float(x)))
MLX_LIKE_REAL_1(log, __logf(float(x)))
MLX_LIKE_REAL_1(log2, __log2f(float(x)))
MLX_LIKE_REAL_1(log10, __log10f(float(x)))
MLX_LIKE_REAL_2(divide, __fdividef(float(x), float(y)))

}  // namespace fast
}  // namespace metal

#undef MLX_LIKE_REAL_1
#undef MLX_LIKE_REAL_2
#undef MLX_LIKE_REAL_3
#undef MLX_LIKE_PREDICATE

}  // namespace mlx_like::msl
