// What the host passes to the kernels of a scatter. NVRTC compiles this header too.
#pragma once

#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// One update of a scatter. Sorting these brings each row's updates together, in order.
struct alignas(16) Update {
  int64_t row;
  int64_t position;
};

/// The updates that one block sorts, one to a thread.
inline constexpr int kSortedRun = 1024;

struct SortParameters {
  const int64_t* rows;
  Update* to;
  int64_t count;
};

struct MergeParameters {
  const Update* from;
  Update* to;
  int64_t count;
  int64_t run;
};

struct ScatterParameters {
  SignalParameters signal;
  void* target;
  const void* updates;
  const Update* sorted;
  int64_t count;
  int64_t width;
};

}  // namespace mlx_like::cuda
