// One struct for each Reduction of elementwise.h. Any order of combining gives the same result,
// but for the rounding of sums and products.
#pragma once

#include "mlx_like/base/scalar_functions.h"

namespace mlx_like::scalar {

struct Sum {
  template <class T>
  static T identity() {
    return T(0);
  }
  template <class T>
  static T combine(T a, T b) {
    return scalar::add(a, b);
  }
};

struct Prod {
  template <class T>
  static T identity() {
    return T(1);
  }
  template <class T>
  static T combine(T a, T b) {
    return scalar::multiply(a, b);
  }
};

struct Max {
  template <class T>
  static T identity() {
    return lowest<T>();
  }
  template <class T>
  static T combine(T a, T b) {
    return scalar::maximum(a, b);
  }
};

struct Min {
  template <class T>
  static T identity() {
    return highest<T>();
  }
  template <class T>
  static T combine(T a, T b) {
    return scalar::minimum(a, b);
  }
};

/// The position that goes with an ArgExtreme's identity. Every element beats that pair.
inline constexpr uint32_t kNoPosition = 0xFFFFFFFF;

template <bool kLargest>
struct ArgExtreme {
  template <class T>
  static T identity() {
    return kLargest ? lowest<T>() : highest<T>();
  }

  /// A NaN beats every number, and among equals the earlier position wins.
  template <class T>
  static bool is_better(T value, uint32_t position, T best, uint32_t best_position) {
    const bool further = kLargest ? scalar::less(best, value) : scalar::less(value, best);
    const bool earlier = position < best_position;
    const bool among_numbers = further | (scalar::equal(value, best) & earlier);
    return (is_nan(value) & (earlier | !is_nan(best))) |
           (among_numbers & !is_nan(value) & !is_nan(best));
  }
};

using ArgMax = ArgExtreme<true>;
using ArgMin = ArgExtreme<false>;

}  // namespace mlx_like::scalar
