#pragma once

#include <vector>

#include "mlx_like/runtime/program.h"

namespace mlx_like::cuda {

/// What choosing a kernel needs to know about a program, gathered once.
struct Profile {
  explicit Profile(const Program& program);

  struct Operand {
    Instruction::Code use = Instruction::Code::load;
    /// Bytes in an element.
    int size = 0;
    /// The leading axes along which it moves: only the kept ones if it is per row, and none for a
    /// status word.
    int rank = 0;
    /// Whether it is visited at every element.
    bool swept = false;
    /// Whether only the sweeps after the first load it, as they do a norm's weight.
    bool is_late = false;

    bool moves_data() const { return swept && use != Instruction::Code::iota; }
  };

  std::vector<Operand> operands;
  int rank = 0;
  /// Zero if the program reduces nothing: its whole space is then one row.
  int kept_rank = 0;
  int sweep_count = 0;
  int reduction_count = 0;
  /// At least the bytes of any reduction's running result.
  int state_size = 0;
  /// Roughly the machine instructions for one element, in all sweeps, and with none repeated.
  int cost = 0;
  int held_cost = 0;
  /// Whether it has a costly op, such as an exponential, and none that needs many registers.
  bool has_lean_costly_ops = false;

  bool reduces() const { return kept_rank > 0; }
  /// Blocks can share a row only if nothing sweeps it again.
  bool can_split_rows() const { return reduction_count > 0 && sweep_count == 1; }
};

}  // namespace mlx_like::cuda
