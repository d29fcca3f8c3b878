#pragma once

#include <cstdint>

#include "mlx_like/runtime/stream.h"

namespace mlx_like {

/// The legacy default stream, which some frameworks call 0.
inline constexpr uintptr_t kLegacyStream = 1;

/// Keeps a foreign handle usable while it lives. One handle always gives the same stream, so that
/// its plans are found again.
class ForeignUse {
 public:
  ForeignUse(int device, uintptr_t handle);
  /// The handle is not touched from here on, so tasks that are still queued fail.
  ~ForeignUse();
  ForeignUse(const ForeignUse&) = delete;
  ForeignUse& operator=(const ForeignUse&) = delete;

  const Stream& stream() const { return stream_; }

  /// Hands the queued tasks to the driver.
  void flush() const;

 private:
  Stream stream_;
};

}  // namespace mlx_like
