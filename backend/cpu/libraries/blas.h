// OpenBLAS, opened on first use and run on one thread at a time: our pool splits the products.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "mlx_like/base/dtype.h"

namespace mlx_like::cpu {

/// A matrix with a stride of 1 along one of its axes.
struct Matrix {
  std::byte* data;
  int64_t height;
  int64_t width;
  /// The elements from one row to the next, or if it is transposed, from one column to the next.
  int64_t pitch;
  bool is_transposed;

  int64_t row_stride() const { return is_transposed ? 1 : pitch; }
  int64_t column_stride() const { return is_transposed ? pitch : 1; }
};

inline Matrix transposed(const Matrix& m) {
  return {m.data, m.width, m.height, m.pitch, !m.is_transposed};
}

/// out = a b, or out += a b, in float32, float64 or complex64. `out` is not transposed.
/// Any number of threads may call it at once.
void blas_multiply(Dtype dtype, const Matrix& a, const Matrix& b, const Matrix& out,
                   bool accumulate);

/// Whether OpenBLAS starts threads of its own, because another library in the process set it up.
bool blas_is_threaded();

/// The version, kernel family and path of the library, or why there is none.
std::string describe_blas();

}  // namespace mlx_like::cpu
