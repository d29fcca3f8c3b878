// One struct for each Reduction of elementwise.h. Any order of combining gives the same result,
// but for the rounding of sums and products.
#pragma once

#include "mlx_like/base/scalar_functions.h"

namespace mlx_like::scalar {

/// Adds.
struct Sum {
  /// The result for no elements.
  template <class T>
  static T identity() {
    return T(0);
  }
  /// The result for two.
  template <class T>
  static T combine(T a, T b) {
    return scalar::add(a, b);
  }
};

/// Multiplies.
struct Prod {
  /// The result for no elements.
  template <class T>
  static T identity() {
    return T(1);
  }
  /// The result for two.
  template <class T>
  static T combine(T a, T b) {
    return scalar::multiply(a, b);
  }
};

/// Keeps the largest, or a NaN.
struct Max {
  /// The result for no elements.
  template <class T>
  static T identity() {
    return lowest<T>();
  }
  /// The result for two.
  template <class T>
  static T combine(T a, T b) {
    return scalar::maximum(a, b);
  }
};

/// Keeps the smallest, or a NaN.
struct Min {
  /// The result for no elements.
  template <class T>
  static T identity() {
    return highest<T>();
  }
  /// The result for two.
  template <class T>
  static T combine(T a, T b) {
    return scalar::minimum(a, b);
  }
};

/// The position that goes with an ArgExtreme's identity. Every element beats that pair.
inline constexpr uint32_t kNoPosition = 0xFFFFFFFF;

/// Finds the position of the largest or the smallest element.
template <bool kLargest>
struct ArgExtreme {
  /// The result for no elements.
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

/// Its two directions.
using ArgMax = ArgExtreme<true>;
using ArgMin = ArgExtreme<false>;

}  // namespace mlx_like::scalar
