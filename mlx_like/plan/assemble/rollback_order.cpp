#include "mlx_like/plan/assemble/rollback_order.h"

#include <algorithm>
#include <unordered_map>

namespace mlx_like::plan {
namespace {

/// For each buffer, the last step that writes it and the first that reads it.
struct Touches {
  std::vector<std::optional<size_t>> writer;
  std::vector<std::optional<size_t>> reader;

  Touches(const Draft& draft, const std::vector<PlacedStep>& steps)
      : writer(draft.buffers.size()), reader(draft.buffers.size()) {
    for (size_t step = 0; step < steps.size(); ++step) {
      for_each_access(steps[step].step, [&](const Access& access, Use use) {
        if (use != Use::read) {
          writer[access.buffer] = step;
        } else if (!reader[access.buffer]) {
          reader[access.buffer] = step;
        }
      });
    }
  }
};

}  // namespace

void settle_checks(Draft& draft, const std::vector<PlacedStep>& steps) {
  if (draft.checks.empty()) return;
  const Touches touches(draft, steps);
  std::erase_if(draft.checks,
                [&](const PlannedCheck& check) { return !touches.writer[check.word]; });
  if (draft.commits.empty()) return;
  std::unordered_map<uint32_t, SmallVector<uint32_t>> firsts;
  for (uint32_t number = 0; number < draft.checks.size(); ++number) {
    PlannedCheck& check = draft.checks[number];
    if (!check.indices) continue;
    SmallVector<uint32_t>& earlier = firsts[*check.indices];
    const auto* const same = std::ranges::find_if(earlier, [&](uint32_t other) {
      return draft.symbols.equal(draft.checks[other].extent, check.extent);
    });
    if (same == earlier.end()) {
      earlier.push_back(number);
    } else {
      check.repeats = *same;
    }
  }
}

bool reads_committed_values(const Draft& draft, const std::vector<PlacedStep>& steps) {
  if (draft.commits.empty()) return false;
  const Touches touches(draft, steps);
  return std::ranges::any_of(draft.commits, [&](const Commit& commit) {
    return std::ranges::any_of(commit.rollbacks, [&](const Rollback& rollback) {
      return touches.reader[rollback.target].has_value();
    });
  });
}

std::optional<RollbackOrder> RollbackOrder::of(const Draft& draft,
                                               const std::vector<PlacedStep>& steps) {
  RollbackOrder order;
  order.of_reader.resize(steps.size());
  if (draft.commits.empty()) return order;
  order.of_buffer.resize(draft.buffers.size());
  const Touches touches(draft, steps);
  std::optional<size_t> last_check;
  auto check = draft.checks.begin();
  for (const Commit& commit : draft.commits) {
    for (; check != draft.checks.end() && check->node < commit.node; ++check) {
      if (!check->repeats) last_check = std::max(last_check, touches.writer[check->word]);
    }
    std::optional<size_t> last;
    for (const Rollback& rollback : commit.rollbacks) {
      const std::optional<size_t> due =
          std::max({last_check, touches.writer[rollback.target], touches.writer[rollback.earlier],
                    order.of_buffer[rollback.earlier]});
      const std::optional<size_t> reader = touches.reader[rollback.target];
      if (reader && reader <= due) return {};
      order.of_buffer[rollback.target] = due;
      last = std::max(last, due);
    }
    for (const Rollback& rollback : commit.rollbacks) {
      if (!rollback.is_scalar) continue;
      const size_t reader = touches.reader[rollback.target].value_or(steps.size());
      order.of_buffer[rollback.target] = std::min(last.value(), reader - 1);
    }
  }
  for (size_t step = 0; step < steps.size(); ++step) {
    std::optional<size_t>& due = order.of_reader[step];
    for_each_access(steps[step].step, [&](const Access& access, Use use) {
      if (use == Use::read) due = std::max(due, order.of_buffer[access.buffer]);
    });
  }
  return order;
}

}  // namespace mlx_like::plan
