#include "backend/cuda/jit/variant.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>

#include "backend/cuda/jit/grid.h"
#include "backend/cuda/kernels/common/parameters.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

using Code = Instruction::Code;

constexpr int kVectorBytes = 16;
constexpr size_t kMaxVectorOperands = 64;
/// A little under 2^31, so that a thread may count one tile past the end.
constexpr int64_t kMaxNarrowIndex = (int64_t{1} << 31) - (int64_t{1} << 24);
/// With a full block, this much for each thread still fits shared memory.
constexpr int kMaxStateBytes = 64;
/// These bound the code in a loop's body, and so the time to compile it.
constexpr int kMaxVectorCost = 1024;
constexpr int kMaxUnrolledCost = 512;
constexpr int kMaxRowCost = 1536;
constexpr int kMaxShortCost = 96;
constexpr int kMaxLightCost = 28;
constexpr int64_t kMaxHeldRows = 32768;
constexpr int64_t kManyRows = 2048;
constexpr int kMaxWarpUnroll = 8;
constexpr int kMaxRegistersInFlight = 32;
/// Along a shorter axis, most of a square block of threads would be idle.
constexpr int64_t kMinTransposedExtent = 32;
constexpr int64_t kLongRow = 512;
/// A shorter row would leave most of a warp idle while a few threads take its edges.
constexpr int64_t kMinVectorsWithEdges = 32;
constexpr int kMinUnalignedBytes = 8;

bool needs_wide_indices(const Problem& problem) {
  if (std::max(problem.row_count, problem.row_length) > kMaxNarrowIndex) return true;
  for (size_t slot = 0; slot < problem.profile.operands.size(); ++slot) {
    int64_t reach = 0;
    for (int axis = 0; axis < problem.profile.rank; ++axis) {
      reach += std::abs(problem.stride(slot, axis)) * (problem.extent(axis) - 1);
    }
    if (reach > kMaxNarrowIndex) return true;
  }
  return false;
}

/// The widest vector for the operands that are dense along the axis.
int width_along(const Problem& problem, int lane_axis) {
  const Profile& profile = problem.profile;
  int largest = 0;
  for (size_t slot = 0; slot < profile.operands.size(); ++slot) {
    if (profile.operands[slot].moves_data() && problem.stride(slot, lane_axis) == 1) {
      largest = std::max(largest, profile.operands[slot].size);
    }
  }
  int width = largest == 0 ? 1 : kVectorBytes / largest;
  while (width > 1 && (width * profile.cost > kMaxVectorCost ||
                       (problem.across && width * profile.state_size > kMaxStateBytes))) {
    width /= 2;
  }
  return width;
}

/// Whether the operand's vectors are aligned wherever those of another are, or with no other,
/// wherever the lane axis is at a multiple of the width.
bool starts_on_vectors(const Problem& problem, size_t slot, int lane_axis, int width,
                       int other = -1) {
  int64_t steps = problem.offset(slot) - (other < 0 ? 0 : problem.offset(other));
  for (int axis = 0; axis < problem.profile.rank; ++axis) {
    if (axis == lane_axis || problem.extent(axis) == 1) continue;
    steps |= problem.stride(slot, axis) - (other < 0 ? 0 : problem.stride(other, axis));
  }
  return (steps & (width - 1)) == 0;
}

/// The first store that is made at every element, unless it is aligned as it is.
int anchor_of(const Problem& problem, int lane_axis, int width) {
  for (size_t slot = 0; slot < problem.profile.operands.size(); ++slot) {
    const Profile::Operand& operand = problem.profile.operands[slot];
    if (operand.use != Code::store || !operand.swept) continue;
    return starts_on_vectors(problem, slot, lane_axis, width) ? -1 : static_cast<int>(slot);
  }
  return -1;
}

bool is_long_enough_for_edges(const Problem& problem, const Variant& variant) {
  return problem.extent(problem.profile.rank - 1) >= kMinVectorsWithEdges * variant.width;
}

bool can_have_edges(const Problem& problem, const Variant& variant) {
  const Profile& profile = problem.profile;
  if (variant.across || (profile.reduces() && profile.rank - profile.kept_rank > 1)) return false;
  return (variant.anchor < 0 && !variant.sweeps_lines(profile)) ||
         is_long_enough_for_edges(problem, variant);
}

/// A variant with vectors, or the general one where they would not pay.
Variant vectorised(const Problem& problem) {
  const Profile& profile = problem.profile;
  if (profile.operands.size() > kMaxVectorOperands) return {};
  const int lane_axis = (problem.across ? profile.kept_rank : profile.rank) - 1;
  const int width = width_along(problem, lane_axis);
  if (width == 1 || problem.extent(lane_axis) < width) return {};

  Variant variant{.width = width, .across = problem.across};
  variant.anchor = anchor_of(problem, lane_axis, width);
  variant.has_edges = variant.anchor >= 0 || problem.extent(lane_axis) % width != 0;
  if (variant.has_edges && !can_have_edges(problem, variant)) return {};

  bool has_vectors = false;
  for (size_t slot = 0; slot < profile.operands.size(); ++slot) {
    const Profile::Operand& operand = profile.operands[slot];
    // Across rows, what is loaded or stored once a row comes in vectors too.
    const bool is_side_by_side =
        variant.across && (operand.use == Code::load || operand.use == Code::store);
    if (!operand.moves_data() && !is_side_by_side) continue;
    const int64_t stride = problem.stride(slot, lane_axis);
    // A gather learns its alignment on the device.
    const bool is_aligned =
        operand.use == Code::gather
            ? !variant.has_edges
            : starts_on_vectors(problem, slot, lane_axis, width, variant.anchor);
    const uint64_t bit = uint64_t{1} << slot;
    if (stride == 1 && is_aligned) {
      variant.contiguous |= bit;
    } else if (!operand.swept) {
      continue;
    } else if (operand.use == Code::store) {
      return {};  // Stored lane by lane, a warp's writes would not coalesce.
    } else if (stride == 1 && operand.size * width >= kMinUnalignedBytes) {
      variant.unaligned |= bit;
    } else if (stride == 0) {
      variant.broadcast |= bit;
    }
    has_vectors |= operand.swept && ((variant.contiguous | variant.unaligned) & bit) != 0;
  }
  return has_vectors ? variant : Variant{};
}

/// For one vector of each operand that is read.
int registers_for(const Profile& profile, int width) {
  int registers = 0;
  for (const Profile::Operand& operand : profile.operands) {
    if (operand.moves_data() && operand.use != Code::store) {
      registers += (operand.size * width + 3) / 4;
    }
  }
  return registers;
}

/// The axis along which some load is dense although it is not along the last, as in a transpose.
std::optional<int> transpose_axis_of(const Problem& problem) {
  const Profile& profile = problem.profile;
  const int last = profile.rank - 1;
  if (profile.reduces() || profile.operands.size() > kMaxVectorOperands ||
      problem.extent(last) < kMinTransposedExtent) {
    return {};
  }
  for (size_t slot = 0; slot < profile.operands.size(); ++slot) {
    if (profile.operands[slot].use != Code::load || std::abs(problem.stride(slot, last)) <= 1)
      continue;
    for (int axis = 0; axis < last; ++axis) {
      if (problem.stride(slot, axis) == 1 && problem.extent(axis) >= kMinTransposedExtent)
        return axis;
    }
  }
  return {};
}

/// A variant whose threads each take a square, which they turn in their registers.
Variant transposing(const Problem& problem, int axis) {
  const Profile& profile = problem.profile;
  const int last = profile.rank - 1;
  int width = std::min(width_along(problem, last), width_along(problem, axis));
  while (width > 1 && (width * width * profile.cost > kMaxUnrolledCost ||
                       width * registers_for(profile, width) > 2 * kMaxRegistersInFlight ||
                       (problem.extent(last) | problem.extent(axis)) % width != 0)) {
    width /= 2;
  }
  Variant variant{.width = width, .unroll = width, .transpose_axis = axis};
  for (size_t slot = 0; width > 1 && slot < profile.operands.size(); ++slot) {
    const Profile::Operand& operand = profile.operands[slot];
    if (operand.use != Code::load && operand.use != Code::store) continue;
    const auto is_dense_along = [&](int lane_axis) {
      return problem.stride(slot, lane_axis) == 1 &&
             starts_on_vectors(problem, slot, lane_axis, width);
    };
    if (is_dense_along(last)) {
      variant.contiguous |= uint64_t{1} << slot;
    } else if (operand.use == Code::load && is_dense_along(axis)) {
      variant.transposed |= uint64_t{1} << slot;
    }
  }
  return variant;
}

int unroll_for(const Profile& profile, int width, int cost, int max_cost) {
  const int registers = registers_for(profile, width);
  // A reduction has few stores in flight, so it needs more loads to fill the memory's pipes.
  int unroll = std::min(4, (profile.reduces() ? 32 : 16) / width);
  while (unroll > 1 && (unroll * registers > kMaxRegistersInFlight ||
                        unroll * std::max(width, 2) * cost > max_cost)) {
    unroll /= 2;
  }
  return unroll;
}

/// Whether a short program sweeps a few dense vectors of halves once.
bool is_short_sweep_of_halves(const Profile& profile, const Variant& variant) {
  const auto moved = std::ranges::count_if(profile.operands, &Profile::Operand::moves_data);
  const bool is_dense = !variant.has_edges && variant.transpose_axis < 0 && profile.rank <= 2 &&
                        std::popcount(variant.contiguous | variant.broadcast) >= moved;
  return is_dense && variant.width == kVectorBytes / 2 && profile.sweep_count <= 1 &&
         profile.cost <= kMaxShortCost &&
         variant.unroll * registers_for(profile, variant.width) <= kMaxRegistersInFlight / 2;
}

bool can_hold_row(const Problem& problem, const Variant& variant) {
  return variant.width > 1 && !variant.across &&
         (!variant.has_edges || is_long_enough_for_edges(problem, variant));
}

bool fits_team(const Problem& problem, int unroll, int width) {
  return problem.row_length / width <= int64_t{kMaxBlockThreads} * unroll;
}

/// Whether all rows share an operand, as a norm's do its weight. Their length then hardly varies.
bool has_weights(const Problem& problem) {
  for (size_t slot = 0; slot < problem.profile.operands.size(); ++slot) {
    bool is_shared = problem.profile.operands[slot].moves_data();
    for (int axis = 0; axis < problem.profile.kept_rank; ++axis)
      is_shared &= problem.stride(slot, axis) == 0;
    if (is_shared) return true;
  }
  return false;
}

/// A team is a power of two, so a quarter of it would idle in a row of 768 or 3,072 elements.
bool has_rows_of_threes(const Problem& problem, const Variant& variant) {
  const int64_t team = problem.row_length / (3 * variant.width);
  return problem.row_count >= kManyRows && team * 3 * variant.width == problem.row_length &&
         team >= kWarpSize && std::has_single_bit(static_cast<uint64_t>(team)) &&
         !variant.has_edges;
}

/// Makes a team hold its row, if that fits. Very many rows that are swept once go faster in a loop.
void hold_row(const Problem& problem, Variant& variant) {
  const Profile& profile = problem.profile;
  const int unroll = unroll_for(profile, variant.width, profile.held_cost, kMaxRowCost);
  if (!fits_team(problem, unroll, variant.width) ||
      (profile.sweep_count == 1 && problem.row_count > kMaxHeldRows)) {
    return;
  }
  variant.holds_row = true;
  const bool takes_three = profile.sweep_count > 1 && unroll > 1 && has_weights(problem) &&
                           has_rows_of_threes(problem, variant);
  variant.unroll = takes_three ? 3 : unroll;
  for (size_t slot = 0; profile.sweep_count == 1 && slot < profile.operands.size(); ++slot) {
    const Profile::Operand& operand = profile.operands[slot];
    if (operand.use == Code::load && operand.swept &&
        problem.stride(slot, profile.kept_rank - 1) != 0) {
      variant.early |= uint64_t{1} << slot;
    }
  }
  // Products of a vector go fastest with a warp to a row: it needs no barrier, and leaves room for
  // the next kernel to load its own weights.
  const int for_a_warp = static_cast<int>(std::bit_ceil(
      static_cast<uint64_t>(ceil_div(problem.row_length, kWarpSize * variant.width))));
  if (variant.early != 0 && std::popcount(variant.early) <= 2 && problem.row_count >= kManyRows &&
      for_a_warp > unroll && for_a_warp * profile.held_cost * variant.width <= kMaxRowCost &&
      for_a_warp <= kMaxWarpUnroll) {
    variant.unroll = for_a_warp;
  }
}

/// A norm of a few rows is all latency. Its threads take few vectors, and load its weights early.
std::optional<Variant> small_norm(const Problem& problem) {
  const Profile& profile = problem.profile;
  if (problem.row_length < kLongRow ||
      std::ranges::none_of(profile.operands, &Profile::Operand::is_late))
    return {};
  Variant variant = vectorised(problem);
  if (variant.has_edges || !can_hold_row(problem, variant)) return {};
  hold_row(problem, variant);
  if (!variant.holds_row) return {};
  while (variant.unroll > 1 && fits_team(problem, variant.unroll / 2, variant.width))
    variant.unroll /= 2;
  for (size_t slot = 0; slot < profile.operands.size(); ++slot) {
    if (profile.operands[slot].is_late) variant.early |= uint64_t{1} << slot;
  }
  return variant;
}

}  // namespace

Problem::Problem(const Profile& profile, const FusedStep& step, const Arguments& arguments)
    : profile(profile), step(step), arguments(arguments) {
  for (int axis = 0; axis < profile.rank; ++axis) {
    (axis < profile.kept_rank ? row_count : row_length) *= extent(axis);
  }
  if (profile.reduces()) orient();
}

void Problem::orient() {
  int64_t most_bytes = 0;
  for (size_t slot = 0; slot < profile.operands.size(); ++slot) {
    if (!profile.operands[slot].moves_data()) continue;
    int64_t count = 1;
    for (int axis = 0; axis < profile.rank; ++axis) {
      if (stride(slot, axis) != 0) count *= extent(axis);
    }
    // Along the other axes, a gather of slices moves by its indices.
    if (profile.operands[slot].use == Code::gather && count > 1) count = row_count * row_length;
    const int64_t bytes = count * profile.operands[slot].size;
    if (bytes <= most_bytes) continue;
    most_bytes = bytes;
    main_size = profile.operands[slot].size;
    const int64_t between_rows = std::abs(stride(slot, profile.kept_rank - 1));
    const int64_t along_row = std::abs(stride(slot, profile.rank - 1));
    across = extent(profile.kept_rank - 1) > 1 && between_rows != 0 &&
             (between_rows < along_row || along_row == 0);
  }
}

// Long, dense rows, such as a weight matrix's, gain from vectors sooner.
bool is_small_problem(const Problem& problem) {
  const bool has_long_rows =
      problem.profile.reduces() && !problem.across && problem.row_length >= kLongRow;
  return problem.row_count * problem.row_length <= kSmallProblem / (has_long_rows ? 4 : 1);
}

Variant small_variant(const Problem& problem) {
  const Profile& profile = problem.profile;
  const Variant general{.unroll = unroll_for(profile, 1, profile.cost, kMaxUnrolledCost)};
  Variant variant = small_norm(problem).value_or(general);
  variant.wide = needs_wide_indices(problem);
  return variant;
}

Variant choose_variant(const Problem& problem) {
  if (is_small_problem(problem)) return small_variant(problem);
  const Profile& profile = problem.profile;
  Variant variant;
  if (const std::optional<int> axis = transpose_axis_of(problem)) {
    variant = transposing(problem, *axis);
  } else {
    variant = vectorised(problem);
    const int max_cost = profile.sweep_count > 1 ? kMaxRowCost : kMaxUnrolledCost;
    variant.unroll = unroll_for(profile, variant.width, profile.cost, max_cost);
    if (profile.reduces() && can_hold_row(problem, variant)) hold_row(problem, variant);
  }
  variant.wide = needs_wide_indices(problem);
  return variant;
}

int resident_blocks(const Profile& profile, const Variant& variant) {
  if (variant.holds_row) {
    // Edges take a centred norm just past the registers of two blocks, which it has no need of.
    const bool is_light = profile.sweep_count > 2 && profile.held_cost <= kMaxLightCost;
    return variant.has_edges && is_light ? 2 : 1;
  }
  // The assembler interleaves a costly op's lanes, until too few threads fit to fill the memory's
  // pipes.
  if (!profile.has_lean_costly_ops || !is_short_sweep_of_halves(profile, variant)) return 1;
  return profile.rank == 1 && profile.cost <= kMaxShortCost / 3 ? 3 : 2;
}

SmallVector<Variant, 3> variants_of_other_sizes(const Problem& problem) {
  SmallVector<Variant, 3> variants;
  Problem other = problem;
  const bool has_rows = problem.profile.reduces();
  const int64_t unit = has_rows ? problem.row_length : 1;
  for (const int64_t count : {int64_t{1}, kSmallProblem / unit + 1, kMaxHeldRows + 1}) {
    if (count > kMaxNarrowIndex / unit) continue;
    (has_rows ? other.row_count : other.row_length) = count;
    const Variant variant = choose_variant(other);
    if (std::ranges::find(variants, variant) == variants.end()) variants.push_back(variant);
  }
  return variants;
}

Variant embedded_variant(const Problem& problem, int width) {
  const Profile& profile = problem.profile;
  const int last = profile.rank - 1;
  if (profile.operands.size() > kMaxVectorOperands) width = 1;
  for (size_t slot = 0; slot < profile.operands.size(); ++slot) {
    if (profile.operands[slot].moves_data() && problem.stride(slot, last) == 1)
      width = std::min(width, kVectorBytes / profile.operands[slot].size);
  }
  while (problem.extent(last) % width != 0) width /= 2;
  Variant variant{.width = width, .holds_row = true, .wide = needs_wide_indices(problem)};
  for (size_t slot = 0; width > 1 && slot < profile.operands.size(); ++slot) {
    const Profile::Operand& operand = profile.operands[slot];
    if (!operand.moves_data()) continue;
    const int64_t stride = problem.stride(slot, last);
    if (stride == 0) variant.broadcast |= uint64_t{1} << slot;
    if (stride == 1 &&
        (operand.use == Code::gather || starts_on_vectors(problem, slot, last, width))) {
      variant.contiguous |= uint64_t{1} << slot;
    }
  }
  return variant;
}

}  // namespace mlx_like::cuda
