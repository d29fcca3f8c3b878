#pragma once

#include <cstdint>
#include <vector>

#include "mlx_like/base/shape.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// Where an operand lies. The strides list the batch axes, then the matrix's two.
struct View {
  Strides strides;
  int64_t offset = 0;
};

/// A strided product over buffers 0, 1 and 2, with its parameters.
struct BoundMatmul {
  BoundMatmul(Dtype dtype, const Shape& batch, int64_t m, int64_t n, int64_t k, const View& a,
              const View& b) {
    step.dtype = dtype;
    for (const int64_t extent : batch) step.batch.push_back(bind(extent));
    step.m = bind(m);
    ProductStep::Weights& weights = step.weights.emplace_back();
    weights.n = bind(n);
    weights.matrices = bind(1);
    step.k = bind(k);
    shape = batch;
    shape.push_back(m);
    shape.push_back(n);
    step.x = bind(0, a);
    weights.values = bind(1, b);
    weights.out = bind(2, {row_major_strides(shape)});
  }

  Arguments arguments() const { return {.params = params.data(), .param_count = params.size()}; }

  ProductStep step{.options = {.selection = WeightSelection::strided}};
  /// The output's.
  Shape shape;
  std::vector<int64_t> params;

 private:
  Param bind(int64_t value) {
    params.push_back(value);
    return static_cast<Param>(params.size() - 1);
  }

  Access bind(uint32_t buffer, const View& view) {
    Access access{buffer, bind(view.offset), {}};
    for (const int64_t stride : view.strides) access.strides.push_back(bind(stride));
    return access;
  }
};

}  // namespace mlx_like::cuda
