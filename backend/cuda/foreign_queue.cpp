#include <bit>

#include "backend/cuda/driver/green_context.h"
#include "backend/cuda/driver/stream.h"
#include "backend/cuda/queue.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

class ForeignQueue final : public CudaQueue {
 public:
  ForeignQueue(Gpu& gpu, CUstream stream)
      : CudaQueue({gpu, gpu.multiprocessor_count()}, SlotMemory::pinned) {
    stream_ = stream;
  }

  void signal(uint64_t value) override {
    check(driver().cuStreamWriteValue64(stream(), std::bit_cast<CUdeviceptr>(counter()), value,
                                        CU_STREAM_WRITE_VALUE_DEFAULT),
          "cuStreamWriteValue64");
    send_off();
  }

  std::shared_ptr<Marker> mark() override { return last_marker_ = CudaQueue::mark(); }

  void close() override { last_marker_.reset(); }

  bool enter() override {
    // Asking a capturing stream who it is may invalidate the capture.
    if (CudaQueue::enter()) return true;
    try {
      if (const unsigned long long id = id_of(stream_); id != stream_id_) {
        meet_new_stream();
        stream_id_ = id;
      }
    } catch (...) {
      CudaQueue::leave();
      throw;
    }
    return false;
  }

  void leave() override {
    try {
      // By the next `enter` the stream may be gone, and only a marker can tell when its work ends.
      if (has_unmarked_work_ && !is_capturing()) mark();
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): markers report a dead device.
    }
    has_unmarked_work_ = false;
    CudaQueue::leave();
  }

 private:
  // A default stream is that of the thread's context, which may be a green one.
  CUcontext context_to_enter() const override {
    CUcontext primary = gpu().context();
    if (!is_default_stream(stream_)) return primary;
    CUcontext current = current_context();
    if (current == primary || current == nullptr) return primary;
    return &Gpu::of(current) == &gpu() ? current : primary;
  }

  void meet_new_stream() {
    CUcontext context = nullptr;
    CUgreenCtx green = nullptr;
    check(driver().cuStreamGetCtx_v2(stream_, &context, &green), "cuStreamGetCtx");
    if (context != gpu().context()) refuse(context);
    in_foreign_partition_ = green != nullptr;
    target_.multiprocessors =
        in_foreign_partition_ ? multiprocessor_count_of(green) : gpu().multiprocessor_count();
    if (last_marker_) wait(*last_marker_);
  }

  [[noreturn]] void refuse(CUcontext context) const {
    const auto handle = std::bit_cast<uintptr_t>(stream_);
    if (const Gpu& owner = Gpu::of(context); &owner != &gpu()) {
      fail("cuda", "The stream with handle ", handle, " belongs to GPU ", owner.index(),
           ", not to GPU ", gpu().index(), ". Name the device that it was created on.");
    }
    fail("cuda", "The stream with handle ", handle, " belongs to a context from cuCtxCreate. ",
         "Create it in the primary context of GPU ", gpu().index(), ", or in a green context.");
  }

  std::optional<unsigned long long> stream_id_;
  std::shared_ptr<Marker> last_marker_;
};

}  // namespace

std::unique_ptr<Queue> make_foreign_queue(Gpu& gpu, CUstream stream) {
  return std::make_unique<ForeignQueue>(gpu, stream);
}

}  // namespace mlx_like::cuda
