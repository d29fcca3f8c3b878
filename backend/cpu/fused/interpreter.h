#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/fused/loop_program.h"
#include "backend/cpu/fused/streaming.h"
#include "backend/cpu/fused/tiling.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cpu {

/// Whether a run stores over elements that it loads.
struct InPlace {
  bool is_on = false;
  /// The operands that are still needed by then, and so are copied to a register first.
  SmallVector<uint32_t> copied_loads;
};

/// What all threads of one run share.
struct Launch {
  const LoopProgram& loop_program;
  const Loops& loops;
  const FusedStep& step;
  const Arguments& arguments;
  const Tiling& tiling;
  const Streaming streaming;
  const InPlace in_place;

  /// A line that has just been loaded is best written where it is.
  bool writes_past_caches() const { return streaming.is_on && !in_place.is_on; }
  size_t state_bytes() const { return Reducer::state_bytes(tiling.rows.tile_size); }
  /// The bytes of one state of each reduction.
  size_t partial_bytes() const { return loop_program.reductions.size() * state_bytes(); }
};

/// Runs a loop program on one tile of rows after another, in this thread's workspace.
///
/// The pieces of a row are merged as a binary tree. So float sums are pairwise, and a row that is
/// split at multiples of a power of two gives the same bits as one that is not.
class Interpreter {
 public:
  explicit Interpreter(const Launch& launch);

  void run_rows(int64_t number);

  // A loop program whose only sweep is in its first stage may instead run in parts, on several
  // threads.

  /// Sweeps the pieces from `first` up to `last`, and leaves the reductions' states in `partial`.
  void run_part(int64_t number, int64_t first, int64_t last, std::byte* partial);
  /// Merges the consecutive partials of some rows, and does what remains.
  void finish_parts(int64_t number, const std::byte* partials, int64_t count);

 private:
  /// One tile's worth of an operation's result.
  struct Value {
    const std::byte* data;
    /// The same at every point, and held only once.
    bool is_single;
  };

  void sweep(Section section, int64_t first, int64_t last);
  void run(Section section, const Tile& tile);

  Value load(const Operation& operation, const Tile& tile, int64_t shift = 0);
  Value gather(const Operation& operation, const Tile& tile);
  Value iota(const Operation& operation, const Tile& tile);
  Value apply(const Operation& operation, const Tile& tile);
  template <class Index>
  Value check_index(const Operation& operation, const Tile& tile);
  Value expand(const Operation& operation, const Tile& tile);
  void reduce(const Operation& operation, const Tile& tile);
  void store(const Operation& operation, const Tile& tile);

  std::byte* state(const Operation& reduction, int depth) const;
  void merge_finished_subtrees(const Operation& reduction, uint64_t newest_leaf);
  void finish_reduction(ValueId id, uint64_t leaf_count);

  std::byte* address(uint32_t slot, int64_t position, size_t size) const;
  std::byte* register_at(size_t number) const;
  std::byte* spare_register(int number) const;
  std::byte* place_for(const Operation& operation, const Tile& tile) const;
  const std::byte* in_full(const Operation& operation, int input, const Tile& tile) const;

  const Launch& launch_;
  const Operation* operations_;
  int stack_depth_;
  std::byte* registers_;
  std::byte* states_;
  Value* values_;

  Lookahead lookahead_;
  Tile rows_;
  // The piece of the row that a sweep has reached.
  uint64_t leaf_ = 0;
  int64_t piece_size_ = 1;
  int64_t piece_position_ = 0;
};

}  // namespace mlx_like::cpu
