// Arrays as text.
#pragma once

#include <iosfwd>
#include <string>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// How numbers are written.
struct PrintOptions {
  /// Digits after the point. If negative, numbers have up to six significant digits.
  int precision = -1;
};

/// The options hold for every thread.
PrintOptions get_printoptions();
void set_printoptions(PrintOptions options);

/// Computes the array, and gives "array([1, 2], dtype=int32)". A long axis shows only its ends.
std::string to_string(const array& a);
std::ostream& operator<<(std::ostream& out, const array& a);

}  // namespace mlx_like
