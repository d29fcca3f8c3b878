#include "mlx_like/plan/checks.h"

#include <algorithm>
#include <bit>

namespace mlx_like::plan {
namespace {

/// A check, and a node of the walk that it applies to.
struct Source {
  IndexCheckRef check;
  uint32_t node;
};

std::vector<Source> inherited_checks(const Walk& walk) {
  std::vector<Source> sources;
  for (uint32_t node = 0; node < walk.entries.size(); ++node) {
    if (!walk.entries[node].is(Walk::kLeaf)) continue;
    for (const IndexCheckRef& check : walk.entries[node].node->contents.load()->checks) {
      const bool settled = check->fence()->done();
      if (settled && !check->failure()) continue;
      sources.push_back({check, node});
      // One known failure is enough to spoil a value.
      if (settled) break;
    }
  }
  return sources;
}

/// Turns the bits that nodes have of their own into the bits of all their ancestors.
void spread(const Walk& walk, std::vector<uint64_t>& bits) {
  for (size_t node = 0; node < bits.size(); ++node) {
    if (walk.entries[node].is(Walk::kLeaf)) continue;
    for (const NodeRef& input : walk.entries[node].node->inputs) {
      if (!input->is_literal()) bits[node] |= bits[input->walk_index];
    }
  }
}

}  // namespace

void hand_down_checks(const Plan& plan, const Walk& walk, const std::vector<StorageRef>& storages,
                      std::span<const std::unique_ptr<Contents>> results) {
  // Equal checks come together, and the inherited ones first: a cause is reported before an effect.
  std::vector<Source> sources = inherited_checks(walk);
  std::sort(sources.begin(), sources.end(),
            [](const Source& a, const Source& b) { return a.check < b.check; });
  for (const PlannedCheck& planned : plan.checks) {
    auto check = std::make_shared<IndexCheck>(storages[planned.word]->home(), planned.op,
                                              walk.parameters[planned.extent]);
    check->fence()->worker().unread_failures().watch(check);
    sources.push_back({std::move(check), planned.node});
  }

  // Each round follows up to 64 checks through the graph, one bit for each.
  std::vector<uint64_t> bits;
  for (auto next = sources.begin(); next != sources.end();) {
    bits.assign(walk.entries.size(), 0);
    SmallVector<const IndexCheckRef*, 8> checks;
    for (; next != sources.end(); ++next) {
      if (checks.empty() || *checks.back() != next->check) {
        if (checks.size() == 64) break;
        checks.push_back(&next->check);
      }
      bits[next->node] |= uint64_t{1} << (checks.size() - 1);
    }
    spread(walk, bits);
    for (size_t i = 0; i < results.size(); ++i) {
      for (uint64_t left = bits[plan.results[i].node]; left != 0; left &= left - 1) {
        results[i]->checks.push_back(*checks[std::countr_zero(left)]);
      }
    }
  }
}

}  // namespace mlx_like::plan
