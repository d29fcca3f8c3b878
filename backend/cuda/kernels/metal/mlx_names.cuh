// The names that MLX gives a Metal kernel beyond the language's own.
#pragma once

#include "backend/cuda/kernels/metal/limits.cuh"
#include "backend/cuda/kernels/metal/math.cuh"

namespace mlx_like::msl {

using float16_t = half;
using bfloat16_t = bfloat;

struct alignas(8) complex64_t {
  complex64_t() = default;
  constexpr complex64_t(float real, float imag) : real(real), imag(imag) {}
  template <internal::Scalar T>
  constexpr complex64_t(T real) : real(float(real)), imag(0) {}

  template <internal::Scalar T>
  constexpr explicit operator T() const {
    return T(real);
  }

  using C = complex64_t;
  friend constexpr C operator-(C a) { return {-a.real, -a.imag}; }
  friend constexpr C operator+(C a, C b) { return {a.real + b.real, a.imag + b.imag}; }
  friend constexpr C operator-(C a, C b) { return a + -b; }
  friend constexpr C operator*(C a, C b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  }
  friend constexpr C operator/(C a, C b) {
    const C top = a * C(b.real, -b.imag);
    const float bottom = b.real * b.real + b.imag * b.imag;
    return {top.real / bottom, top.imag / bottom};
  }
  friend constexpr bool operator==(C a, C b) { return a.real == b.real && a.imag == b.imag; }
  constexpr C& operator+=(C other) { return *this = *this + other; }
  constexpr C& operator-=(C other) { return *this = *this - other; }
  constexpr C& operator*=(C other) { return *this = *this * other; }
  constexpr C& operator/=(C other) { return *this = *this / other; }

  float real;
  float imag;
};

/// A float's `min` and `max` are the infinities.
template <class T>
struct Limits {
  static constexpr T finite_max = numeric_limits<T>::max();
  static constexpr T finite_min = numeric_limits<T>::lowest();
  static constexpr T max = is_floating_point_v<T> ? numeric_limits<T>::infinity() : finite_max;
  static constexpr T min = is_floating_point_v<T> ? T(0 - max) : finite_min;
};

template <class Offset = int64_t, class Position>
Offset elem_to_loc(Position position, const int* shape, const int64_t* strides, int ndim) {
  return Offset(mlx_like::elem_to_loc(position, shape, (const long long*)strides, ndim));
}

template <class A, class B>
constexpr A ceildiv(A count, B size) {
  return (count + size - 1) / size;
}

template <internal::Floating T>
T log1p(T x) {
  return T(::log1p(internal::Wide<T>(x)));
}

}  // namespace mlx_like::msl
