#include "backend/cpu/libraries/blas.h"

#include <algorithm>
#include <limits>

#include "backend/cpu/libraries/openblas.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cpu {
namespace {

// CBLAS's enumerators.
constexpr int kRowMajor = 101;
constexpr int kAsGiven = 111;
constexpr int kTransposed = 112;

int to_int(int64_t count) {
  if (count > std::numeric_limits<int>::max()) {
    fail("matmul", "The rows of a matrix are ", count,
         " elements apart, but the CPU's BLAS counts to 2^31 - 1. Split the matrix, and make the "
         "parts contiguous.");
  }
  return static_cast<int>(count);
}

int64_t line_count(const Matrix& matrix) {
  return matrix.is_transposed ? matrix.width : matrix.height;
}
int64_t line_length(const Matrix& matrix) {
  return matrix.is_transposed ? matrix.height : matrix.width;
}

/// A stride that is never taken may be anything, but BLAS checks it all the same.
int pitch_of(const Matrix& matrix) {
  return to_int(line_count(matrix) == 1 ? line_length(matrix) : matrix.pitch);
}
int increment_of(const Matrix& vector) { return line_count(vector) == 1 ? 1 : pitch_of(vector); }

template <class Factor>
void multiply(const OpenBlas::Products<Factor>& products, const Matrix& a, const Matrix& b,
              const Matrix& out, Factor one, Factor beta) {
  const auto by_vector = [&](const Matrix& matrix, bool transpose, const Matrix& vector) {
    products.gemv(kRowMajor, transpose ? kTransposed : kAsGiven, to_int(line_count(matrix)),
                  to_int(line_length(matrix)), one, matrix.data, pitch_of(matrix), vector.data,
                  increment_of(vector), beta, out.data, increment_of(out));
  };
  if (out.height > 1 && out.width > 1) {
    products.gemm(kRowMajor, a.is_transposed ? kTransposed : kAsGiven,
                  b.is_transposed ? kTransposed : kAsGiven, to_int(out.height), to_int(out.width),
                  to_int(a.width), one, a.data, pitch_of(a), b.data, pitch_of(b), beta, out.data,
                  pitch_of(out));
  } else if (out.width == 1) {
    by_vector(a, a.is_transposed, b);
  } else {
    by_vector(b, !b.is_transposed, a);
  }
}

/// Some versions of gemv multiply what `out` holds by zero, which leaves a NaN there.
void clear_vector(const Matrix& out, size_t size) {
  for (int64_t row = 0; row < out.height; ++row) {
    std::fill_n(out.data + row * out.pitch * size, out.width * size, std::byte{0});
  }
}

}  // namespace

void blas_multiply(Dtype dtype, const Matrix& a, const Matrix& b, const Matrix& out,
                   bool accumulate) {
  if (!accumulate && (out.height == 1 || out.width == 1)) {
    clear_vector(out, size_of(dtype));
    accumulate = true;
  }
  const float one[2] = {1, 0};
  const float beta[2] = {accumulate ? 1.0f : 0.0f, 0};
  const OpenBlasUse blas;
  if (dtype == float32) {
    multiply<float>(blas->float32, a, b, out, one[0], beta[0]);
  } else if (dtype == float64) {
    multiply<double>(blas->float64, a, b, out, one[0], beta[0]);
  } else {
    multiply<const void*>(blas->complex64, a, b, out, one, beta);
  }
}

bool blas_is_threaded() { return OpenBlasUse()->thread_count() > 1; }

std::string describe_blas() {
  try {
    return OpenBlasUse()->description;
  } catch (const DeviceError& error) {
    return error.what();
  }
}

}  // namespace mlx_like::cpu
