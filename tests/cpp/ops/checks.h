#pragma once

#include <catch2/catch.hpp>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "mlx_like/mlx_like.h"

namespace mlx_like::testing {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Values = std::vector<double>;

inline Values values(const array& a) { return astype(a, float64).to_vector<double>(); }

/// "float32(2, 3)".
inline std::string type(const array& a) { return concat(a.dtype(), a.shape()); }

/// 0, 1, 2 … in this shape.
inline array counting(const Shape& shape, Dtype dtype = float32) {
  return reshape(arange_exact(0, element_count(shape), 1, dtype), shape);
}

/// Distinct values between -1 and 1, in no order.
inline array irregular(const Shape& shape, double phase = 0, Dtype dtype = float64) {
  Values elements(element_count(shape));
  for (size_t i = 0; i < elements.size(); ++i)
    elements[i] = std::sin(1.7 * static_cast<double>(i + 1) + phase);
  return {elements.data(), shape, dtype};
}

/// The largest absolute difference, or NaN if any is.
inline double distance(const array& a, const array& b) {
  REQUIRE(a.shape() == b.shape());
  return max(astype(abs(a - b), float64)).item<double>();
}

}  // namespace mlx_like::testing
