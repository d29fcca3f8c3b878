#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "mlx_like/base/device.h"

namespace mlx_like::plan {

/// Foresees whether a GPU will read a result that the CPU computes. Each run of a plan replaces the
/// last run's result, as an updated weight does, and so inherits its reader. It needs the
/// scheduling lock.
class UploadPredictor {
 public:
  /// The GPU that should get a copy of the new value as soon as that is computed.
  std::optional<Device> renew(int64_t bytes);

  /// Where later evaluations note the GPU that reads the newest value. Null if it is too small to
  /// be worth foreseeing.
  const std::shared_ptr<std::optional<Device>>& reader() const { return reader_; }

 private:
  std::shared_ptr<std::optional<Device>> reader_;
  int64_t bytes_ = 0;
  bool has_uploaded_ = false;
  /// How many more values in a row must be read before the next upload.
  int doubt_ = 0;
};

}  // namespace mlx_like::plan
