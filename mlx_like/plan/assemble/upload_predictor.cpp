#include "mlx_like/plan/assemble/upload_predictor.h"

#include <algorithm>
#include <utility>

#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/tasks/storage.h"

namespace mlx_like::plan {
namespace {

/// After an upload that nobody read, it takes this many reads in a row to try again.
constexpr int kDoubt = 8;

}  // namespace

std::optional<Device> UploadPredictor::renew(int64_t bytes) {
  const bool is_like_the_last = std::exchange(bytes_, bytes) == bytes && !Fork::lost_the_gpu();
  const std::optional<Device> gpu = reader_ ? *reader_ : std::nullopt;
  reader_ = bytes > kMaxBytesAcrossBus ? std::make_shared<std::optional<Device>>() : nullptr;
  if (doubt_ > 0 || has_uploaded_) doubt_ = gpu ? std::max(doubt_ - 1, 0) : kDoubt;
  has_uploaded_ = gpu && is_like_the_last && doubt_ == 0;
  return has_uploaded_ ? gpu : std::nullopt;
}

}  // namespace mlx_like::plan
