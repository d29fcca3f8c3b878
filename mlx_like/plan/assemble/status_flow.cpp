#include "mlx_like/plan/assemble/status_flow.h"

#include <algorithm>
#include <map>
#include <unordered_set>

namespace mlx_like::plan {
namespace {

using Code = StatusFlow::Instruction::Code;
using Role = Ancestry::Role;

/// It takes the values in order.
class FlowWriter {
 public:
  explicit FlowWriter(const Ancestry& ancestry) : ancestry_(ancestry) {
    numbers_.reserve(ancestry.values.size());
  }

  uint32_t position() const { return static_cast<uint32_t>(numbers_.size()); }
  void define(uint32_t number) { numbers_.push_back(number); }
  uint32_t of(uint32_t position) const { return numbers_[position]; }

  uint32_t add(StatusFlow::Instruction instruction) {
    flow_.instructions.push_back(instruction);
    return static_cast<uint32_t>(flow_.instructions.size());
  }

  uint32_t of_inputs(const Ancestry::Value& value) {
    if (value.role == Role::leaf) return add({Code::leaf, value.entry});
    uint32_t all = 0;
    for (const uint32_t input : ancestry_.inputs_of(value)) {
      const uint32_t next = numbers_[input];
      if (includes(all, next)) continue;
      all = includes(next, all) ? next : add({Code::join, all, next});
    }
    return all;
  }

  StatusFlow finish(std::vector<std::vector<uint32_t>> of_commit) {
    flow_.of_entry.reserve(ancestry_.of_entry.size());
    for (const uint32_t position : ancestry_.of_entry) flow_.of_entry.push_back(of(position));
    flow_.of_commit = std::move(of_commit);
    return std::move(flow_);
  }

 private:
  bool includes(uint32_t whole, uint32_t part) const {
    if (part == 0 || part == whole) return true;
    if (whole == 0) return false;
    const StatusFlow::Instruction& made = flow_.instructions[whole - 1];
    return made.code == Code::join && (made.a == part || made.b == part);
  }

  const Ancestry& ancestry_;
  StatusFlow flow_;
  std::vector<uint32_t> numbers_;
};

}  // namespace

StatusFlow StatusFlow::of_checks(const Draft& draft) {
  const Ancestry& ancestry = draft.ancestry;
  std::multimap<uint32_t, uint32_t> checks;
  for (const PlannedCheck& check : draft.checks) checks.emplace(check.position, checks.size());
  std::unordered_set<uint32_t> rolled_back;
  for (const Commit& commit : draft.commits) {
    for (const Rollback& rollback : commit.rollbacks) rolled_back.insert(rollback.position);
  }

  FlowWriter writer(ancestry);
  auto check = checks.begin();
  for (const Ancestry::Value& value : ancestry.values) {
    uint32_t number = 0;
    if (value.role == Role::tentative && rolled_back.contains(writer.position())) {
      number = writer.of(ancestry.inputs_of(value)[1]);
    } else if (!value.is_empty || value.role == Role::leaf) {
      number = writer.of_inputs(value);
    }
    for (; check != checks.end() && check->first == writer.position(); ++check)
      number = writer.add({Code::own, number, 0, check->second});
    writer.define(number);
  }

  std::vector<std::vector<uint32_t>> updates;
  for (const Commit& commit : draft.commits) {
    std::vector<uint32_t>& parts = updates.emplace_back();
    for (const uint32_t input : ancestry.inputs_of(ancestry.values[commit.position])) {
      const Ancestry::Value& value = ancestry.values[input];
      if (value.role == Role::tentative) parts.push_back(writer.of(ancestry.inputs_of(value)[0]));
    }
  }
  return writer.finish(std::move(updates));
}

StatusFlow StatusFlow::of_notices(const Draft& draft) {
  const Ancestry& ancestry = draft.ancestry;
  FlowWriter writer(ancestry);
  std::vector<std::vector<uint32_t>> own;
  for (const Ancestry::Value& value : ancestry.values) {
    uint32_t number = value.role == Role::committed ? writer.of(ancestry.inputs_of(value)[1])
                                                    : writer.of_inputs(value);
    const auto next = static_cast<uint32_t>(own.size());
    if (next < draft.commits.size() && draft.commits[next].position == writer.position()) {
      number = writer.add({Code::own, number, 0, next});
      own.push_back({number});
    }
    writer.define(number);
  }
  return writer.finish(std::move(own));
}

}  // namespace mlx_like::plan
