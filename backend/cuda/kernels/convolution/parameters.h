// What the host passes to the kernels of convolution.cuh. NVRTC compiles this header too.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

/// The positions along the last axis that one thread makes, each time it loads a weight.
inline constexpr int kStripLength = 8;

/// The names are those of runtime/routines/convolution.h.
struct ConvolutionParameters {
  struct Axis {
    int64_t image, taps, result, stride, padding, dilation;
  };

  void* image;
  void* filter;
  void* result;
  int64_t groups, image_channels, result_channels;
  Axis axes[3];
  /// The strips of one line of the image or the result, whichever is made.
  int64_t strips;
  /// A task is a strip of one channel, or an element of the filter. Its terms are the taps, or the
  /// result's positions, and are cut into shares. A thread does one share of one task.
  int64_t tasks, terms, shares, share_terms;
  /// With several shares, their sums: for each, an array of `elements` accumulators.
  void* partials;
  int64_t elements;
};

struct AddSharesParameters {
  const void* partials;
  void* out;
  int64_t shares, elements;
};

}  // namespace mlx_like::cuda
