#include "mlx_like/base/dtype.h"

#include <algorithm>

namespace mlx_like {

Dtype promote_types(Dtype a, Dtype b) {
  const Dtype low = std::min(a, b);
  const Dtype high = std::max(a, b);
  if (low == float16 && high == bfloat16) return float32;
  if (!is_unsigned(low) || !is_signed(high) || size_of(low) < size_of(high)) return high;
  // The signed type must hold every value of the unsigned one.
  switch (low) {
    case uint8:
      return int16;
    case uint16:
      return int32;
    case uint32:
      return int64;
    default:
      return float32;
  }
}

std::string to_string(Dtype dtype) {
  constexpr const char* kNames[kDtypeCount] = {
      "bool",  "uint8", "uint16",  "uint32",   "uint64",  "int8",    "int16",
      "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace mlx_like
