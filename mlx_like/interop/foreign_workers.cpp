#include "mlx_like/interop/foreign_workers.h"

#include <algorithm>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/worker.h"

namespace mlx_like {
namespace {

/// Past this many, the streams of handles that are not in use are forgotten.
constexpr size_t kMaxKnownHandles = 64;

struct Known {
  int device;
  uintptr_t handle;
  Stream stream;
};

/// The most recently used comes last. It needs the scheduling lock.
const Stream& stream_for(int device, uintptr_t handle) {
  static auto* const known = new std::vector<Known>;
  const auto found = std::ranges::find_if(
      *known, [&](const Known& entry) { return entry.device == device && entry.handle == handle; });
  if (found != known->end()) {
    std::rotate(found, found + 1, known->end());
    return known->back().stream;
  }
  if (known->size() >= kMaxKnownHandles) {
    const auto unused = std::ranges::find_if(
        *known, [](const Known& entry) { return Worker::of(entry.stream).open_scopes == 0; });
    if (unused != known->end()) known->erase(unused);
  }
  known->push_back({device, handle, new_stream({Device::gpu, device}, {0, nullptr, handle})});
  return known->back().stream;
}

}  // namespace

ForeignUse::ForeignUse(int device, uintptr_t handle) {
  if (device < 0) fail("use_raw_stream", "There is no GPU number ", device, ".");
  const auto lock = locked(Lock::scheduling);
  stream_ = stream_for(device, handle == 0 ? kLegacyStream : handle);
  ++Worker::of(stream_).open_scopes;
}

ForeignUse::~ForeignUse() {
  Worker& worker = Worker::of(stream_);
  FenceRef last;
  {
    const auto lock = locked(Lock::scheduling);
    if (--worker.open_scopes > 0) return;
    last = worker.last_fence();
    worker.set_capturing(false);
  }
  try {
    if (last) worker.drive(*last, /*cancel=*/true);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the thread that is driving it finishes the job.
  }
}

void ForeignUse::flush() const {
  Worker& worker = Worker::of(stream_);
  if (const FenceRef last = worker.last_fence()) worker.drive(*last);
}

}  // namespace mlx_like
