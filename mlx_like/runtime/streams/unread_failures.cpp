#include "mlx_like/runtime/streams/unread_failures.h"

#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

constexpr size_t kMaxKept = 64;

}  // namespace

void UnreadFailures::add(FailureRef failure) {
  const auto lock = locked(Lock::unread_failures);
  keep(std::move(failure));
}

void UnreadFailures::watch(std::shared_ptr<PossibleFailure> possible) {
  const auto lock = locked(Lock::unread_failures);
  settle_watched();
  watched_.push_back(std::move(possible));
}

void UnreadFailures::raise_first() {
  std::deque<FailureRef> failures;
  {
    const auto lock = locked(Lock::unread_failures);
    settle_watched();
    failures.swap(failures_);
  }
  for (const FailureRef& failure : failures) {
    if (!failure->was_read()) failure->raise();
  }
}

void UnreadFailures::clear() {
  const auto lock = locked(Lock::unread_failures);
  failures_.clear();
  watched_.clear();
}

void UnreadFailures::keep(FailureRef failure) {
  std::erase_if(failures_, [](const FailureRef& kept) { return kept->was_read(); });
  if (failures_.size() < kMaxKept) failures_.push_back(std::move(failure));
}

void UnreadFailures::settle_watched() {
  for (; !watched_.empty() && !watched_.front()->pending(); watched_.pop_front()) {
    if (watched_.front()->failure()) keep(watched_.front()->failure());
  }
}

}  // namespace mlx_like
