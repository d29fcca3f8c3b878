#include "backend/cuda/routines/selection.h"

#include <algorithm>
#include <array>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/kernels/sort/parameters.h"
#include "backend/cuda/routines/sort_kernels.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/routines/sort.h"

namespace mlx_like::cuda {
namespace {

static_assert(kMaxSelected <= kMaxChosen);

/// One run's extents, and what lies where in the scratch.
struct Rounds : ScratchLayout {
  Rounds(const RoutineStep& step, const Arguments& arguments)
      : rows(rows_of(step.inputs[0], arguments)),
        count(arguments[step.parameters[0]]),
        pitch(rows_of(step.outputs[0], arguments).length) {
    const int size = static_cast<int>(size_of(step.inputs[0].dtype));
    tile = int64_t{max_radix_items(size)} * kRadixThreads;
    int64_t length = rows.length;
    for (size_t turn = 0; turn < values.size() && length > tile; ++turn) {
      length = left_of(length);
      values[turn] = take(rows.count * length * size);
      positions[turn] = take(rows.count * length * sizeof(uint32_t));
    }
    const bool gives_values = options_from<SortOptions>(step.options).result == SortResult::values;
    chosen = take(gives_values && lists_others() ? rows.count * count * sizeof(uint32_t) : 0);
  }

  /// The length of a row after one more round.
  int64_t left_of(int64_t length) const {
    return length / tile * count + std::min(length % tile, count);
  }
  bool lists_others() const { return pitch > count; }

  Rows rows;
  int64_t count;
  /// The length of the output's rows.
  int64_t pitch;
  int64_t tile;
  /// The rounds before the last write to these by turns.
  std::array<size_t, 2> values{}, positions{};
  /// The last round's positions, if only the list of the others needs them.
  size_t chosen;
};

/// Each round keeps the wanted number of each tile's elements, until a row is one tile.
class SelectionLauncher final : public Launcher {
 public:
  SelectionLauncher(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu),
        step_(step),
        dtype_(step.inputs[0].dtype),
        with_positions_(options_from<SortOptions>(step.options).result == SortResult::positions),
        takes_last_(options_from<SortOptions>(step.options).part == SortPart::last),
        select_(Kernel::find(gpu, sort_source(SortKernel::select, dtype_))) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    return Rounds(step_, arguments).bytes;
  }

  void warm(const Arguments& arguments) override {
    if (others_ || !Rounds(step_, arguments).lists_others()) return;
    others_ = Kernel::find(
        gpu_, sort_source(SortKernel::others, with_positions_ ? uint32 : dtype_, with_positions_));
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    const Arguments& arguments = launch.arguments;
    warm(arguments);
    const Rounds rounds(step_, arguments);
    const RoutineStep::Operand& output = step_.outputs[0];
    const std::byte* const from = arguments.origin(step_.inputs[0].access, dtype_);
    const auto output_at = [&](int64_t place) {
      return arguments.origin(output.access, output.dtype) + place * size_of(output.dtype);
    };

    SelectParameters p = shorten_rows(launch, rounds, from);
    std::byte* const selected = output_at(takes_last_ ? rounds.pitch - rounds.count : 0);
    p.values = with_positions_ ? nullptr : selected;
    p.values_pitch = rounds.pitch;
    std::byte* const chosen = rounds.lists_others() ? arguments.scratch + rounds.chosen : nullptr;
    p.positions = reinterpret_cast<uint32_t*>(with_positions_ ? selected : chosen);
    p.positions_pitch = with_positions_ ? rounds.pitch : rounds.count;
    p.tiles_per_row = 1;
    select_->launch_with(
        launch, radix_grid(checked_blocks(rounds.rows.count), dtype_, /*with_positions=*/true), p);
    if (!rounds.lists_others()) return false;

    const uint32_t tiles = checked_blocks(ceil_div(rounds.rows.length, kOthersTile));
    others_->launch_with(
        launch,
        {.blocks_x = checked_blocks(rounds.rows.count * tiles), .threads_x = kOthersThreads},
        OthersParameters{from, output_at(takes_last_ ? 0 : rounds.count), p.positions,
                         p.positions_pitch, rounds.rows.length, tiles, p.count});
    return false;
  }

 private:
  /// Launches the rounds before the last, and returns what the last one reads.
  SelectParameters shorten_rows(const Launch& launch, const Rounds& rounds, const void* from) {
    std::byte* const scratch = launch.arguments.scratch;
    SelectParameters p{};
    p.from = from;
    p.length = rounds.rows.length;
    p.count = static_cast<int16_t>(rounds.count);
    p.takes_last = takes_last_;
    for (size_t turn = 0; p.length > rounds.tile; turn ^= 1) {
      p.values = scratch + rounds.values[turn];
      p.positions = reinterpret_cast<uint32_t*>(scratch + rounds.positions[turn]);
      p.values_pitch = p.positions_pitch = rounds.left_of(p.length);
      p.tiles_per_row = checked_blocks(ceil_div(p.length, rounds.tile));
      const Grid grid{.blocks_x = checked_blocks(rounds.rows.count * p.tiles_per_row),
                      .threads_x = kRadixThreads};
      select_->launch_with(launch, grid, p);
      p.from = p.values;
      p.positions_from = p.positions;
      p.length = p.values_pitch;
    }
    return p;
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  const Dtype dtype_;
  const bool with_positions_;
  const bool takes_last_;
  const std::shared_ptr<Kernel> select_;
  std::shared_ptr<Kernel> others_;
};

}  // namespace

std::unique_ptr<Launcher> make_selection_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<SelectionLauncher>(target.gpu, step);
}

}  // namespace mlx_like::cuda
