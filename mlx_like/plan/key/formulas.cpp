#include "mlx_like/plan/key/formulas.h"

#include <algorithm>

namespace mlx_like::plan {

// The arithmetic wraps, since it also runs on inputs that the guards go on to refuse.
int64_t Formulas::compute(const Entry& entry, const int64_t* values) {
  if (entry.operation == Operation::constant) return entry.constant;
  const auto a = static_cast<uint64_t>(values[entry.a]);
  const auto b = static_cast<uint64_t>(values[entry.b]);
  const auto constant = static_cast<uint64_t>(entry.constant);
  switch (entry.operation) {
    case Operation::add:
      return static_cast<int64_t>(a + b);
    case Operation::multiply:
      return static_cast<int64_t>(a * b);
    case Operation::max:
      return std::max(values[entry.a], values[entry.b]);
    case Operation::quotient:
      return static_cast<int64_t>(a / constant);
    case Operation::remainder:
      return static_cast<int64_t>(a % constant);
    default:
      return static_cast<int64_t>((a + constant - 1) & ~(constant - 1));
  }
}

bool Formulas::run(std::vector<int64_t>& values) const {
  values.resize(input_count + entries.size());
  int64_t* next = values.data() + input_count;
  for (const Entry& entry : entries) *next++ = compute(entry, values.data());
  return std::all_of(guards.begin(), guards.end(), [&](const Guard& guard) {
    return compare(guard.comparison, values[guard.a], values[guard.b]) == guard.outcome;
  });
}

}  // namespace mlx_like::plan
