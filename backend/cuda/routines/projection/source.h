// The text of our own kernels for a ProductStep.
#pragma once

#include <string>

#include "backend/cuda/routines/projection/families.h"

namespace mlx_like::cuda::projection {

/// What a kernel does before and after the product (kernels/projection/neighbours.cuh).
struct Surroundings {
  /// The declarations of the neighbours that it runs.
  std::string prologue = {}, epilogue = {};
  Dtype out_dtype = float32;
  int outputs = 1;
  int width = 1;
  bool stores = true;
};

/// Only strips and tiles have surroundings.
std::string product_source(const Options& options, Dtype dtype, const Kind& kind,
                           const Surroundings& around);
std::string merging_source(const Surroundings& around);
std::string grouping_source();
std::string unpacking_source(WeightFormat format, Dtype dtype);

}  // namespace mlx_like::cuda::projection
