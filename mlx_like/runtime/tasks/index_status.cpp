#include "mlx_like/runtime/tasks/index_status.h"

#include <unordered_set>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/debug.h"
#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

FailureRef failure_of(const IndexCheck& check) {
  if (!check.fence->done()) return check.fence->worker().in_flight().cause_of_death();
  // A kernel that did not run has passed its own failure to the values.
  if (check.word->failure()) return nullptr;
  const auto& status = *reinterpret_cast<const StatusWord*>(check.word->memory());
  if (status.failed == 0) return nullptr;
  if (check.extent == debug::kNanCheck) {
    return std::make_shared<Failure>(std::make_exception_ptr(std::runtime_error(
        concat('[', check.op, "] The result has a NaN, and no input has one."))));
  }
  if (check.extent == IndexCheck::kOfMembers) {
    return std::make_shared<Failure>(std::make_exception_ptr(
        IndexError(concat('[', check.op, "] The input of rank ", status.index,
                          " depends on an index that is out of range."))));
  }
  const std::string index =
      check.is_unsigned ? concat(static_cast<uint64_t>(status.index)) : concat(status.index);
  return std::make_shared<Failure>(std::make_exception_ptr(
      IndexError(concat('[', check.op, "] Index ", index, " is out of range for an axis of extent ",
                        check.extent, "."))));
}

}  // namespace

IndexStatusRef IndexStatus::of_update(IndexStatusRef indices,
                                      std::shared_ptr<PossibleFailure> outcome) {
  auto status = std::make_shared<IndexStatus>(std::move(indices), nullptr, std::nullopt);
  status->outcome_ = std::move(outcome);
  return status;
}

IndexStatusRef IndexStatus::of_notices(IndexStatusRef first, IndexStatusRef second) {
  auto status = std::make_shared<IndexStatus>(std::move(first), std::move(second), std::nullopt);
  status->prefers_unread_ = true;
  return status;
}

// A chain may be as long as a graph, so it is taken apart without recursion.
IndexStatus::~IndexStatus() {
  static thread_local std::vector<IndexStatusRef>* doomed = nullptr;
  std::vector<IndexStatusRef> own;
  std::vector<IndexStatusRef>& list = doomed != nullptr ? *doomed : own;
  for (IndexStatusRef& earlier : earlier_) {
    if (earlier) list.push_back(std::move(earlier));
  }
  if (doomed != nullptr) return;
  doomed = &own;
  while (!own.empty()) {
    const IndexStatusRef next = std::move(own.back());
    own.pop_back();
  }
  doomed = nullptr;
}

FenceRef IndexStatus::pending() {
  const auto lock = locked(Lock::index_statuses);
  SmallVector<IndexStatus*, 8> open{this};
  while (!open.empty()) {
    IndexStatus& index_status = *open.back();
    if (index_status.check_ && !index_status.check_->fence->settled())
      return index_status.check_->fence;
    if (index_status.outcome_) {
      if (FenceRef fence = index_status.outcome_->pending()) return fence;
    }
    const size_t depth = open.size();
    for (const IndexStatusRef& earlier : index_status.earlier_) {
      if (earlier && !earlier->known_ && open.size() == depth) open.push_back(earlier.get());
    }
    if (open.size() > depth) continue;
    index_status.conclude();
    open.pop_back();
  }
  return nullptr;
}

const FailureRef& IndexStatus::wait() {
  while (const FenceRef fence = pending()) fence->wait();
  return failure_;
}

bool IndexStatus::covers(const IndexStatus& other) {
  const auto lock = locked(Lock::index_statuses);
  return this == &other || earlier_[0].get() == &other || earlier_[1].get() == &other;
}

IndexStatus::Parts IndexStatus::split(const IndexStatusRef& status) {
  Parts parts;
  std::unordered_set<const void*> seen{nullptr};
  const auto lock = locked(Lock::index_statuses);
  for (std::vector open{&status}; !open.empty();) {
    const IndexStatusRef& next = *open.back();
    open.pop_back();
    if (!seen.insert(next.get()).second) continue;
    if (next->failure_)
      parts.on_host = std::make_shared<IndexStatus>(parts.on_host, next, std::nullopt);
    for (const IndexStatusRef& earlier : next->earlier_) open.push_back(&earlier);
    const std::optional<IndexCheck>& check = next->check_;
    if (!check || !seen.insert(check->word.get()).second) continue;
    if (check->fence->worker().on_gpu() && !check->fence->settled()) {
      parts.words.push_back(check->word);
    } else {
      parts.on_host = std::make_shared<IndexStatus>(parts.on_host, nullptr, check);
    }
  }
  return parts;
}

void IndexStatus::conclude() {
  if (std::exchange(known_, true)) return;
  for (IndexStatusRef& earlier : earlier_) {
    if (prefers_unread_ && failure_ && failure_->was_read()) failure_.reset();
    if (earlier && !failure_) failure_ = earlier->failure_;
    earlier.reset();
  }
  if (check_ && !failure_) failure_ = failure_of(*check_);
  if (outcome_ && !failure_) failure_ = outcome_->failure();
  check_.reset();
  outcome_.reset();
}

}  // namespace mlx_like
