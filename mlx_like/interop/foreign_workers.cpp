#include "mlx_like/interop/foreign_workers.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

/// Past this many, the streams of handles that are not in use are forgotten.
constexpr size_t kMaxKnownHandles = 64;

/// Dropped loans wait for a point on their stream, which is pushed for this many bytes at once.
constexpr size_t kBytesWorthAPoint = size_t{1} << 20;

/// It names a different stream on each thread.
constexpr uintptr_t kPerThreadStream = 2;

struct Known {
  int device;
  uintptr_t handle;
  std::optional<std::thread::id> thread;
  Stream stream;
};

/// The most recently used comes last. It needs the scheduling lock.
const Stream& stream_for(int device, uintptr_t handle) {
  static auto* const known = new std::vector<Known>;
  std::optional<std::thread::id> thread;
  if (handle == kPerThreadStream) thread = std::this_thread::get_id();
  const auto found = std::ranges::find_if(*known, [&](const Known& entry) {
    return entry.device == device && entry.handle == handle && entry.thread == thread;
  });
  if (found != known->end()) {
    std::rotate(found, found + 1, known->end());
    return known->back().stream;
  }
  if (known->size() >= kMaxKnownHandles) {
    const auto unused = std::ranges::find_if(
        *known, [](const Known& entry) { return Worker::of(entry.stream).open_scopes == 0; });
    if (unused != known->end()) known->erase(unused);
  }
  known->push_back(
      {device, handle, thread, new_stream({Device::gpu, device}, {0, nullptr, handle})});
  Worker::of(known->back().stream).only_thread = thread;
  return known->back().stream;
}

}  // namespace

ForeignUse::ForeignUse(int device, uintptr_t handle) {
  if (device < 0) fail("use_raw_stream", "There is no GPU number ", device, ".");
  const auto lock = locked(Lock::scheduling);
  stream_ = stream_for(device, handle == 0 ? kLegacyStream : handle);
  Worker& worker = Worker::of(stream_);
  ++worker.open_scopes;
  if (worker.bytes_behind_point >= kBytesWorthAPoint) {
    worker.bytes_behind_point = 0;
    worker.push(std::move(worker.next_point));
  }
}

ForeignUse::~ForeignUse() {
  Worker& worker = Worker::of(stream_);
  {
    const auto lock = locked(Lock::scheduling);
    if (--worker.open_scopes > 0) return;
    worker.cancel_queued();
  }
  worker.drive_cancelled();
  worker.set_capturing(false);
}

void ForeignUse::flush() const {
  Worker& worker = Worker::of(stream_);
  if (const FenceRef last = worker.last_fence()) worker.drive(*last);
}

}  // namespace mlx_like
