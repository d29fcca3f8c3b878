#include "mlx_like/runtime/streams/parking.h"

#include <algorithm>
#include <array>
#include <limits>

#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/host/lifecycle.h"

namespace mlx_like {
namespace {

/// The most CPU tasks that one park waits for.
constexpr uint64_t kMaxCertainTasks = 8;

/// There is a place for each stream that may be parked, with the fence of its newest parked task.
bool take_place(const FenceRef& fence) {
  static auto* const places = new std::array<FenceRef, kMaxParkedStreams>;
  const auto lock = locked(Lock::waits);
  FenceRef* chosen = nullptr;
  for (FenceRef& place : *places) {
    if (place && &place->worker() == &fence->worker()) {
      chosen = &place;
      break;
    }
    if (!place || place->settled()) chosen = &place;
  }
  if (chosen != nullptr) *chosen = fence;
  return chosen != nullptr;
}

bool waits_only_for(const Task& task, const Worker& gpu) {
  return std::ranges::all_of(task.waits(), [&](const FenceRef& fence) {
    return (&fence->worker() == &gpu && fence->submitted()) ||
           (fence->done() && !fence->is_being_captured());
  });
}

}  // namespace

std::shared_ptr<SharedCounter> Parking::try_park(Task& task, const Fence& input) {
  Worker& cpu = input.worker();
  Worker& gpu = task.worker();
  if (gpu.uncertain_through_ != 0 && gpu.in_flight().reached() < gpu.uncertain_through_)
    return nullptr;
  gpu.uncertain_through_ = 0;
  if (!task.is_warm() || !make_certain(cpu, input.ticket(), gpu)) return nullptr;
  std::shared_ptr<SharedCounter> counter = counter_of(cpu, gpu);
  if (!counter || input.submitted() || !take_place(task.fence())) return nullptr;
  count(Counter::parks);
  return counter;
}

bool Parking::make_certain(Worker& cpu, uint64_t ticket, const Worker& gpu) {
  std::unique_lock lock(cpu.mutex_);
  while (true) {
    const uint64_t submitted = cpu.progress_.value();
    if (cpu.certain_through_ > submitted && cpu.certain_for_ != &gpu) return false;
    const uint64_t next = std::max(cpu.certain_through_, submitted) + 1;
    if (next > ticket) return true;
    if (ticket - next >= kMaxCertainTasks) return false;

    const uint64_t front = cpu.last_ticket_ + 1 - cpu.slots_.size();
    Task* task = cpu.slots_[next - front].task.get();
    if (task == nullptr || !task->is_brief() || !waits_only_for(*task, gpu) || !task->try_claim()) {
      return false;
    }
    // The claim keeps the task from running, and so from ending, while the lock is free.
    lock.unlock();
    bool reserved = false;
    {
      const BackendCall call;
      reserved = task->reserve();
    }
    lock.lock();
    if (reserved) {
      cpu.certain_through_ = next;
      cpu.certain_for_ = &gpu;
    }
    task->release_claim();
    if (!reserved) return false;
  }
}

std::shared_ptr<SharedCounter> Parking::counter_of(Worker& cpu, const Worker& gpu) {
  if (cpu.published_counter_ == nullptr) {
    const BackendCall call;
    std::shared_ptr<SharedCounter> made = gpu.backend().make_counter(gpu.device.index);
    if (!made) return nullptr;
    const std::lock_guard lock(cpu.mutex_);
    if (!cpu.counter_) {
      cpu.counter_ = std::move(made);
      cpu.counter_gpu_ = gpu.device.index;
      // Either the worker sees the counter, or this sees its progress.
      cpu.published_counter_ = cpu.counter_.get();
      cpu.counter_->raise(cpu.progress_.value());
    }
  }
  return cpu.counter_gpu_ == gpu.device.index ? cpu.counter_ : nullptr;
}

void Parking::release_all() {
  for (const std::shared_ptr<Worker>& worker : Worker::all()) {
    if (SharedCounter* counter = worker->published_counter_) {
      counter->raise(std::numeric_limits<uint64_t>::max());
    }
  }
}

}  // namespace mlx_like
