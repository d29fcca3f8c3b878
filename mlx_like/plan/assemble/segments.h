#pragma once

#include <vector>

#include "mlx_like/plan/passes/emit.h"
#include "mlx_like/runtime/tasks/segment.h"

namespace mlx_like::plan {

/// A segment allocates everything first and keeps its inputs to the end, so it is cut before it
/// writes more than this.
inline constexpr int64_t kMaxSegmentBytes = int64_t{256} << 20;

/// Cuts each stream's steps where it must wait for another stream, or another waits for it. Each
/// list holds the numbers of one segment's steps, and needs only earlier lists. `bytes` has the
/// size of each buffer that the plan allocates. A step's segment begins after the step that
/// `begins_after` names for it, if any.
std::vector<std::vector<size_t>> cut_into_segments(
    const std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes,
    const std::vector<std::optional<size_t>>& begins_after);

/// Lays the segment's temporaries out in its arena, so that those whose lives do not overlap share
/// memory. `bytes` has the size of each.
void lay_out_arena(Symbols& symbols, const std::vector<Sym>& bytes, Segment& segment);

}  // namespace mlx_like::plan
