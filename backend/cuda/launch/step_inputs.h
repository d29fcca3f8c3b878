#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// The parameters and buffers that a launcher reads, with the values that they last had. Most steps
/// of a plan that runs again have the same, and so launch the same kernels in the same way.
class StepInputs {
 public:
  explicit StepInputs(std::span<const Step> steps);

  /// These take the run's values, and say whether any differs from the last, or is the first.
  bool update_parameters(const Arguments& arguments);
  bool update_buffers(const Arguments& arguments);

 private:
  template <class Value>
  struct Watched {
    explicit Watched(std::vector<uint32_t> all);
    bool update(const Value* all);

    std::vector<uint32_t> numbers;
    std::vector<Value> values = {};
  };

  Watched<int64_t> parameters_;
  Watched<std::byte*> buffers_;
  const std::byte* scratch_ = nullptr;
};

}  // namespace mlx_like::cuda
