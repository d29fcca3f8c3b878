#include "mlx_like/runtime/backlog.h"

#include <algorithm>

#include "mlx_like/runtime/streams/waits_for.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

using namespace std::chrono_literals;

// A stream that stands still so long may be in a host call that waits for this very caller.
constexpr Clock::duration kPatience = 1s;
// A wait that is any shorter never runs the interrupt check.
constexpr Clock::duration kSlice = 60ms;

// Waiting a little longer spares the next few calls a wait of their own.
constexpr uint64_t kHeadroom = 64;

void let_catch_up(Worker& worker, uint64_t ticket) {
  const HostCounter& progress = worker.progress();
  Clock::time_point moved_at = Clock::now();
  for (uint64_t seen = progress.value(); seen < ticket;) {
    if (worker.stalled_before == seen + 1 || is_held_by_event(worker, seen + 1)) return;
    progress.wait(ticket, Clock::now() + kSlice);
    if (std::exchange(seen, progress.value()) != progress.value()) {
      moved_at = Clock::now();
    } else if (Clock::now() - moved_at > kPatience) {
      worker.stalled_before = seen + 1;
    }
  }
}

}  // namespace

void Backlog::add(const std::shared_ptr<Fence>& fence) {
  Worker& worker = fence->worker();
  if (worker.is_shared()) return shared_.push_back(fence);
  if (std::ranges::find(seen_, &worker) != seen_.end()) return;
  seen_.push_back(&worker);
  const uint64_t earlier = fence->ticket() - 1;
  if (earlier > worker.progress().value() + kMaxBacklog && !is_runtime_thread()) {
    crowded_.push_back({worker.shared_from_this(), earlier - kMaxBacklog + kHeadroom});
  }
}

void Backlog::wait() {
  const auto shared = std::move(shared_);
  try {
    for (const FenceRef& fence : shared) {
      if (fence->worker().is_foreign) fence->worker().drive(*fence);
      fence->wait_submitted();
    }
  } catch (...) {
    // Nobody else would hand these over, and their handles may not outlive this call.
    for (const FenceRef& fence : shared) {
      if (!fence->worker().is_foreign) continue;
      fence->cancel();
      fence->worker().drive_cancelled();
    }
    throw;
  }
  // Left for a reader to find, this would surface only after the graph had been built without it.
  for (const FenceRef& fence : shared) {
    if (fence->is_being_captured() && fence->failure()) fence->failure()->raise();
  }
  for (const Crowded& crowded : std::exchange(crowded_, {})) {
    let_catch_up(*crowded.worker, crowded.ticket);
  }
}

}  // namespace mlx_like
