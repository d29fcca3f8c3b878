#include "mlx_like/plan/assemble/donations.h"

#include <algorithm>

namespace mlx_like::plan {
namespace {

using Code = Instruction::Code;

/// The instructions that a value comes from: at its own point, or else anywhere in the row.
std::vector<bool> sources_of(const Program& program, size_t value, bool at_own_point) {
  std::vector<bool> is_source(program.instructions.size());
  is_source[value] = true;
  for (size_t i = value + 1; i-- > 0;) {
    const Instruction& instruction = program.instructions[i];
    if (at_own_point && instruction.per_row) is_source[i] = false;
    for (int n = 0; is_source[i] && n < instruction.input_count; ++n)
      is_source[instruction.inputs[n]] = true;
  }
  return is_source;
}

/// Whether a program that reduces has no use for what it loads once it has begun the store: that is
/// all that its last sweep is for. A backend may sweep a row twice side by side and drop one
/// outcome, so no index may come from the load either.
bool is_done_with(const Program& program, size_t load, size_t store) {
  const std::vector<Instruction>& code = program.instructions;
  std::vector<Pass> passes = passes_of(program);
  if (passes.back().sweep.empty()) passes.pop_back();
  const std::vector<uint16_t>& last = passes.back().sweep;
  const auto is_other_outcome = [&](size_t i) {
    return i != store && (code[i].code == Code::store || code[i].code == Code::reduce);
  };
  if (std::ranges::count(last, store) == 0 || std::ranges::any_of(last, is_other_outcome))
    return false;
  for (size_t i = load; i < code.size(); ++i) {
    const bool indexes = code[i].code == Code::index || code[i].code == Code::gather;
    if (indexes && sources_of(program, i, /*at_own_point=*/false)[load]) return false;
  }
  return true;
}

class DonationFinder {
 public:
  DonationFinder(const Segment& segment, std::span<const DonationRights> rights)
      : segment_(segment),
        rights_(rights),
        users_(segment_.uses.size() + segment_.temporary_bytes.size()) {
    for (uint32_t step = 0; step < segment_.steps.size(); ++step) {
      for_each_access(segment_.steps[step], [&](const Access& access, Use use) {
        users_[access.buffer].push_back({step, use});
      });
    }
  }

  void search(uint32_t step, std::vector<Donation>& found) const {
    const auto* fused = std::get_if<FusedStep>(&segment_.steps[step]);
    if (fused == nullptr) return;
    const std::vector<Instruction>& code = fused->program->instructions;
    for (size_t i = 0; i < code.size(); ++i) {
      const Instruction& store = code[i];
      if (store.code != Code::store) continue;
      const uint32_t heir = fused->operands[store.slot].buffer;
      if (!can_inherit(heir, step)) continue;
      // No compiler moves a load past a store that needs its value, whatever their types.
      const std::vector<bool> is_source = sources_of(*fused->program, i, /*at_own_point=*/true);
      for (size_t j = 0; j < i; ++j) {
        const Instruction& load = code[j];
        if (!is_source[j] || load.code != Code::load || size_of(load.dtype) != size_of(store.dtype))
          continue;
        const uint32_t donor = fused->operands[load.slot].buffer;
        if (can_donate(donor, step) &&
            (fused->program->reduced_rank == 0 || is_done_with(*fused->program, j, i)))
          found.push_back({donor, heir, step, load.slot, store.slot});
      }
    }
  }

 private:
  struct User {
    uint32_t step;
    Use use;
  };

  bool is_given(uint32_t buffer) const { return buffer < segment_.uses.size(); }

  bool can_inherit(uint32_t buffer, uint32_t step) const {
    if (!is_given(buffer) || !rights_[buffer].may_inherit) return false;
    const SmallVector<User>& users = users_[buffer];
    return users[0].step == step && std::ranges::count(users, step, &User::step) == 1;
  }

  /// A backend may run steps side by side unless their buffers' numbers tie them together. So the
  /// other readers must be steps whose results this one needs.
  bool can_donate(uint32_t buffer, uint32_t step) const {
    if (!is_only_read(buffer) || !rights_[buffer].may_donate) return false;
    const SmallVector<User>& users = users_[buffer];
    if (users.back().step != step || std::ranges::count(users, step, &User::step) != 1)
      return false;
    if (users.size() == 1) return true;
    const std::vector<bool> is_needed = needed_by(step, users[0].step);
    return std::ranges::all_of(users, [&](User user) { return is_needed[user.step]; });
  }

  /// The steps from `first` on whose results reach this one, and itself.
  std::vector<bool> needed_by(uint32_t step, uint32_t first) const {
    std::vector<bool> is_needed(step + 1);
    is_needed[step] = true;
    for (uint32_t later = step; later > first; --later) {
      if (!is_needed[later]) continue;
      for_each_access(segment_.steps[later], [&](const Access& access, Use use) {
        if (use != Use::read || is_only_read(access.buffer)) return;
        for (const User user : users_[access.buffer]) {
          if (user.step < later && user.use == Use::write) is_needed[user.step] = true;
        }
      });
    }
    return is_needed;
  }

  bool is_only_read(uint32_t buffer) const {
    return is_given(buffer) && segment_.uses[buffer] == Use::read;
  }

  const Segment& segment_;
  const std::span<const DonationRights> rights_;
  /// For each buffer, one for each access, in the order of the steps.
  std::vector<SmallVector<User>> users_;
};

}  // namespace

bool Donation::is_in_place(const Segment& segment, std::span<const int64_t> parameters) const {
  const auto& operands = std::get<FusedStep>(segment.steps[step]).operands;
  const auto are_equal = [&](Param a, Param b) { return parameters[a] == parameters[b]; };
  return are_equal(operands[load].offset, operands[store].offset) &&
         std::ranges::equal(operands[load].strides, operands[store].strides, are_equal);
}

std::vector<Donation> find_donations(const Segment& segment,
                                     std::span<const DonationRights> rights) {
  std::vector<Donation> found;
  const DonationFinder finder(segment, rights);
  for (uint32_t step = 0; step < segment.steps.size(); ++step) finder.search(step, found);
  return found;
}

}  // namespace mlx_like::plan
