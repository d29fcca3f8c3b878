// A program in the form that the interpreter runs: each operation is one loop over a tile.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backend/cpu/loops/loops.h"
#include "mlx_like/runtime/program.h"

namespace mlx_like::cpu {

/// Values are named by the number of the operation that makes them.
using ValueId = uint32_t;

struct Operation {
  enum class Kind : uint8_t {
    load,
    gather,
    iota,  ///< always int64
    scalar,
    apply,
    index,           ///< of an int64
    unsigned_index,  ///< of a uint64
    expand,          ///< repeats a per-row value along the row
    reduce,
    store,
  };

  Kind kind = Kind::apply;
  /// The bytes of each element that it makes or stores.
  uint8_t size = 0;
  uint8_t input_count = 0;
  std::array<ValueId, 3> inputs{};
  /// The operand, the scalar, or for `reduce` its number among the reductions.
  uint32_t slot = 0;
  OpLoops loops = {};
  const Reducer* reducer = nullptr;
  /// The register that holds the value, unless it can stay in an operand's memory.
  uint32_t home = 0;
  /// The last operation that reads the value.
  ValueId last_use = 0;
  /// An operand to which the value is stored later, and in which it may as well be made.
  std::optional<uint32_t> destination = std::nullopt;
};

/// Consecutive operations.
struct Section {
  ValueId first = 0;
  ValueId last = 0;

  bool empty() const { return first == last; }
};

/// A Pass. A program that reduces nothing is one stage, in which each element is a row.
struct Stage {
  Section per_row;
  Section sweep;
};

struct LoopProgram {
  std::vector<Operation> operations;
  /// The first stage stores nothing per row, unless it is the only one, so it may be repeated.
  std::vector<Stage> stages;
  std::vector<ValueId> reductions;
  /// The operands that are read or written at every point, which decide the shape of a tile.
  std::vector<uint32_t> streamed_operands;
  /// If it reduces nothing: the operations that may meet in one buffer.
  std::vector<ValueId> loads, stores;
  int sweep_count = 0;
  size_t register_count = 0;
  /// The elements that fit in a register.
  int64_t tile_capacity = 0;
  /// Rough times, in units of one element's addition.
  int64_t cost_per_row = 0;
  int64_t cost_per_element = 0;
};

/// With `keep_values`, a sweep takes what earlier ones computed from their registers. That is right
/// only where a whole row fits in a tile.
LoopProgram lower(const Program& program, const Loops& loops, bool keep_values);

}  // namespace mlx_like::cpu
