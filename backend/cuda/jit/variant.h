#pragma once

#include <cstdint>

#include "backend/cuda/jit/profile.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda {

/// Up to this many elements, a launch costs more than the accesses. Such a problem gets the general
/// variant whatever its layout, so that a growing one compiles nothing new.
inline constexpr int64_t kSmallProblem = int64_t{1} << 20;

/// A step that has always been smaller may well stay small.
inline constexpr int64_t kMinSpeculatedPoints = kSmallProblem / 16;

/// A fused step with its parameters bound. Kernels are chosen before its buffers are.
class Problem {
 public:
  Problem(const Profile& profile, const FusedStep& step, const Arguments& arguments);

  int64_t extent(int axis) const { return arguments[step.extents[axis]]; }
  int64_t offset(size_t slot) const { return arguments[step.operands[slot].offset]; }
  int64_t stride(size_t slot, int axis) const {
    return axis < profile.operands[slot].rank ? arguments[step.operands[slot].strides[axis]] : 0;
  }

  std::byte* buffer(size_t slot) const { return arguments.buffers[step.operands[slot].buffer]; }

  const Profile& profile;
  const FusedStep& step;
  const Arguments& arguments;
  int64_t row_count = 1;
  int64_t row_length = 1;
  /// Bytes in an element of the operand that covers the most memory, if the program reduces.
  int main_size = 1;
  /// Whether that operand's elements lie closer along the last kept axis than along the row, so
  /// that neighbouring threads should take neighbouring rows.
  bool across = false;

 private:
  void orient();
};

/// All that a kernel's source assumes about a problem.
struct Variant {
  /// Adjacent elements that a thread takes at once. 1 is the general variant, which fits any
  /// strides and alignment.
  int width = 1;
  /// How many such vectors it has in flight.
  int unroll = 1;
  /// Whether vectors lie along the last kept axis instead of the last axis.
  bool across = false;
  /// Whether the last axis has elements outside its vectors, at either end.
  bool has_edges = false;
  /// If not negative, the slot of a store whose rows start anywhere. A row's vectors then start at
  /// the first element that is aligned in that operand.
  int anchor = -1;
  /// Whether a team holds its whole row in registers: no loop, and no work repeated in later
  /// sweeps.
  bool holds_row = false;
  /// If not negative, a thread's vectors are neighbours along this axis, along which the
  /// `transposed` operands are dense (kernels/fused/transpose.cuh).
  int transpose_axis = -1;
  /// Whether the kernel serves several steps at once (batches.h).
  bool is_batched = false;
  /// Whether it is a piece of a bundle (bundles/piece.h).
  bool is_piece = false;
  /// Whether positions and offsets need 64 bits.
  bool wide = false;
  /// Operands, a bit each, whose vectors are aligned blocks of memory, other blocks, or one
  /// repeated element.
  uint64_t contiguous = 0;
  uint64_t unaligned = 0;
  uint64_t broadcast = 0;
  uint64_t transposed = 0;
  /// Those of a held row that are likely to be weights, which are loaded before all else.
  uint64_t early = 0;

  /// The rows that one thread reduces side by side.
  int rows_per_thread() const { return across ? width : 1; }

  /// Whether a program that reduces nothing takes each line along its last axis as a row.
  bool sweeps_lines(const Profile& profile) const {
    return has_edges && !profile.reduces() && profile.rank > 1;
  }

  bool can_split_rows(const Profile& profile) const {
    return profile.can_split_rows() && !holds_row && !is_piece;
  }

  /// Whether a team merges two reductions of a sweep at once.
  bool pairs_reductions(const Profile& profile) const {
    return profile.reduction_count > 1 && !across && !can_split_rows(profile);
  }

  bool operator==(const Variant&) const = default;
};

Variant choose_variant(const Problem& problem);

/// The full blocks that a multiprocessor must have registers for.
int resident_blocks(const Profile& profile, const Variant& variant);

bool is_small_problem(const Problem& problem);
/// The variant that the problem gets if it is small.
Variant small_variant(const Problem& problem);

/// Those of problems that are laid out like this one, with fewer or more rows.
SmallVector<Variant, 3> variants_of_other_sizes(const Problem& problem);

/// For a program that runs within another kernel, in one tile whose vectors lie along the last
/// axis. They have `width` elements, or fewer if that does not divide the axis.
Variant embedded_variant(const Problem& problem, int width);

}  // namespace mlx_like::cuda
