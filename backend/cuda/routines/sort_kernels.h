// What the launchers of sorts, selections and scatters share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "backend/cuda/jit/grid.h"
#include "backend/cuda/kernels/sort/parameters.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

struct Rows {
  int64_t total() const { return count * length; }

  int64_t count;
  int64_t length;
};

/// Those along the operand's last axis.
Rows rows_of(const RoutineStep::Operand& operand, const Arguments& arguments);

/// For a step that sorts whole rows.
RowSortParameters sort_parameters(const RoutineStep& step, const Arguments& arguments);

/// The kernels of kernels/sort. Those marked take a flag, which for a search says whether it passes
/// equal elements, and otherwise whether there are positions.
enum class SortKernel : uint8_t {
  counting,
  network,
  in_block,  ///< flag
  tiles,
  merge,
  histogram,
  pass,  ///< flag
  tally,
  select,
  others,  ///< flag
  search,  ///< flag
};

std::string sort_source(SortKernel kernel, Dtype dtype, bool flag = false);

Grid network_grid(Rows rows, Dtype dtype);

/// For a kernel whose blocks sort in their shared memory.
Grid radix_grid(uint32_t blocks, Dtype dtype, bool with_positions);

/// Deals out the scratch.
struct ScratchLayout {
  /// Returns the offset of so many more bytes.
  size_t take(size_t size);

  size_t bytes = 0;
};

}  // namespace mlx_like::cuda
