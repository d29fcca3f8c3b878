// Routine::fourier: unscaled discrete Fourier transforms over the last few axes. There is one
// row-major input, one output, and no parameter. Every length is at least 2.
//
// Signals are complex64, or float32 for the real kinds, whose spectra keep n / 2 + 1 of the n bins
// on the last axis. The real inverse takes any spectrum: where that holds both a bin and its mirror
// image, it ignores the part that no real signal has.
#pragma once

#include "mlx_like/runtime/routine.h"

namespace mlx_like {

/// The routine's options.
struct FourierOptions {
  /// The most axes of one transform.
  static constexpr int kMaxRank = 3;

  /// Of a run's input and output, the one that has the transform's lengths.
  const Tensor& signal(const RoutineRun& run) const {
    return inverse ? run.outputs[0] : run.inputs[0];
  }

  /// The number of axes.
  uint8_t rank;
  bool inverse;
  bool real;
};

}  // namespace mlx_like
