#pragma once

#include "backend/cuda/kernels/thin/parameters.h"

namespace mlx_like::cuda::thin {

/// A block's rows of the large matrix, up to kHeight. If they are gathered, there may be none.
template <bool kIsGathered, int kHeight>
class Rows {
 public:
  __forceinline__ Rows(const Grouping& grouping, int64_t all, uint32_t number)
      : grouping_(grouping) {
    const int64_t first = int64_t{number} * kHeight;
    group_ = kIsGathered ? grouping.groups[number]
                         : projection::RowGroup{0, first, min(all - first, int64_t{kHeight})};
  }

  int count() const { return static_cast<int>(group_.count); }
  /// Where their matrix of floats starts.
  int64_t matrix_offset() const { return group_.matrix * grouping_.matrix_stride; }

  int64_t operator[](int i) const {
    return kIsGathered ? grouping_.order[group_.first + i] : group_.first + i;
  }
  /// One that does not exist repeats the last.
  int64_t clamped(int i) const { return (*this)[min(i, count() - 1)]; }

 private:
  const Grouping& grouping_;
  projection::RowGroup group_;
};

}  // namespace mlx_like::cuda::thin
