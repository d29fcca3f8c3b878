// What a scan can combine with, besides the Sum, Prod, Max and Min of the reductions.
#pragma once

#include "mlx_like/base/scalar_reductions.h"

namespace mlx_like::scalar {

/// The logarithm of the sum of the exponentials.
struct LogSumExp {
  /// The result for no elements.
  template <class T>
  static T identity() {
    return T(-kInfinity);
  }
  /// The result for two.
  template <class T>
  static T combine(T a, T b) {
    if constexpr (kIsComplex<T>) {
      return combine_complex(a, b);
    } else {
      return scalar::logaddexp(a, b);
    }
  }

 private:
  /// Inlined, it would take a kernel seconds to compile.
  __attribute__((noinline)) static complex64_t combine_complex(complex64_t a, complex64_t b) {
    const complex64_t larger = a.real() < b.real() ? b : a;
    const complex64_t smaller = a.real() < b.real() ? a : b;
    if (smaller.real() == -kInfinity) return larger;
    // Equal infinities have no difference.
    const float gap = smaller.real() == larger.real() ? 0 : smaller.real() - larger.real();
    const complex64_t ratio = scalar::exp(complex64_t(gap, smaller.imag() - larger.imag()));
    return scalar::add(larger, scalar::log1p(ratio));
  }
};

}  // namespace mlx_like::scalar
