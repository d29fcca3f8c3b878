#pragma once

#include <memory>
#include <optional>

#include "backend/cuda/launch/size_watch.h"
#include "backend/cuda/routines/radix_sorter.h"

namespace mlx_like::cuda {

/// Sorts rows of any number and length, by the method that suits them. It uses the start of the
/// scratch.
class RowSorter {
 public:
  /// Up to this many elements in all, a sort is at most two kernels.
  static constexpr int64_t kMaxMerged = 1 << 16;

  RowSorter(const Target& target, Dtype dtype, SortResults results);

  /// Starts compiling what such rows need.
  void warm(Rows rows);
  /// Compiles, at leisure, what rows of other lengths would need.
  void speculate_on_lengths(Rows rows);
  size_t scratch_bytes(Rows rows);
  void launch(const Launch& launch, const RowSortParameters& all);

 private:
  enum class Method : uint8_t { counting, network, in_block, merging, passes, tally };

  Method method_for(Rows rows) const;
  bool may_tally(int64_t length) const;
  void speculate(std::initializer_list<SortKernel> kernels);
  void watch_size(Rows rows);
  void sort_by_merging(const Launch& launch, const RowSortParameters& all);

  /// Without the partition, which it would keep alive.
  const Target target_;
  const Dtype dtype_;
  const int size_;
  const SortResults results_;
  std::shared_ptr<Kernel> counting_, network_, in_block_, tiles_, merge_, tally_;
  std::optional<RadixSorter> passes_;
  SizeWatch counts_, lengths_;
};

}  // namespace mlx_like::cuda
