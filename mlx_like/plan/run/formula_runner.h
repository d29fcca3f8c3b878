#pragma once

#include <cstdint>
#include <vector>

#include "mlx_like/plan/key/formulas.h"

namespace mlx_like::plan {

/// Runs one plan's formulas again and again. Few of a model's parameters change from token to
/// token, so it keeps the last values, and computes only what depends on those that ever have.
class FormulaRunner {
 public:
  explicit FormulaRunner(const Formulas& formulas) : formulas_(&formulas) {}

  /// As `Formulas::run`.
  bool run(std::vector<int64_t>& values);

 private:
  struct VaryingEntry {
    Param result;
    Formulas::Entry entry;
  };

  /// Says whether all the other inputs are as they were.
  bool take_varying_inputs(const std::vector<int64_t>& values);
  /// From a run whose guards held.
  void find_what_varies(const std::vector<int64_t>& values);

  const Formulas* formulas_;
  /// Empty before the first run. The guards that do not vary hold for them.
  std::vector<int64_t> last_;
  std::vector<Param> varying_inputs_;
  std::vector<VaryingEntry> varying_entries_;
  std::vector<Formulas::Guard> varying_guards_;
};

}  // namespace mlx_like::plan
