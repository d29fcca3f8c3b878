// Float32 convolutions on tensor cores, which kernels/split/parameters.h describes.
#pragma once

#include <optional>

#include "backend/cuda/libraries/split_kernels.h"
#include "mlx_like/runtime/routines/convolution.h"

namespace mlx_like::cuda {

class SplitConvolution {
 public:
  /// Null unless it is float32 in one group, makes the result or the image with strides of 1, and
  /// on this card is faster so than by plain multiplication.
  static std::optional<SplitConvolution> of(const Gpu& gpu, int multiprocessors,
                                            const Convolution& c);

  size_t scratch_bytes() const;
  void launch(const Launch& launch, const split::Kernels& kernels) const;

 private:
  explicit SplitConvolution(const Convolution& c);
  split::Work work_for(int64_t rows) const;

  split::ConvolutionParameters p_{};
  /// These count panels of lines: those that have a row of the output, those of one launch, and
  /// those beyond its own that a launch's windows reach.
  int64_t rows_ = 0, piece_rows_ = 0, halo_ = 0;
  int64_t filter_panels_ = 0;
};

}  // namespace mlx_like::cuda
