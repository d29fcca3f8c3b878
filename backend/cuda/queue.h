#pragma once

#include <array>
#include <memory>
#include <optional>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/replay.h"
#include "backend/cuda/launch/launcher.h"
#include "backend/cuda/sync/event_pool.h"
#include "backend/cuda/sync/event_slot.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

class CudaExecutable;

/// A CUDA stream, ours or another framework's. Every queue of this backend is one.
class CudaQueue : public Queue {
 public:
  Gpu& gpu() const { return target_.gpu; }
  /// Where its kernels run.
  const Target& target() const { return target_; }
  /// Whether another framework is capturing the stream into a graph.
  bool is_capturing() const { return capturing_; }

  /// The stream, for work that is about to be given to it. This readies the calling thread for the
  /// driver, as a ContextScope does: until `leave`, or for good if the thread is the runtime's own.
  CUstream stream();

  void run(Executable& executable, const Arguments& arguments, const Sync& sync) final;
  void flush() final;
  void copy(void* to, const void* from, size_t bytes) final;
  void copy_from_peer(void* to, const void* from, int peer, size_t bytes) final;
  uint64_t reached() const final;
  std::shared_ptr<Marker> mark() override;
  void wait(const Marker& marker) final;
  void* native_handle() final { return stream_; }
  std::shared_ptr<Timestamp> timestamp() final;
  bool enter() override;
  void leave() override;
  void keep_for_capture(const std::shared_ptr<const void>& object) final;
  void wait_for_word(const uint64_t* word, uint64_t value) final;
  void wait_for_flag(const uint32_t* flag, uint32_t value) final;

 protected:
  CudaQueue(Target target, SlotMemory counter_memory);

  uint64_t* counter() const { return &counter_.device_word(gpu().index()); }
  /// Follows whatever raises the counter. Under WSL the driver may hold launches back until it is
  /// asked about them, and those who wait for the counter never ask.
  void send_off() const;
  /// The context to make current between `enter` and `leave`.
  virtual CUcontext context_to_enter() const { return gpu().context(); }

  Target target_;
  CUstream stream_ = nullptr;
  /// Whether the stream is confined to a partition that is not ours, which our graphs would escape.
  bool in_foreign_partition_ = false;
  bool has_unmarked_work_ = false;
  /// A chain of hops goes to the device as one graph, at a fraction of the cost of launching each.
  /// The graphs take turns, since one that is patched while it runs leaves a gap before its next
  /// run.
  std::array<std::optional<Replay>, 4> batches_;

 private:
  bool linger(CudaExecutable& executable, Launch launch);

  size_t batch_count_ = 0;
  /// The batch that is filling, if any run lingers.
  Replay* lingering_ = nullptr;
  EventSlot counter_;
  EventReserve markers_;
  std::optional<ContextScope> entered_;
  bool capturing_ = false;
};

/// A queue with a new stream.
std::unique_ptr<Queue> make_own_queue(Gpu& gpu, const QueueOptions& options);

/// A queue over another framework's stream.
std::unique_ptr<Queue> make_foreign_queue(Gpu& gpu, CUstream stream);

}  // namespace mlx_like::cuda
