// Fused kernels, as a backend gets them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "mlx_like/base/elementwise.h"

namespace mlx_like {

/// One value, or one store, of a fused kernel. `inputs` name earlier instructions.
struct Instruction {
  /// What it does.
  enum class Code : uint8_t {
    /// The element of operand `slot` at this point of the space.
    load,
    /// The same, but inputs[0] (int64) elements further on.
    gather,
    /// The position that `load` would read in operand `slot`, which has no memory. An integer.
    iota,
    /// The low bytes of scalar `slot`, read as `dtype`.
    scalar,
    /// `op` of the inputs, rounded to `dtype`.
    apply,
    /// inputs[0] (any integer) as an int64 position on an axis whose extent is inputs[1] (int64);
    /// a negative one counts from the end. If it is out of range the result is 0, and operand
    /// `slot` receives a StatusWord.
    index,
    /// `reduction` of inputs[0] over the row. The input is never of a half type, and `dtype` is
    /// the input's, but uint32 for argmax and argmin, which count along the row.
    reduce,
    /// Writes inputs[0], which is of `dtype`, to operand `slot`.
    store,
  };

  Code code = Code::load;
  Dtype dtype = float32;
  Op op = Op::cast;
  Reduction reduction = Reduction::sum;
  /// The same all along a row, so it is computed, or stored, once a row. Always false in a program
  /// that reduces nothing. An instruction that is not per row may read one that is; `reduce` is
  /// per row, and the only such instruction that may read one that is not.
  bool per_row = false;
  uint8_t input_count = 0;
  uint16_t slot = 0;
  std::array<uint16_t, 3> inputs{};

  bool operator==(const Instruction&) const = default;
};

/// Zeroed before a step runs. A kernel that meets a bad index writes both fields, with plain
/// stores.
struct StatusWord {
  int64_t failed;
  int64_t index;
};

/// A fused kernel, free of extents, strides, addresses and scalar values.
///
/// It runs at every point of a space of `rank` axes. The last `reduced_rank` of them form a row,
/// and at least one axis is not reduced. Each operand belongs to exactly one instruction. No
/// element is stored twice. One that is stored may be loaded only before that, by the same point.
struct Program {
  int rank = 1;
  int reduced_rank = 0;
  int operand_count = 0;
  int scalar_count = 0;
  std::vector<Instruction> instructions;

  bool operator==(const Program&) const = default;
};

/// Equal for equal programs, for a cache of kernels.
size_t hash_of(const Program& program);

/// The most elements in a row, if anything that is not per row depends on a reduction.
inline constexpr int64_t kMaxRevisitedRow = 262144;

/// One sweep along a row. Both lists hold instruction numbers, in the order in which to run them.
struct Pass {
  /// Per-row instructions to run first. Their values last until the row ends.
  std::vector<uint16_t> before;
  /// Instructions to run at each element: loads and arithmetic, repeated from earlier passes where
  /// they are needed again, stores, and the reductions that are complete when the sweep ends.
  std::vector<uint16_t> sweep;
};

/// Orders a program that reduces. The last pass has an empty sweep if only per-row work is left.
std::vector<Pass> passes_of(const Program& program);

}  // namespace mlx_like
