#include "mlx_like/runtime/lingering.h"

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/lifecycle.h"
#include "mlx_like/runtime/worker.h"

namespace mlx_like {
namespace {

struct Batch {
  Worker* worker = nullptr;
  uint64_t first_ticket = 0;
  size_t count = 0;
};

thread_local Batch batch;

}  // namespace

void Lingering::add(Worker& worker, uint64_t ticket) {
  if (batch.worker == nullptr) batch = {&worker, ticket};
  if (++batch.count == kLingeringRuns) flush();
}

void Lingering::flush() {
  Worker* const worker = std::exchange(batch.worker, nullptr);
  if (worker == nullptr) return;
  try {
    const BackendCall call;
    worker->queue_->flush();
  } catch (const DeviceError&) {
    worker->flight().die(std::make_shared<Failure>(std::current_exception()));
  }
}

void Lingering::flush_before_waiting_for(const Fence& fence) {
  if (&fence.worker() != batch.worker || fence.ticket() >= batch.first_ticket) flush();
}

}  // namespace mlx_like
