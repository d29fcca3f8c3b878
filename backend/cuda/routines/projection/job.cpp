#include "backend/cuda/routines/projection/job.h"

#include <algorithm>

#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

constexpr int64_t kVectorBytes = 16;
/// Keeps the offsets within a block's lines in 32 bits.
constexpr int64_t kMaxLineStride = 1 << 24;

static_assert(kMaxMatrices == ProductStep::kMaxWeights);

}  // namespace

Job::Job(const ProductStep& step, const Arguments& arguments)
    : has_epilogue(step.epilogue.has_value()),
      is_pair(step.epilogue && step.weights.size() == 2),
      has_prologue(step.prologue.has_value()) {
  if (step.epilogue && step.epilogue->program->reduced_rank > 0)
    reduced_products = arguments[step.epilogue->extents.back()];
  for (const ProductStep::Weights& weights : step.weights) {
    products.push_back(Problem(step, products.size(), arguments));
    const Problem& p = products.back();
    const auto starts_vector = [&](const Access& access, Dtype dtype) {
      return arguments[access.offset] * size_of(dtype) % kVectorBytes == 0;
    };
    const bool is_aligned =
        starts_vector(weights.values, step.values_dtype()) &&
        (!weights.scales || starts_vector(*weights.scales, step.scales_dtype())) &&
        (!weights.biases || starts_vector(*weights.biases, step.dtype));
    const int64_t vector = kVectorBytes / static_cast<int64_t>(size_of(p.dtype));
    const auto lies_in_vectors = [&](int64_t along, int64_t across) {
      return is_aligned && along == 1 && (p.k | across | p.matrix_stride) % vector == 0 &&
             across >= 0 && std::max(p.k, across) <= kMaxLineStride &&
             p.options.selection != Selection::segments;
    };
    has_whole_lines &= lies_in_vectors(p.k_stride, p.n_stride);
    lies_along_n &= lies_in_vectors(p.n_stride, p.k_stride);
  }
  if (is_pair) has_whole_lines &= products[0].n_stride == products[1].n_stride;
  lies_along_n &= !has_whole_lines;
}

int Job::bits() const {
  const WeightFormat format = first().options.format;
  return format.is_dense() ? 8 * static_cast<int>(size_of(first().dtype)) : format.bits;
}

int Job::arrays() const {
  const WeightFormat format = first().options.format;
  return format.is_dense() ? 1 : format.has_biases() ? 3 : 2;
}

int64_t Job::blocks_of(int64_t lines) const {
  if (is_pair) return ceil_div(first().n, lines / 2);
  int64_t blocks = 0;
  for (const Problem& p : products) blocks += ceil_div(p.n, lines);
  return blocks;
}

int Job::output_width(int width) const {
  for (const Problem& p : products) {
    while (p.n % width != 0) width /= 2;
  }
  return width;
}

Parameters Job::parameters(int64_t lines) const {
  const Problem& p = first();
  Parameters parameters{p.x, p.selector, p.m, p.k, p.batch, p.repeats, p.matrices};
  uint64_t end = 0;
  for (size_t i = 0; i < kMaxMatrices; ++i) {
    if (i < products.size()) {
      parameters.weights[i] = matrix_of(products[i]);
      end += ceil_div(products[i].n, lines);
    }
    parameters.weights[i].end = end;
  }
  return parameters;
}

Matrix matrix_of(const Problem& p) {
  return {p.weights, p.scales, p.biases, p.out, p.n, p.matrix_stride, p.n_stride, p.k_stride, 0};
}

}  // namespace mlx_like::cuda::projection
