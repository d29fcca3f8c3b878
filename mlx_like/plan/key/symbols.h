#pragma once

#include <optional>
#include <vector>

#include "mlx_like/plan/key/formulas.h"
#include "mlx_like/plan/key/id_table.h"

namespace mlx_like::plan {

/// Equal symbols are equal on every run. Different ones may be too: ask `Symbols::equal`.
using Sym = Param;
using Syms = SmallVector<Sym>;

/// Numbers as the planner sees them: formulas over the parameters, with their values in the graph
/// that is being planned. The planner decides only by `equal` and `less`, and each answer becomes a
/// guard. Both outcomes do, so the plan for given parameters never depends on what ran before.
class Symbols {
 public:
  /// Parameter i is the symbol i.
  explicit Symbols(std::vector<int64_t> parameters);

  Sym zero() const { return zero_; }
  Sym one() const { return one_; }
  Sym constant(int64_t value);
  Sym add(Sym a, Sym b);
  Sym subtract(Sym a, Sym b);
  Sym multiply(Sym a, Sym b);
  /// Rounds down. Neither is negative.
  Sym divide(Sym a, int64_t divisor);
  Sym max(Sym a, Sym b);
  Sym round_up(Sym a, int64_t power_of_two);
  Sym product(const Syms& factors);

  bool equal(Sym a, Sym b);
  bool equal(const Syms& a, const Syms& b);
  bool less(Sym a, Sym b);
  bool is_multiple(Sym a, int64_t power_of_two);

  /// An extent of 0 or 1 becomes that constant, so that comparing symbols tells these cases apart.
  Sym extent(Sym a);

  /// The present value, unguarded: only for choices that are right whatever it becomes.
  int64_t peek(Sym a) const { return values_[a]; }

  // These are for copying a part of a plan with other parameters (plan/loops).
  Sym count() const { return static_cast<Sym>(values_.size()); }
  Sym parameter_count() const { return static_cast<Sym>(formulas_.input_count); }
  bool is_parameter(Sym a) const { return a < parameter_count(); }
  const Formulas::Entry& formula_of(Sym a) const {
    return formulas_.entries[a - parameter_count()];
  }
  const std::vector<Formulas::Guard>& guards() const { return formulas_.guards; }
  /// The symbol that has this formula, of those that `append` did not make.
  std::optional<Sym> find(Formulas::Entry entry);
  /// A new symbol, even if another has this formula.
  Sym append(const Formulas::Entry& entry);
  /// Adds the guard, and says whether it holds.
  bool require(const Formulas::Guard& guard);

  Formulas take_formulas() { return std::move(formulas_); }

 private:
  bool is_constant(Sym a) const;
  Sym define(Formulas::Entry entry);
  Sym apply(Formulas::Operation operation, Sym a, Sym b);
  bool ask(Formulas::Comparison comparison, Sym a, Sym b);

  Formulas formulas_;
  std::vector<int64_t> values_;
  /// Symbols, and places in the formulas' guards.
  IdTable defined_;
  IdTable asked_;
  /// By parameter: whether a guard says that it is more than 1. Nearly all extents come by that.
  std::vector<bool> is_long_;
  Sym zero_;
  Sym one_;
};

}  // namespace mlx_like::plan
