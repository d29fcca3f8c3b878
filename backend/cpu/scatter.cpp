#include "backend/cpu/scatter.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "backend/cpu/loops/loops.h"
#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

/// The fewest elements that repay a thread.
constexpr int64_t kTaskElements = 1 << 16;
/// Each thread reads every row number, so narrower rows leave too little to share.
constexpr int64_t kSharedWidth = 16;

Reduction reduction_of(Combine combine) {
  switch (combine) {
    case Combine::add:
      return Reduction::sum;
    case Combine::multiply:
      return Reduction::prod;
    case Combine::maximum:
      return Reduction::max;
    default:
      return Reduction::min;
  }
}

class Scatter {
 public:
  Scatter(const ScatterStep& step, const Arguments& arguments)
      : combine_(step.combine),
        dtype_(step.dtype),
        count_(arguments[step.count]),
        width_(arguments[step.width]),
        row_bytes_(width_ * size_of(dtype_)),
        target_(arguments.origin(step.target, dtype_)),
        updates_(arguments.origin(step.updates, dtype_)),
        rows_(reinterpret_cast<const int64_t*>(arguments.origin(step.rows, int64))) {}

  /// Applies, in order, the updates of the target's rows from `first` up to `last`.
  void run(int64_t first, int64_t last) const {
    if (combine_ == Combine::replace) {
      for_each_update(first, last, [this](int64_t row, const std::byte* update) {
        std::memcpy(target_row(row), update, row_bytes_);
      });
    } else if (is_half(dtype_)) {
      run_in_float32(first, last);
    } else {
      const auto merge = best_loops().reducer(reduction_of(combine_), dtype_).merge;
      for_each_update(first, last, [&](int64_t row, const std::byte* update) {
        merge(target_row(row), update, width_);
      });
    }
  }

 private:
  std::byte* target_row(int64_t row) const { return target_ + row * row_bytes_; }

  template <class Apply>
  void for_each_update(int64_t first, int64_t last, const Apply& apply) const {
    for (int64_t i = 0; i < count_; ++i) {
      if (rows_[i] >= first && rows_[i] < last) apply(rows_[i], updates_ + i * row_bytes_);
    }
  }

  void run_in_float32(int64_t first, int64_t last) const {
    const Loops& loops = best_loops();
    const auto merge = loops.reducer(reduction_of(combine_), float32).merge;
    const Loop widen = loops.cast(dtype_, float32);
    std::unordered_map<int64_t, size_t> start_of_row;
    std::vector<float> totals;
    std::vector<float> wide_update(width_);
    for_each_update(first, last, [&](int64_t row, const std::byte* update) {
      const auto [entry, is_new] = start_of_row.try_emplace(row, totals.size());
      if (is_new) {
        totals.resize(totals.size() + width_);
        widen(&totals[entry->second], target_row(row), nullptr, nullptr, width_);
      }
      widen(wide_update.data(), update, nullptr, nullptr, width_);
      merge(&totals[entry->second], wide_update.data(), width_);
    });
    for (const auto& [row, start] : start_of_row) {
      loops.cast(float32, dtype_)(target_row(row), &totals[start], nullptr, nullptr, width_);
    }
  }

  Combine combine_;
  Dtype dtype_;
  int64_t count_;
  size_t width_;
  size_t row_bytes_;
  std::byte* target_;
  const std::byte* updates_;
  const int64_t* rows_;
};

}  // namespace

void run_scatter(const ScatterStep& step, const Arguments& arguments) {
  const Scatter scatter(step, arguments);
  const int64_t width = arguments[step.width];
  const int64_t height = arguments[step.height];
  const int64_t worthwhile =
      std::min(arguments[step.count] * width / kTaskElements, width / kSharedWidth);
  const int64_t tasks = std::clamp<int64_t>(worthwhile, 1, thread_count());
  // A row belongs to one thread, which keeps its updates in order.
  parallel_for(height, ceil_div(height, tasks),
               [&scatter](int64_t first, int64_t last) { scatter.run(first, last); });
}

}  // namespace mlx_like::cpu
