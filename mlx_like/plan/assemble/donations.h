// Lets a fused kernel store a result over an input that nobody needs afterwards.
//
// A plan lists where its steps allow that. Whether anyone else holds the input is left to each run,
// so one plan serves both cases.
#pragma once

#include <span>
#include <vector>

#include "mlx_like/runtime/tasks/segment.h"

namespace mlx_like::plan {

/// One of the buffers that a segment is given may take over another's memory.
struct Donation {
  /// Whether the kernel stores each element where it has loaded one, under these parameters.
  bool is_in_place(const Segment& segment, std::span<const int64_t> parameters) const;

  uint32_t donor;
  uint32_t heir;
  /// The step that does both, and its two operands.
  uint32_t step;
  uint16_t load;
  uint16_t store;
};

/// What the rest of the plan allows a buffer that a segment is given.
struct DonationRights {
  bool may_donate;
  bool may_inherit;
};

/// A buffer may be in several, of which a run takes at most one.
std::vector<Donation> find_donations(const Segment& segment,
                                     std::span<const DonationRights> rights);

}  // namespace mlx_like::plan
