#include "mlx_like/plan/run/formula_runner.h"

#include <algorithm>
#include <span>

namespace mlx_like::plan {

bool FormulaRunner::run(std::vector<int64_t>& values) {
  if (last_.empty() || !take_varying_inputs(values)) {
    if (!formulas_->run(values)) return false;
    if (!last_.empty()) find_what_varies(values);
    last_ = values;
    return true;
  }
  for (const auto& [result, entry] : varying_entries_)
    last_[result] = Formulas::compute(entry, last_.data());
  for (const Formulas::Guard& guard : varying_guards_) {
    if (Formulas::compare(guard.comparison, last_[guard.a], last_[guard.b]) != guard.outcome)
      return false;
  }
  const auto results = std::span(last_).subspan(formulas_->input_count);
  values.resize(formulas_->input_count);
  values.insert(values.end(), results.begin(), results.end());
  return true;
}

bool FormulaRunner::take_varying_inputs(const std::vector<int64_t>& values) {
  for (const Param input : varying_inputs_) last_[input] = values[input];
  return std::equal(values.data(), values.data() + formulas_->input_count, last_.data());
}

void FormulaRunner::find_what_varies(const std::vector<int64_t>& values) {
  std::vector<uint8_t> varies(values.size());
  Param next = 0;
  for (; next < formulas_->input_count; ++next) {
    if (values[next] != last_[next]) varying_inputs_.push_back(next);
  }
  for (const Param input : varying_inputs_) varies[input] = 1;

  varying_entries_.clear();
  for (const Formulas::Entry& entry : formulas_->entries) {
    if (entry.operation != Formulas::Operation::constant)
      varies[next] = varies[entry.a] | varies[entry.b];
    if (varies[next] != 0) varying_entries_.push_back({next, entry});
    ++next;
  }
  varying_guards_.clear();
  for (const Formulas::Guard& guard : formulas_->guards) {
    if ((varies[guard.a] | varies[guard.b]) != 0) varying_guards_.push_back(guard);
  }
}

}  // namespace mlx_like::plan
