#include "mlx_like/plan/key/symbols.h"

#include <algorithm>

#include "mlx_like/base/hash.h"

namespace mlx_like::plan {
namespace {

using Operation = Formulas::Operation;

uint64_t hash_of(const Formulas::Entry& entry) {
  Hasher hasher;
  hasher.add(uint64_t{entry.a} << 32 | entry.b,
             static_cast<uint64_t>(entry.constant) * 8 + static_cast<uint64_t>(entry.operation));
  return hasher.value();
}

}  // namespace

Symbols::Symbols(std::vector<int64_t> parameters)
    : values_(std::move(parameters)), is_long_(values_.size()) {
  formulas_.input_count = values_.size();
  zero_ = constant(0);
  one_ = constant(1);
}

Sym Symbols::constant(int64_t value) { return define({Operation::constant, 0, 0, value}); }

Sym Symbols::add(Sym a, Sym b) {
  if (a == zero_) return b;
  return b == zero_ ? a : apply(Operation::add, a, b);
}

Sym Symbols::subtract(Sym a, Sym b) { return a == b ? zero_ : add(a, multiply(b, constant(-1))); }

Sym Symbols::multiply(Sym a, Sym b) {
  if (a == zero_ || b == one_) return a;
  return b == zero_ || a == one_ ? b : apply(Operation::multiply, a, b);
}

Sym Symbols::divide(Sym a, int64_t divisor) {
  return is_constant(a) ? constant(peek(a) / divisor)
                        : define({Operation::quotient, a, a, divisor});
}

Sym Symbols::max(Sym a, Sym b) { return a == b ? a : apply(Operation::max, a, b); }

Sym Symbols::round_up(Sym a, int64_t power_of_two) {
  const Formulas::Entry entry{Operation::round_up, a, a, power_of_two};
  return is_constant(a) ? constant(Formulas::compute(entry, values_.data())) : define(entry);
}

// From the back, as strides are made, so that both find the same symbols.
Sym Symbols::product(const Syms& factors) {
  Sym result = one_;
  for (size_t i = factors.size(); i-- > 0;) result = multiply(result, factors[i]);
  return result;
}

bool Symbols::equal(Sym a, Sym b) {
  return a == b || ask(Formulas::Comparison::equal, std::min(a, b), std::max(a, b));
}

bool Symbols::equal(const Syms& a, const Syms& b) {
  if (a.size() != b.size()) return false;
  // One difference settles it, and guarding only that one keeps the plan valid for more runs.
  for (size_t i = 0; i < a.size(); ++i) {
    if (peek(a[i]) != peek(b[i])) return equal(a[i], b[i]);
  }
  return std::equal(a.begin(), a.end(), b.begin(), [this](Sym x, Sym y) { return equal(x, y); });
}

bool Symbols::less(Sym a, Sym b) { return a != b && ask(Formulas::Comparison::less, a, b); }

bool Symbols::is_multiple(Sym a, int64_t power_of_two) {
  if (is_constant(a)) return peek(a) % power_of_two == 0;
  return equal(define({Operation::remainder, a, a, power_of_two}), zero_);
}

Sym Symbols::extent(Sym a) {
  if (is_parameter(a) && peek(a) > 1) {
    if (!is_long_[a]) formulas_.guards.push_back({Formulas::Comparison::less, true, one_, a});
    is_long_[a] = true;
    return a;
  }
  if (less(one_, a)) return a;
  return equal(a, one_) ? one_ : zero_;
}

std::optional<Sym> Symbols::find(Formulas::Entry entry) {
  if (entry.a > entry.b) std::swap(entry.a, entry.b);
  return defined_.find(hash_of(entry), [&](Sym known) { return formula_of(known) == entry; });
}

Sym Symbols::append(const Formulas::Entry& entry) {
  values_.push_back(Formulas::compute(entry, values_.data()));
  formulas_.entries.push_back(entry);
  return count() - 1;
}

bool Symbols::require(const Formulas::Guard& guard) {
  const bool says_long = guard.comparison == Formulas::Comparison::less && guard.outcome &&
                         guard.a == one_ && is_parameter(guard.b);
  if (says_long && is_long_[guard.b]) return true;
  formulas_.guards.push_back(guard);
  return Formulas::compare(guard.comparison, values_[guard.a], values_[guard.b]) == guard.outcome;
}

bool Symbols::is_constant(Sym a) const {
  return !is_parameter(a) && formula_of(a).operation == Operation::constant;
}

Sym Symbols::define(Formulas::Entry entry) {
  const Sym id = defined_.find_or_add(hash_of(entry), count(),
                                      [&](Sym known) { return formula_of(known) == entry; });
  return id == count() ? append(entry) : id;
}

Sym Symbols::apply(Operation operation, Sym a, Sym b) {
  const Formulas::Entry entry{operation, std::min(a, b), std::max(a, b)};
  if (is_constant(a) && is_constant(b)) return constant(Formulas::compute(entry, values_.data()));
  return define(entry);
}

bool Symbols::ask(Formulas::Comparison comparison, Sym a, Sym b) {
  const bool outcome = Formulas::compare(comparison, values_[a], values_[b]);
  if (is_constant(a) && is_constant(b)) return outcome;
  std::vector<Formulas::Guard>& guards = formulas_.guards;
  Hasher hasher;
  hasher.add(uint64_t{a} << 32 | b, comparison);
  const auto next = static_cast<uint32_t>(guards.size());
  const uint32_t place = asked_.find_or_add(hasher.value(), next, [&](uint32_t known) {
    const Formulas::Guard& other = guards[known];
    return other.comparison == comparison && other.a == a && other.b == b;
  });
  if (place == next) guards.push_back({comparison, outcome, a, b});
  return outcome;
}

}  // namespace mlx_like::plan
