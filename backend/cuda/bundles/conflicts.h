#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// Which of a few steps must keep their order. As with `Overlaps`, one run's buffers stand for all.
class Conflicts {
 public:
  /// The steps outlive it.
  Conflicts(std::span<const Step> steps, const Arguments& arguments);

  /// Whether the later step must wait for the earlier one, with these parameters.
  bool between(size_t earlier, size_t later, const Arguments& arguments) const;

 private:
  enum class Kind : uint8_t {
    none,
    /// Both are fused steps that store to one buffer, as the pieces of a concatenation do.
    same_target,
    certain,
  };

  std::span<const Step> steps_;
  /// A row for each later step.
  std::vector<Kind> kinds_;
};

}  // namespace mlx_like::cuda
