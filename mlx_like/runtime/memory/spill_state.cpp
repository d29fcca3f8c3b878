#include "mlx_like/runtime/memory/spill_state.h"

#include <atomic>
#include <utility>

namespace mlx_like {
namespace {

std::atomic<size_t> total_spilled = 0;

}  // namespace

void Moment::precede(Queue& queue) const {
  if (const std::shared_ptr<Marker> point = marker.lock(); point && !task->done())
    queue.wait(*point);
}

void Moment::wait() const {
  if (const std::shared_ptr<Marker> point = marker.lock()) point->wait();
}

void SpillState::forget_value() {
  is_volatile |= backing != nullptr;
  backing.reset();
  source.reset();
  source_writer.reset();
}

void SpillState::set_spilled(size_t bytes) {
  if (bytes != spilled_bytes_) total_spilled += bytes - std::exchange(spilled_bytes_, bytes);
}

size_t spilled_bytes() { return total_spilled; }

}  // namespace mlx_like
