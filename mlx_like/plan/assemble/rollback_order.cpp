#include "mlx_like/plan/assemble/rollback_order.h"

#include <algorithm>

#include "mlx_like/graph/action_kind.h"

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

/// An exchange with other processes counts as one.
bool is_host_call(const Walk::Entry& entry) {
  return !entry.is(Walk::kLeaf) && action_kind_of(*entry.node) != ActionKind::plain;
}

/// For each commit, the step of its last host call.
std::vector<std::optional<size_t>> last_host_calls(const Draft& draft,
                                                   const std::vector<PlacedStep>& steps,
                                                   const HostCalls& host_calls) {
  std::vector<std::optional<size_t>> last(draft.commits.size());
  for (size_t step = 0; step < steps.size(); ++step) {
    const auto* action = std::get_if<ActionStep>(&steps[step].step);
    const auto call = action != nullptr ? host_calls.find(action->node) : host_calls.end();
    if (call == host_calls.end()) continue;
    for (const uint32_t commit : call->second) last[commit] = step;
  }
  return last;
}

}  // namespace

HostCalls host_calls_of_commits(const Draft& draft, const Walk& walk) {
  HostCalls calls;
  if (draft.commits.empty() || std::ranges::none_of(walk.entries, is_host_call)) return calls;
  const Ancestry& ancestry = draft.ancestry;
  std::vector<std::optional<uint32_t>> last_visitor(ancestry.values.size());
  for (uint32_t commit = 0; commit < draft.commits.size(); ++commit) {
    for (std::vector open{draft.commits[commit].position}; !open.empty();) {
      const uint32_t position = open.back();
      open.pop_back();
      const Ancestry::Value& value = ancestry.values[position];
      // A failure goes no further than the commit that it undoes.
      if (std::exchange(last_visitor[position], commit) == commit ||
          value.role == Ancestry::Role::committed) {
        continue;
      }
      if (value.role == Ancestry::Role::action && is_host_call(walk.entries[value.entry]))
        calls[value.entry].push_back(commit);
      for (const uint32_t input : ancestry.inputs_of(value)) open.push_back(input);
    }
  }
  return calls;
}

void drop_unwritten_checks(Draft& draft, const std::vector<PlacedStep>& steps) {
  if (draft.checks.empty()) return;
  const Touches touches(draft, steps);
  std::erase_if(draft.checks,
                [&](const PlannedCheck& check) { return !touches.writer[check.word]; });
}

void find_repeated_checks(Draft& draft) {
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
                                               const std::vector<PlacedStep>& steps,
                                               const HostCalls& host_calls) {
  RollbackOrder order;
  order.of_reader.resize(steps.size());
  if (draft.commits.empty()) return order;
  order.of_buffer.resize(draft.buffers.size());
  const Touches touches(draft, steps);
  std::optional<size_t> last_check;
  auto check = draft.checks.begin();
  const std::vector<std::optional<size_t>> last_calls = last_host_calls(draft, steps, host_calls);
  for (size_t number = 0; number < draft.commits.size(); ++number) {
    const Commit& commit = draft.commits[number];
    for (; check != draft.checks.end() && check->position < commit.position; ++check) {
      if (!check->repeats) last_check = std::max(last_check, touches.writer[check->word]);
    }
    std::optional<size_t> last;
    for (const Rollback& rollback : commit.rollbacks) {
      const std::optional<size_t> due =
          std::max({last_check, last_calls[number], touches.writer[rollback.target],
                    touches.writer[rollback.earlier], order.of_buffer[rollback.earlier]});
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
