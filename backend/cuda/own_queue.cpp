#include "backend/cuda/driver/green_context.h"
#include "backend/cuda/driver/stream.h"
#include "backend/cuda/jit/replay.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/sync/event_kernels.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

Target target_of(Gpu& gpu, const QueueOptions& options) {
  const auto partition = std::static_pointer_cast<GreenContext>(options.partition);
  if (!partition) return {gpu, gpu.multiprocessor_count()};
  if (&partition->gpu() != &gpu) {
    fail("new_stream", "A partition of GPU ", partition->gpu().index(),
         " cannot have a stream of GPU ", gpu.index(), ".");
  }
  return {gpu, partition->multiprocessor_count(), partition};
}

class OwnQueue final : public CudaQueue {
 public:
  OwnQueue(Gpu& gpu, const QueueOptions& options)
      : CudaQueue(target_of(gpu, options), SlotMemory::preferred),
        owned_(std::in_place, gpu, options.priority,
               target_.partition ? target_.partition->handle() : nullptr) {
    stream_ = owned_->get();
  }

  void signal(uint64_t value) override {
    EventKernels::of(gpu()).store(stream(), counter(), value);
    send_off();
  }

  void close() override {
    const ContextScope scope(gpu());
    for (std::optional<Replay>& batch : batches_) batch.reset();
    if (target_.partition) destroy_retired_graphs(gpu());
    owned_.reset();
    target_.partition.reset();
  }

 private:
  std::optional<CudaStream> owned_;
};

}  // namespace

std::unique_ptr<Queue> make_own_queue(Gpu& gpu, const QueueOptions& options) {
  return std::make_unique<OwnQueue>(gpu, options);
}

}  // namespace mlx_like::cuda
