#pragma once

#include <span>
#include <vector>

#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// What steps that run back to back allow. It holds for every run, since the same buffers
/// always share memory. A store over its own input (plan/assemble/donations.h) comes and goes, but
/// its step needs the results of that input's other readers.
struct Overlaps {
  /// A bundle counts as one step.
  Overlaps(std::span<const std::span<const Step>> units, const Arguments& arguments);

  /// One past the last of the steps that may run side by side with this one, which follow it.
  size_t end_of_group(size_t step) const;

  /// For each step, whether it may run beside those before it, back to the last that may not.
  std::vector<bool> beside;
  /// For each buffer, whether any of the steps writes it.
  std::vector<bool> written;
};

}  // namespace mlx_like::cuda
