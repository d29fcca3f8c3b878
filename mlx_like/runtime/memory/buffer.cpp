#include "mlx_like/runtime/memory/buffer.h"

#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/memory/pinning.h"
#include "mlx_like/runtime/memory/releases.h"
#include "mlx_like/runtime/memory/spill_state.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {

Buffer::Buffer(Place place, size_t bytes) : place_(place), bytes_(bytes) {
  if (place.kind == Place::Kind::pinned) promise_pinned(bytes);
}

Buffer::Buffer(Place place, Block block, std::shared_ptr<const void> owner)
    : Buffer(place, block.size) {
  block_ = block;
  owner_ = std::move(owner);
  shared_ = true;
}

Buffer::~Buffer() {
  if (place_.kind == Place::Kind::pinned) withdraw_pinned(bytes_);
  if (pool_ == nullptr && !owner_) return;
  if (ready_) uses_.push_back(std::move(ready_));
  if (pool_ != nullptr) {
    pool_->give_back(block_, std::move(uses_));
  } else {
    release_when_settled(std::move(uses_), std::move(owner_));
  }
}

void Buffer::read_by(Task& task) {
  task.wait_for(ready_);
  note_use(task.fence());
}

void Buffer::note_use(const FenceRef& fence) {
  const Worker& worker = fence->worker();
  for (FenceRef& use : uses_) {
    if ((&use->worker() == &worker && worker.in_order()) || use->done()) {
      use = fence;
      return;
    }
  }
  uses_.push_back(fence);
}

void Buffer::written_by(Task& task) {
  task.wait_for(ready_);
  ready_ = task.fence();
}

void Buffer::allocate(const Worker* first_user) {
  if (block_.memory != nullptr) return;
  Pool& pool = Pool::of(place_);
  block_ = pool.take(*this, first_user);
  pool_ = &pool;
}

SpillState& Buffer::spill_state() {
  if (!spill_state_) spill_state_ = std::make_unique<SpillState>();
  return *spill_state_;
}

void Buffer::attach(const Block& block) {
  pool_ = &Pool::of(place_);
  pool_->set_holder(block, this);
  block_ = block;
}

Block Buffer::detach() {
  std::exchange(pool_, nullptr)->set_holder(block_, nullptr);
  return std::exchange(block_, {});
}

void Buffer::wait() const {
  if (ready_) ready_->wait();
  if (failure()) failure()->raise();
}

const FailureRef& Buffer::failure() const {
  const bool is_lost = place_.kind != Place::Kind::host && Fork::lost_the_gpu();
  return is_lost ? Fork::gpu_failure() : failure_;
}

}  // namespace mlx_like
