// Rounding and counting, for extents, sizes and axes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace mlx_like {

/// The quotient, rounded up. The count is not negative, and the divisor is positive.
constexpr int64_t ceil_div(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

/// The least multiple of `step` that is at least `count`.
constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

/// `first`, `first + 1` and so on, such as all the axes of an array.
inline std::vector<int> consecutive(size_t count, int first = 0) {
  std::vector<int> numbers(count);
  for (int& number : numbers) number = first++;
  return numbers;
}

}  // namespace mlx_like
