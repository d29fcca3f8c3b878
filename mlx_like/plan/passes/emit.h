#pragma once

#include <vector>

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

struct PlacedStep {
  Stream stream;
  /// It numbers its buffers by BufferId.
  Work step;
  /// In the debug mode, the walk's node that it belongs to.
  std::optional<uint32_t> node;
};

/// Finishes the draft's steps: it drops every store that nothing reads, and writes each kernel as a
/// program. Equal programs are one object.
std::vector<PlacedStep> emit(Draft& draft);

}  // namespace mlx_like::plan
