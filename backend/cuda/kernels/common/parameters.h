// What the host passes to generated kernels. NVRTC compiles this header too.
#pragma once

#include "mlx_like/base/numeric_types.h"

namespace mlx_like::cuda {

inline constexpr int kWarpSize = 32;
/// The launch bound of fused kernels. It caps their registers, so any block up to this size fits.
inline constexpr int kMaxBlockThreads = 512;

/// A block that transposes squares has this many threads along each side.
inline constexpr int kTransposeSide = 16;

/// How a kernel overlaps those around it (order.cuh).
enum class Order : uint32_t {
  alone,    ///< not at all
  last,     ///< it waits for the one before, and the next starts when it ends
  after,    ///< it waits for the one before, and the next may start at once
  leading,  ///< it waits for the one before, and only then may the next start
  beside,   ///< it needs nothing that runs, back to the last leading kernel
};

/// As `Wait` in launcher.h.
struct WaitParameters {
  const uint64_t* counter;
  uint64_t value;
};

/// As `Signal` in launcher.h.
struct SignalParameters {
  uint64_t* counter;
  uint64_t value;
};

/// A row that is split over several blocks takes two launches of one kernel.
enum class Stage : uint32_t {
  whole,
  partial,  ///< each block reduces its share of the row into the scratch
  merge,    ///< reduces those results, and runs the rest of the program
};

struct Frame {
  WaitParameters wait;
  SignalParameters signal;
  char* scratch;
  /// The points of the kept axes, and of the axes that threads sweep. A program that reduces
  /// nothing is one row.
  uint64_t row_count;
  uint64_t row_length;
  uint32_t splits;
  Stage stage;
  /// Whether the inputs that the variant loads early are settled.
  uint64_t is_settled;
};

/// For n < 2^31, n / extent is (n + the high half of n × multiplier) >> shift.
struct Axis {
  uint64_t extent;
  uint32_t multiplier;
  uint32_t shift;
};

/// The host knows the counts only at run time, and fills this as a row of 64-bit words.
template <int kRank, int kOperands, int kScalars>
struct FusedParameters {
  struct Operand {
    char* origin;
    int64_t strides[kRank];
  };

  Frame frame;
  Axis axes[kRank];
  Operand operands[kOperands];
  uint64_t scalars[kScalars + 1];
};

/// The most steps that share a launch.
inline constexpr int kBatchSize = 32;

/// Independent steps of one kernel. Each takes the blocks from the last one's end up to its own.
template <class Parameters>
struct BatchParameters {
  uint32_t ends[kBatchSize];
  Parameters steps[kBatchSize];
};

}  // namespace mlx_like::cuda
