#pragma once

#include <cstdint>
#include <vector>

#include "mlx_like/runtime/step.h"

namespace mlx_like::plan {

/// The arithmetic from a graph's parameters to every number that its plan needs, and the guards:
/// the comparisons whose outcomes the planner relied on.
struct Formulas {
  enum class Operation : uint8_t { constant, add, multiply, max, round_up, quotient, remainder };
  struct Entry {
    Operation operation;
    Param a = 0;
    Param b = 0;
    int64_t constant = 0;

    bool operator==(const Entry&) const = default;
  };

  enum class Comparison : uint8_t { equal, less };
  struct Guard {
    Comparison comparison;
    bool outcome;
    Param a;
    Param b;
  };

  size_t input_count = 0;
  /// Entry i defines Param number input_count + i.
  std::vector<Entry> entries;
  std::vector<Guard> guards;

  /// Appends the entries' values to the inputs. False if a guard fails.
  bool run(std::vector<int64_t>& values) const;

  static int64_t compute(const Entry& entry, const int64_t* values);
  static bool compare(Comparison comparison, int64_t a, int64_t b) {
    return comparison == Comparison::equal ? a == b : a < b;
  }
};

}  // namespace mlx_like::plan
