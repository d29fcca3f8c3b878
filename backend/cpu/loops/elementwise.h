// The scalar functions, wrapped in loops that the compiler vectorises.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "mlx_like/base/scalar_functions.h"

namespace mlx_like::cpu {

/// How a loop sees an element in memory. Neither bool nor a struct vectorises well.
template <class T>
using Stored = std::conditional_t<scalar::kIsBool<T>, uint8_t,
                                  std::conditional_t<scalar::kIsHalf<T>, uint16_t, T>>;

template <class T>
T read(const void* from, size_t i) {
  return scalar::bitcast<T>(static_cast<const Stored<T>*>(from)[i]);
}

template <class T>
void write(void* to, size_t i, T value) {
  if constexpr (scalar::kIsHalf<T>) {
    static_cast<uint16_t*>(to)[i] = value.bits;
  } else {
    static_cast<Stored<T>*>(to)[i] = value;
  }
}

template <class Function, class T>
void unary(void* __restrict out, const void* __restrict a, const void*, const void*, size_t count) {
  for (size_t i = 0; i < count; ++i) write(out, i, Function{}(read<T>(a, i)));
}

/// A step of zero makes that input a single value.
template <class Function, class T, size_t kStepA = 1, size_t kStepB = 1>
void binary(void* __restrict out, const void* __restrict a, const void* __restrict b, const void*,
            size_t count) {
  for (size_t i = 0; i < count; ++i) {
    write(out, i, Function{}(read<T>(a, i * kStepA), read<T>(b, i * kStepB)));
  }
}

template <class To>
struct CastTo {
  template <class From>
  To operator()(From x) const {
    return scalar::cast<To>(x);
  }
};

/// float32 sin (0 quarters) or cos (1). Their call to libm for huge angles would bar vectorising.
template <uint32_t kQuarters>
void sinusoid(void* __restrict out, const void* __restrict a, const void*, const void*,
              size_t count) {
  uint32_t huge_count = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto x = read<float>(a, i);
    huge_count += !scalar::approximate::is_small_angle(x);
    write(out, i, scalar::approximate::shifted_sin(x, kQuarters));
  }
  for (size_t i = 0; huge_count > 0; ++i) {
    const auto x = read<float>(a, i);
    if (scalar::approximate::is_small_angle(x)) continue;
    write(out, i, kQuarters == 0 ? scalar::sin(x) : scalar::cos(x));
    --huge_count;
  }
}

}  // namespace mlx_like::cpu
