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
      const T larger = a.real() < b.real() ? b : a;
      const T smaller = a.real() < b.real() ? a : b;
      if (smaller.real() == -kInfinity) return larger;
      // Equal infinities have no difference.
      const float gap = a.real() == b.real() ? 0 : smaller.real() - larger.real();
      const T ratio = scalar::exp(T(gap, smaller.imag() - larger.imag()));
      return scalar::add(larger, scalar::log1p(ratio));
    } else {
      return scalar::logaddexp(a, b);
    }
  }
};

}  // namespace mlx_like::scalar
