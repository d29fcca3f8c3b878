#include "mlx_like/runtime/streams/deferred_launches.h"

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

struct Batch {
  Worker* worker = nullptr;
  uint64_t first_ticket = 0;
  size_t count = 0;
};

thread_local Batch batch;

}  // namespace

void DeferredLaunches::add(Worker& worker, uint64_t ticket) {
  if (batch.worker == nullptr) batch = {&worker, ticket};
  if (++batch.count == kLingeringRuns) flush();
}

void DeferredLaunches::flush() {
  Worker* const worker = std::exchange(batch.worker, nullptr);
  if (worker == nullptr) return;
  try {
    const BackendCall call;
    worker->queue_->flush();
  } catch (const DeviceError&) {
    worker->in_flight().die(std::make_shared<Failure>(std::current_exception()));
  }
}

void DeferredLaunches::flush_before_waiting_for(const Fence& fence) {
  if (&fence.worker() != batch.worker || fence.ticket() >= batch.first_ticket) flush();
}

}  // namespace mlx_like
