// What a backend needs to take a ProductStep apart, and to bind it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "mlx_like/runtime/step.h"

namespace mlx_like {

/// The product by one of a step's weights, with no prologue and no epilogue.
ProductStep single_product(const ProductStep& step, size_t index);

/// The prologue, each single product and the epilogue, in that order.
std::vector<Step> parts_of(const ProductStep& step);

/// The epilogue that adds a vector to each row of an (m, n) output. Its operands are the output,
/// the vector, and the output again. The dtype is float16, bfloat16 or float32.
const std::shared_ptr<const Program>& bias_program(Dtype dtype);

/// The vector, if the step's epilogue is the `bias_program`; otherwise null.
const Access* bias_of(const ProductStep& step);

/// What one run of a single product amounts to: `batch` products of (m, k) by (k, n). Rows that
/// share their weights count as one product.
struct ProductRun {
  /// The addresses are null if the arguments have no buffers yet.
  ProductRun(const ProductStep& step, size_t index, const Arguments& arguments);

  ProductOptions options;
  Dtype dtype, out_dtype;
  int64_t batch = 1, m, n, k;
  /// How many products in a row read one (m, k) of x.
  int64_t repeats = 1;
  int64_t matrices;
  /// Counted in weights, also if they are packed.
  int64_t matrix_stride = 0, n_stride, k_stride;
  const std::byte* x = nullptr;
  const std::byte* weights = nullptr;
  const std::byte* scales = nullptr;
  const std::byte* biases = nullptr;
  const int64_t* selector = nullptr;
  std::byte* out = nullptr;
};

}  // namespace mlx_like
