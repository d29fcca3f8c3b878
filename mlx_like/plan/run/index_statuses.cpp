#include "mlx_like/plan/run/index_statuses.h"

#include <algorithm>

#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/ties.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like::plan {
namespace {

bool any_leaf_has(const Walk& walk, IndexStatusRef Contents::*status) {
  return std::ranges::any_of(
      walk.leaves, [&](uint32_t leaf) { return walk.entries[leaf].contents->*status != nullptr; });
}

}  // namespace

IndexStatuses IndexStatuses::of_checks(const Walk& walk, std::vector<NodeCheck> checks,
                                       const std::vector<bool>& is_rolled_back, bool reports) {
  IndexStatuses all(/*holds_notices=*/false);
  if (checks.empty() && !any_leaf_has(walk, &Contents::index_status)) return all;

  auto next = checks.begin();
  all.numbers_.reserve(walk.entries.size());
  for (const Walk::Entry& entry : walk.entries) {
    const size_t position = all.numbers_.size();
    uint32_t number = 0;
    if (entry.is(Walk::kLeaf)) {
      number = all.of_leaf(entry.contents->index_status);
    } else if (!is_rolled_back.empty() && is_rolled_back[position]) {
      number = all.of_input(entry.node->inputs[1]);
    } else if (!entry.is_empty) {
      number = all.of_inputs(walk.inputs_of(entry));
    }
    for (; next != checks.end() && next->node == position; ++next) {
      Worker& checker = next->check.fence->worker();
      number = all.add(
          std::make_shared<IndexStatus>(all.table_[number], nullptr, std::move(next->check)));
      if (reports) checker.unread_failures().watch(all.table_[number]);
    }
    all.numbers_.push_back(number);
  }
  return all;
}

IndexStatuses IndexStatuses::of_notices(const Walk& walk, std::span<const NodeStatus> commits) {
  IndexStatuses all(/*holds_notices=*/true);
  if (commits.empty() && !any_leaf_has(walk, &Contents::notice)) return all;

  auto next = commits.begin();
  all.numbers_.reserve(walk.entries.size());
  for (const Walk::Entry& entry : walk.entries) {
    const Node& node = *entry.node;
    uint32_t number = 0;
    if (entry.is(Walk::kLeaf)) {
      number = all.of_leaf(entry.contents->notice);
    } else if (node.primitive == &primitives::committed) {
      number = all.of_input(node.inputs[1]);
    } else {
      number = all.of_inputs(walk.inputs_of(entry));
    }
    if (next != commits.end() && next->node == all.numbers_.size()) {
      const uint32_t own = all.add((next++)->status);
      number = all.join(number, own);
    }
    all.numbers_.push_back(number);
  }
  return all;
}

IndexStatusRef IndexStatuses::of_update(const Node& commit) {
  if (numbers_.empty()) return nullptr;
  std::vector<uint32_t> parts;
  for (const NodeRef& tentative : commit.inputs) {
    if (tentative->contents.load() == nullptr) parts.push_back(of_input(tentative->inputs[0]));
  }
  std::ranges::sort(parts);
  parts.erase(std::ranges::unique(parts).begin(), parts.end());
  uint32_t number = 0;
  for (const uint32_t part : parts) number = join(number, part);
  return table_[number];
}

uint32_t IndexStatuses::of_input(const NodeRef& input) const {
  return input->is_literal() ? 0 : numbers_[input->walk_index];
}

uint32_t IndexStatuses::of_inputs(std::span<const uint32_t> inputs) {
  uint32_t number = 0;
  for (const uint32_t input : inputs) number = join(number, numbers_[input]);
  return number;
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
  if (a == 0 || a == b) return b;
  if (b == 0 || table_[a]->covers(*table_[b])) return a;
  if (table_[b]->covers(*table_[a])) return b;
  if (holds_notices_) return add(IndexStatus::of_notices(table_[a], table_[b]));
  return add(std::make_shared<IndexStatus>(table_[a], table_[b], std::nullopt));
}

uint32_t IndexStatuses::add(IndexStatusRef status) {
  table_.push_back(std::move(status));
  return static_cast<uint32_t>(table_.size() - 1);
}

}  // namespace mlx_like::plan
