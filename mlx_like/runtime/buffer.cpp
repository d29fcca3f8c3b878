#include "mlx_like/runtime/buffer.h"

#include "mlx_like/runtime/fork.h"
#include "mlx_like/runtime/releases.h"
#include "mlx_like/runtime/worker.h"

namespace mlx_like {

Buffer::~Buffer() {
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
  block_ = pool.take(bytes_, first_user);
  pool_ = &pool;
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
