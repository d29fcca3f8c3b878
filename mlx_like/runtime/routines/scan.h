// Routine::scan: the running combination of the elements along one axis.
//
// The one input is row-major, and the output has its shape and dtype. Half types accumulate in
// float32 or wider. A sum is not of bool, and a logsumexp is of an inexact dtype. No parameters.
#pragma once

#include "mlx_like/runtime/routine.h"

namespace mlx_like {

/// How two elements combine.
enum class Scan : uint8_t { sum, prod, max, min, logsumexp };

/// The routine's options.
struct ScanOptions {
  Scan kind;
  /// How many axes follow the scanned one.
  uint8_t later_axes;
  bool reverse;
  /// Whether an element is part of its own result. If not, the first result is the identity.
  bool inclusive;
};

/// The operands of a scan, as three axes.
struct ScanExtents {
  /// Merges the axes before the scanned one, and those after it.
  explicit ScanExtents(const RoutineRun& run) {
    const Shape& shape = run.inputs[0].shape;
    const size_t axis = shape.size() - 1 - run.options<ScanOptions>().later_axes;
    for (size_t i = 0; i < shape.size(); ++i) {
      (i < axis ? outer : i == axis ? length : inner) *= shape[i];
    }
  }

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

}  // namespace mlx_like
