#include "mlx_like/plan/run/index_statuses.h"

#include <algorithm>

#include "mlx_like/graph/contents.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like::plan {
namespace {

bool any_leaf_has(const Walk& walk, IndexStatusRef Contents::*status) {
  return std::ranges::any_of(
      walk.leaves, [&](uint32_t leaf) { return walk.entries[leaf].contents->*status != nullptr; });
}

}  // namespace

template <class Own>
void IndexStatuses::follow(const Walk& walk, IndexStatusRef Contents::*of_leaves, const Own& own) {
  using Code = StatusFlow::Instruction::Code;
  numbers_.resize(flow_.instructions.size() + 1);
  uint32_t* next = numbers_.data();
  for (const auto& [code, a, b, which] : flow_.instructions) {
    if (code == Code::join) {
      *++next = join(numbers_[a], numbers_[b]);
    } else if (code == Code::leaf) {
      *++next = of_leaf(walk.entries[a].contents->*of_leaves);
    } else {
      *++next = own(numbers_[a], which);
    }
  }
}

IndexStatuses IndexStatuses::of_checks(const StatusFlow& flow, const Walk& walk,
                                       std::vector<IndexCheck> checks, bool reports) {
  IndexStatuses all(flow, /*holds_notices=*/false);
  if (checks.empty() && !any_leaf_has(walk, &Contents::index_status)) return all;
  all.follow(walk, &Contents::index_status, [&](uint32_t earlier, uint32_t check) {
    Worker& checker = checks[check].fence->worker();
    const uint32_t number = all.add(
        std::make_shared<IndexStatus>(all.table_[earlier], nullptr, std::move(checks[check])));
    if (reports) checker.unread_failures().watch(all.table_[number]);
    return number;
  });
  return all;
}

IndexStatuses IndexStatuses::of_notices(const StatusFlow& flow, const Walk& walk,
                                        std::span<const IndexStatusRef> commits) {
  IndexStatuses all(flow, /*holds_notices=*/true);
  if (commits.empty() && !any_leaf_has(walk, &Contents::notice)) return all;
  all.follow(walk, &Contents::notice, [&](uint32_t earlier, uint32_t commit) {
    return all.join(earlier, all.add(commits[commit]));
  });
  return all;
}

IndexStatusRef IndexStatuses::of_commit(size_t commit) {
  if (numbers_.empty()) return nullptr;
  std::vector<uint32_t> parts;
  for (const uint32_t part : flow_.of_commit[commit]) {
    if (parts.empty() || parts.back() != numbers_[part]) parts.push_back(numbers_[part]);
  }
  std::ranges::sort(parts);
  parts.erase(std::ranges::unique(parts).begin(), parts.end());
  uint32_t number = 0;
  for (const uint32_t part : parts) number = join(number, part);
  return table_[number];
}

uint32_t IndexStatuses::of_leaf(const IndexStatusRef& status) {
  if (!status) return 0;
  if (std::exchange(last_of_leaf_, status.get()) == status.get()) return last_number_;
  const bool matters = status->pending() ||
                       (status->failure() && !(holds_notices_ && status->failure()->was_read()));
  last_number_ = matters ? add(status) : 0;
  return last_number_;
}

uint32_t IndexStatuses::join(uint32_t a, uint32_t b) {
  if (a == 0 || b == 0 || a == b) return a | b;
  if (a != last_join_.a || b != last_join_.b) last_join_ = {a, b, join_different(a, b)};
  return last_join_.both;
}

uint32_t IndexStatuses::join_different(uint32_t a, uint32_t b) {
  if (table_[a]->covers(*table_[b])) return a;
  if (table_[b]->covers(*table_[a])) return b;
  if (holds_notices_) return add(IndexStatus::of_notices(table_[a], table_[b]));
  return add(std::make_shared<IndexStatus>(table_[a], table_[b], std::nullopt));
}

uint32_t IndexStatuses::add(IndexStatusRef status) {
  table_.push_back(std::move(status));
  return static_cast<uint32_t>(table_.size() - 1);
}

}  // namespace mlx_like::plan
