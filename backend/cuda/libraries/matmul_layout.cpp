#include "backend/cuda/libraries/matmul_layout.h"

#include <bit>
#include <limits>

#include "mlx_like/base/hash.h"
#include "mlx_like/runtime/product.h"

namespace mlx_like::cuda {
namespace {

using BatchAxes = SmallVector<BatchAxis>;

constexpr uint32_t kVectorBytes = 16;

MatrixLayout matrix_of(const Access& access, const Arguments& arguments, int64_t width) {
  const int64_t down = arguments[access.strides[access.strides.size() - 2]];
  const int64_t across = arguments[access.strides.back()];
  if (across == 1 && down >= width) return {.column_major = false, .leading = down};
  return {.column_major = true, .leading = across};
}

BatchAxes merged_batch_axes(const ProductStep& step, const Arguments& arguments) {
  const ProductStep::Weights& weights = step.weights[0];
  BatchAxes axes;
  for (size_t i = 0; i < step.batch.size(); ++i) {
    BatchAxis axis{arguments[step.batch[i]], arguments[step.x.strides[i]],
                   arguments[weights.values.strides[i]], arguments[weights.out.strides[i]]};
    if (axis.extent == 1) continue;
    if (!axes.empty() && axes.back().a == axis.a * axis.extent &&
        axes.back().b == axis.b * axis.extent && axes.back().out == axis.out * axis.extent) {
      axis.extent *= axes.back().extent;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  return axes;
}

// Matrices that follow one another and share their `b` are one taller matrix.
void stack_rows(ProductShape& product, BatchAxes& axes) {
  if (axes.empty() || product.a.column_major) return;
  const BatchAxis& axis = axes.back();
  if (axis.b != 0 || axis.a != product.m * product.a.leading ||
      axis.out != product.m * product.out.leading ||
      product.m * axis.extent > std::numeric_limits<int32_t>::max()) {
    return;
  }
  product.m *= axis.extent;
  axes.pop_back();
}

uint32_t alignment_of(int64_t offset, const BatchAxes& axes, int64_t BatchAxis::*stride,
                      Dtype dtype) {
  int64_t distances = offset;
  for (const BatchAxis& axis : axes) distances |= axis.*stride;
  return 1U << std::countr_zero((static_cast<uint64_t>(distances) * size_of(dtype)) |
                                kBufferAlignment);
}

void take_longest_axis(ProductShape& product, BatchAxes& axes) {
  const BatchAxis* longest = nullptr;
  for (const BatchAxis& axis : axes) {
    if (axis.a < 0 || axis.b < 0) continue;
    if (longest == nullptr || axis.extent >= longest->extent) longest = &axis;
  }
  if (longest == nullptr) return;
  product.batch = longest->extent;
  product.a.batch_stride = longest->a;
  product.b.batch_stride = longest->b;
  product.out.batch_stride = longest->out;
  axes.erase(longest);
}

}  // namespace

size_t hash_of(const ProductShape& shape) {
  Hasher hasher;
  hasher.add(shape.dtype, shape.out_dtype, shape.m, shape.n, shape.k, shape.batch,
             shape.multiprocessors, shape.adds_bias);
  for (const MatrixLayout* matrix : {&shape.a, &shape.b, &shape.out}) {
    hasher.add(matrix->column_major, matrix->leading, matrix->batch_stride, matrix->alignment);
  }
  return hasher.value();
}

MatmulLayout layout_of(const ProductStep& step, const Arguments& arguments) {
  const ProductStep::Weights& weights = step.weights[0];
  MatmulLayout layout{{}, merged_batch_axes(step, arguments)};
  auto& [product, axes] = layout;
  product.dtype = step.dtype;
  product.out_dtype = step.out_dtype();
  product.m = arguments[step.m];
  product.n = arguments[weights.n];
  product.k = arguments[step.k];
  product.a = matrix_of(step.x, arguments, product.k);
  product.b = matrix_of(weights.values, arguments, product.n);
  product.out.leading = arguments[weights.out.strides[step.batch.size()]];
  stack_rows(product, axes);
  product.a.alignment = alignment_of(arguments[step.x.offset], axes, &BatchAxis::a, step.dtype);
  product.b.alignment =
      alignment_of(arguments[weights.values.offset], axes, &BatchAxis::b, step.dtype);
  product.out.alignment =
      alignment_of(arguments[weights.out.offset], axes, &BatchAxis::out, step.out_dtype());
  product.adds_bias = bias_of(step) != nullptr;
  // The planner gives a bias only to factors of whole vectors. One algorithm serves all of those.
  if (product.adds_bias) product.a.alignment = product.b.alignment = kVectorBytes;
  take_longest_axis(product, axes);
  return layout;
}

}  // namespace mlx_like::cuda
