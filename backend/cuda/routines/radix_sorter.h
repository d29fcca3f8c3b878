#pragma once

#include <memory>

#include "backend/cuda/kernels/sort/parameters.h"
#include "backend/cuda/routines/clearing.h"
#include "backend/cuda/routines/sort_kernels.h"

namespace mlx_like::cuda {

/// Which results a sort has.
struct SortResults {
  bool values;
  bool positions;
};

/// Sorts rows that no block can hold, with a pass over them for each byte of the keys. It uses the
/// start of the scratch.
class RadixSorter {
 public:
  /// Starts compiling.
  RadixSorter(const Target& target, Dtype dtype, SortResults results);

  /// Only the lowest `passes` bytes of the keys may differ.
  size_t scratch_bytes(Rows rows, int passes) const;

  /// If there is a `cargo`, its words are sorted in place of the positions.
  void launch(const Launch& launch, const RowSortParameters& all, int passes,
              const uint32_t* cargo = nullptr);

 private:
  struct Layout;

  Layout layout_of(Rows rows, int passes) const;
  void count_digits(const Launch& launch, const RowSortParameters& all, int passes,
                    uint64_t* histograms);

  const int multiprocessors_;
  const Dtype dtype_;
  const SortResults results_;
  Clearing clearing_;
  const std::shared_ptr<Kernel> histogram_, pass_;
};

}  // namespace mlx_like::cuda
