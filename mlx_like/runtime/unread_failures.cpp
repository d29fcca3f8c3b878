#include "mlx_like/runtime/unread_failures.h"

#include "mlx_like/runtime/locks.h"

namespace mlx_like {
namespace {

constexpr size_t kMaxKept = 64;

}  // namespace

void UnreadFailures::add(FailureRef failure) {
  const auto lock = locked(Lock::unread_failures);
  keep(std::move(failure));
}

void UnreadFailures::watch(VerdictRef verdict) {
  const auto lock = locked(Lock::unread_failures);
  settle_verdicts();
  verdicts_.push_back(std::move(verdict));
}

void UnreadFailures::raise_first() {
  std::deque<FailureRef> failures;
  {
    const auto lock = locked(Lock::unread_failures);
    settle_verdicts();
    failures.swap(failures_);
  }
  for (const FailureRef& failure : failures) {
    if (!failure->was_read()) failure->raise();
  }
}

void UnreadFailures::clear() {
  const auto lock = locked(Lock::unread_failures);
  failures_.clear();
  verdicts_.clear();
}

void UnreadFailures::keep(FailureRef failure) {
  std::erase_if(failures_, [](const FailureRef& kept) { return kept->was_read(); });
  if (failures_.size() < kMaxKept) failures_.push_back(std::move(failure));
}

void UnreadFailures::settle_verdicts() {
  for (; !verdicts_.empty() && !verdicts_.front()->pending(); verdicts_.pop_front()) {
    if (verdicts_.front()->failure()) keep(verdicts_.front()->failure());
  }
}

}  // namespace mlx_like
