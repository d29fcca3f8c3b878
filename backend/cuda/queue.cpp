#include "backend/cuda/queue.h"

#include <unistd.h>

#include <atomic>
#include <bit>
#include <utility>

#include "backend/cuda/driver/peer_access.h"
#include "backend/cuda/driver/stream.h"
#include "backend/cuda/executable.h"
#include "backend/cuda/sync/event_kernels.h"
#include "backend/cuda/sync/marker.h"
#include "backend/cuda/sync/shared_counter.h"
#include "backend/cuda/sync/timestamp.h"

namespace mlx_like::cuda {
namespace {

// The runtime keeps up to 64 of a queue's markers, and waiting threads hold a few more.
constexpr size_t kMarkersInUse = 80;

}  // namespace

CudaQueue::CudaQueue(Target target, SlotMemory counter_memory)
    : target_(std::move(target)),
      counter_(gpu(), counter_memory),
      markers_(gpu(), CudaMarker::kFlags, kMarkersInUse) {
  EventKernels::of(gpu());
}

CUstream CudaQueue::stream() {
  if (!entered_) gpu().take_thread();
  has_unmarked_work_ = true;
  flush();
  return stream_;
}

void CudaQueue::flush() {
  Replay* const batch = std::exchange(lingering_, nullptr);
  if (batch == nullptr) return;
  if (batch->size() < kLingeringRuns) {
    batch->launch_singly(stream_);
  } else {
    batch->launch(stream_);
    ++batch_count_;
  }
  send_off();
}

void CudaQueue::send_off() const {
  static const bool is_under_wsl = access("/dev/dxg", F_OK) == 0;
  // A query would end a capture. Markers report whatever error it meets.
  if (is_under_wsl && !capturing_) driver().cuStreamQuery(stream_);
}

bool CudaQueue::linger(CudaExecutable& executable, Launch launch) {
  std::optional<Replay>& batch = batches_[batch_count_ % batches_.size()];
  launch.replay = batch ? &*batch : &batch.emplace(target_);
  if (lingering_ == nullptr) launch.replay->begin_run();
  if (!executable.linger(launch)) return false;
  lingering_ = launch.replay;
  has_unmarked_work_ = true;
  return true;
}

void CudaQueue::run(Executable& executable, const Arguments& arguments, const Sync& sync) {
  Launch launch{stream_, arguments};
  if (sync.signal != 0) launch.signal = {counter(), sync.signal};
  if (sync.wait != nullptr) {
    launch.wait = {static_cast<const CudaCounter*>(sync.wait)->word(), sync.wait_value};
  }
  if (sync.may_linger && linger(static_cast<CudaExecutable&>(executable), launch)) return;
  launch.stream = stream();
  launch.may_overlap = !entered_;
  const bool may_replay = !capturing_ && !in_foreign_partition_;
  const bool raised = static_cast<CudaExecutable&>(executable).launch(launch, may_replay);
  if (sync.signal != 0 && !raised) signal(sync.signal);
  if (raised) send_off();
}

void CudaQueue::copy(void* to, const void* from, size_t bytes) {
  check(driver().cuMemcpyAsync(std::bit_cast<CUdeviceptr>(to), std::bit_cast<CUdeviceptr>(from),
                               bytes, stream()),
        "cuMemcpyAsync");
}

void CudaQueue::copy_from_peer(void* to, const void* from, int peer, size_t bytes) {
  Gpu& source = Gpu::at(peer);
  offer_peer_access(gpu(), source);
  // Unlike cuMemcpyAsync, this also takes memory that another framework has mapped for one device.
  check(driver().cuMemcpyPeerAsync(std::bit_cast<CUdeviceptr>(to), gpu().context(),
                                   std::bit_cast<CUdeviceptr>(from), source.context(), bytes,
                                   stream()),
        "cuMemcpyPeerAsync");
}

uint64_t CudaQueue::reached() const {
  return std::atomic_ref(*counter()).load(std::memory_order_acquire);
}

std::shared_ptr<Marker> CudaQueue::mark() {
  auto marker = std::make_shared<CudaMarker>(gpu(), stream());
  has_unmarked_work_ = false;
  return marker;
}

void CudaQueue::wait(const Marker& marker) {
  static_cast<const CudaMarker&>(marker).hold_back(stream());
}

std::shared_ptr<Timestamp> CudaQueue::timestamp() {
  return capturing_ ? nullptr : make_timestamp(gpu(), stream());
}

bool CudaQueue::enter() {
  entered_.emplace(context_to_enter());
  try {
    capturing_ = cuda::is_capturing(stream_);
  } catch (...) {
    entered_.reset();
    throw;
  }
  return capturing_;
}

void CudaQueue::leave() {
  capturing_ = false;
  entered_.reset();
}

void CudaQueue::keep_for_capture(const std::shared_ptr<const void>& object) {
  // The graph's kernels belong to the partition's context.
  using Kept = std::pair<std::shared_ptr<const void>, std::shared_ptr<GreenContext>>;
  give_to_captured_graph(stream_, std::make_shared<Kept>(object, target_.partition));
}

void CudaQueue::wait_for_word(const uint64_t* word, uint64_t value) {
  check(driver().cuStreamWaitValue64(stream(), std::bit_cast<CUdeviceptr>(word), value,
                                     CU_STREAM_WAIT_VALUE_GEQ),
        "cuStreamWaitValue64");
}

void CudaQueue::wait_for_flag(const uint32_t* flag, uint32_t value) {
  check(driver().cuStreamWaitValue32(stream(), std::bit_cast<CUdeviceptr>(flag), value,
                                     CU_STREAM_WAIT_VALUE_GEQ),
        "cuStreamWaitValue32");
}

}  // namespace mlx_like::cuda
