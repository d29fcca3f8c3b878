// Turns a strided ProductStep and its parameters into calls of a strided, batched product.
#pragma once

#include <cstdint>

#include "mlx_like/base/small_vector.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// How the matrices of one operand lie in memory. Distances are in elements.
struct MatrixLayout {
  bool column_major = false;
  /// From one row to the next, or from one column to the next if it is column-major.
  int64_t leading = 0;
  int64_t batch_stride = 0;
  /// A power of two, in bytes, that divides every matrix's address.
  uint32_t alignment = 0;

  bool operator==(const MatrixLayout&) const = default;
};

/// One library call, free of addresses: `batch` times, out (m × n) = a (m × k) b (k × n).
struct ProductShape {
  Dtype dtype = float32;
  Dtype out_dtype = float32;
  int64_t m = 0, n = 0, k = 0;
  int64_t batch = 1;
  MatrixLayout a, b, out;
  /// Those of the partition that it runs in; zero for the whole device.
  int multiprocessors = 0;
  /// Whether a vector of `out_dtype` is added to each row before it is rounded.
  bool adds_bias = false;

  bool operator==(const ProductShape&) const = default;
};

size_t hash_of(const ProductShape& shape);

/// An extent, and the three operands' strides along it.
struct BatchAxis {
  int64_t extent = 1;
  int64_t a = 0, b = 0, out = 0;
};

struct MatmulLayout {
  /// It takes the longest batch axis that has no negative stride.
  ProductShape product;
  /// The other axes, once merged. The product is repeated at each of their points.
  SmallVector<BatchAxis> loops;
};

MatmulLayout layout_of(const ProductStep& step, const Arguments& arguments);

}  // namespace mlx_like::cuda
