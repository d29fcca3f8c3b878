// What a scan can combine with, besides the Sum, Prod, Max and Min of the reductions.
#pragma once

#include "mlx_like/base/scalar_reductions.h"

namespace mlx_like::scalar {

struct LogSumExp {
  template <class T>
  static T identity() {
    return T(-kInfinity);
  }
  template <class T>
  static T combine(T a, T b) {
    if constexpr (kIsComplex<T>) {
      return a.real() < b.real() ? combine_ordered(b, a) : combine_ordered(a, b);
    } else {
      return scalar::logaddexp(a, b);
    }
  }

 private:
  /// Inlined, it would take a kernel seconds to compile.
  __attribute__((noinline)) static complex64_t combine_ordered(complex64_t larger,
                                                               complex64_t smaller) {
    if (smaller.real() == -kInfinity) return larger;
    // Equal infinities have no difference.
    const float gap = smaller.real() == larger.real() ? 0 : smaller.real() - larger.real();
    const complex64_t ratio = scalar::exp(complex64_t(gap, smaller.imag() - larger.imag()));
    return scalar::add(larger, scalar::log1p(ratio));
  }
};

}  // namespace mlx_like::scalar
