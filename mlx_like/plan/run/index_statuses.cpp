#include "mlx_like/plan/run/index_statuses.h"

#include <algorithm>

#include "mlx_like/graph/contents.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like::plan {

IndexStatuses::IndexStatuses(const Walk& walk, std::vector<NodeCheck> checks) {
  const auto has_index_status = [](const Walk::Entry& entry) {
    return entry.is(Walk::kLeaf) && entry.node->contents.load()->index_status;
  };
  if (checks.empty() && std::ranges::none_of(walk.entries, has_index_status)) return;

  auto next = checks.begin();
  numbers_.reserve(walk.entries.size());
  for (const Walk::Entry& entry : walk.entries) {
    uint32_t number = 0;
    if (entry.is(Walk::kLeaf)) {
      number = of_leaf(*entry.node);
    } else if (element_count(entry.node->shape) > 0) {
      for (const NodeRef& input : entry.node->inputs) {
        if (!input->is_literal()) number = join(number, numbers_[input->walk_index]);
      }
    }
    for (; next != checks.end() && next->node == numbers_.size(); ++next) {
      Worker& checker = next->check.fence->worker();
      number = add(std::make_shared<IndexStatus>(table_[number], nullptr, std::move(next->check)));
      checker.unread_failures().watch(table_[number]);
    }
    numbers_.push_back(number);
  }
}

uint32_t IndexStatuses::of_leaf(const Node& leaf) {
  const IndexStatusRef& index_status = leaf.contents.load()->index_status;
  if (!index_status || (!index_status->pending() && !index_status->failure())) return 0;
  return add(index_status);
}

uint32_t IndexStatuses::join(uint32_t a, uint32_t b) {
  if (a == 0 || a == b) return b;
  if (b == 0 || table_[a]->covers(*table_[b])) return a;
  if (table_[b]->covers(*table_[a])) return b;
  return add(std::make_shared<IndexStatus>(table_[a], table_[b], std::nullopt));
}

uint32_t IndexStatuses::add(IndexStatusRef index_status) {
  table_.push_back(std::move(index_status));
  return static_cast<uint32_t>(table_.size() - 1);
}

}  // namespace mlx_like::plan
