#include "backend/cuda/bundles/bundle.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "backend/cuda/bundles/conflicts.h"
#include "backend/cuda/bundles/piece.h"
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/jit/replay.h"
#include "backend/cuda/kernels/common/bundle_parameters.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/hash.h"

namespace mlx_like::cuda {
namespace {

constexpr size_t kMinPieces = 2;
constexpr size_t kMaxPieces = 12;

using Pieces = std::vector<std::unique_ptr<Piece>>;
using Fits = std::vector<Piece::Fit>;

/// Where a step runs. Those of one round run side by side, but those of one lane in turn.
struct Place {
  size_t round = 0;
  size_t lane = 0;
};

std::vector<Place> places_of(const Fits& fits, const Conflicts& conflicts,
                             const Arguments& arguments) {
  const auto is_one_block = [&](size_t i) { return fits[i].grid && fits[i].grid->is_one_block(); };
  std::vector<Place> places;
  for (size_t step = 0; step < fits.size(); ++step) {
    // Those that it waits for in the latest round.
    SmallVector<size_t> awaited;
    size_t round = 0;
    for (size_t earlier = 0; earlier < step; ++earlier) {
      if (places[earlier].round < round || !conflicts.between(earlier, step, arguments)) continue;
      if (std::exchange(round, places[earlier].round) < places[earlier].round) awaited.clear();
      awaited.push_back(earlier);
    }
    if (is_one_block(step) && std::ranges::all_of(awaited, is_one_block)) {
      for (const size_t earlier : awaited) {
        const size_t joined = places[earlier].lane;
        for (Place& place : places) place.lane = place.lane == joined ? step : place.lane;
      }
    } else if (!awaited.empty()) {
      ++round;
    }
    places.push_back({round, step});
  }
  return places;
}

Seat seat_of(const Grid& grid, uint32_t first_block) {
  return {.first_block = first_block,
          .blocks = grid.blocks_x,
          .threads_x = grid.threads_x,
          .threads_z = grid.threads_z,
          .x_bits = static_cast<uint32_t>(std::bit_width(grid.threads_x - 1)),
          .y_bits = static_cast<uint32_t>(std::countr_zero(grid.threads_y))};
}

Pieces pieces_of(const Target& target, std::span<const Step> steps) {
  Pieces pieces;
  for (const Step& step : steps) pieces.push_back(Piece::of(target, step));
  return pieces;
}

Fits fits_of(const Pieces& pieces, const Arguments& arguments) {
  Fits fits;
  fits.reserve(pieces.size());
  for (const auto& piece : pieces) fits.push_back(piece->fit(arguments));
  return fits;
}

std::string source_of(const Pieces& pieces, const Fits& fits) {
  KernelText text{.header = "common/bundle.cuh",
                  .bounds = "kMaxBlockThreads, 1",
                  .parameters = "Parameters",
                  .early = "  run_pieces(order, p.may_rehearse != 0",
                  .body = {}};
  std::string members = "  uint64_t may_rehearse;\n";
  std::string includes;
  for (size_t i = 0; i < fits.size(); ++i) {
    includes += concat("#include \"backend/cuda/kernels/", pieces[i]->header(), "\"\n");
    text.declarations +=
        concat("struct Piece", i, " {\n", pieces[i]->text(fits[i].variant), "};\n");
    members += concat("  Seated<Piece", i, "> piece", i, ";\n");
    text.early += concat(", p.piece", i);
  }
  text.declarations += concat("struct Parameters {\n", members, "};\n");
  text.early += ");\n";
  return includes + text.source();
}

class BundleLauncher final : public Launcher {
 public:
  BundleLauncher(const Target& target, std::span<const Step> steps,
                 std::vector<std::unique_ptr<Launcher>> singles)
      : gpu_(target.gpu),
        multiprocessors_(static_cast<uint32_t>(target.multiprocessors)),
        steps_(steps),
        singles_(std::move(singles)),
        pieces_(pieces_of(target, steps)) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const Fits fits = fits_for(arguments);
    size_t most = 0;
    for (size_t i = 0; i < fits.size(); ++i) {
      if (!fits[i].grid) most = std::max(most, singles_[i]->scratch_bytes(arguments));
    }
    return most;
  }

  void warm(const Arguments& arguments) override {
    const Fits fits = fits_for(arguments);
    for (size_t i = 0; i < fits.size(); ++i) {
      if (fits[i].grid) {
        kernel_for(fits);
      } else {
        singles_[i]->warm(arguments);
      }
    }
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    Launch unsignalled = launch;
    unsignalled.signal = {};
    const Fits fits = fits_for(launch.arguments);
    watch_size(fits, launch.arguments);
    if (!conflicts_) conflicts_.emplace(steps_, launch.arguments);
    const std::vector<Place> places = places_of(fits, *conflicts_, launch.arguments);
    const size_t last = std::ranges::max(places, {}, &Place::round).round;
    for (size_t round = 0; round <= last; ++round) {
      bool has_leader = launch_pieces(unsignalled, fits, places, round);
      for (size_t i = 0; i < fits.size(); ++i) {
        if (fits[i].grid || places[i].round != round) continue;
        if (std::exchange(has_leader, true) && launch.replay != nullptr)
          launch.replay->overlap_next(singles_[i]->scratch_bytes(launch.arguments) == 0);
        singles_[i]->launch(unsignalled);
      }
    }
    return false;
  }

 private:
  struct Known {
    std::vector<Variant> variants;
    std::shared_ptr<Kernel> kernel;
  };

  /// A step with no grid runs by itself. Among large steps all do, which spares the compiler.
  Fits fits_for(const Arguments& arguments) const {
    Fits fits = fits_of(pieces_, arguments);
    const auto small = static_cast<size_t>(std::ranges::count_if(fits, &Piece::Fit::is_small));
    if (small < std::max(kMinPieces, fits.size() - 1)) {
      for (Piece::Fit& fit : fits) fit.grid.reset();
    }
    return fits;
  }

  /// Says whether the round has any.
  bool launch_pieces(const Launch& launch, const Fits& fits, const std::vector<Place>& places,
                     size_t round) {
    Grid grid{.blocks_x = 0};
    std::array<std::optional<uint32_t>, kMaxPieces> first_block_of_lane;
    std::array<Seat, kMaxPieces> seats{};
    for (size_t i = 0; i < fits.size(); ++i) {
      if (!fits[i].grid || places[i].round != round) continue;
      const Grid& own = *fits[i].grid;
      std::optional<uint32_t>& first = first_block_of_lane[places[i].lane];
      if (!first) first = std::exchange(grid.blocks_x, grid.blocks_x + own.blocks_x);
      seats[i] = seat_of(own, *first);
      grid.threads_x = std::max(grid.threads_x, own.threads_x * own.threads_y * own.threads_z);
      grid.shared_bytes = std::max(grid.shared_bytes, own.shared_bytes);
    }
    if (grid.blocks_x == 0) return false;

    // Further blocks could not start early, so their rehearsals would come on top.
    words_.assign(1, grid.blocks_x <= multiprocessors_ ? 1 : 0);
    for (size_t i = 0; i < fits.size(); ++i) {
      append_words(seats[i], words_);
      pieces_[i]->append_parameters(launch.arguments, words_);
    }
    kernel_for(fits).launch(launch, grid, words_);
    return true;
  }

  Kernel& kernel_for(const Fits& fits) {
    for (const Known& known : known_) {
      if (std::ranges::equal(known.variants, fits, {}, {}, &Piece::Fit::variant))
        return *known.kernel;
    }
    Known known{{}, Kernel::find(gpu_, source_of(pieces_, fits))};
    for (const Piece::Fit& fit : fits) known.variants.push_back(fit.variant);
    return *known_.emplace_back(std::move(known)).kernel;
  }

  void watch_size(const Fits& fits, const Arguments& arguments) {
    const int64_t points = std::ranges::max(fits, {}, &Piece::Fit::points).points;
    // Sorts and scatters outgrow their pieces while they are still small.
    if (sizes_.sees_first_change(points)) {
      for (size_t i = 0; i < fits.size(); ++i) {
        if (!std::holds_alternative<FusedStep>(steps_[i])) singles_[i]->speculate(arguments);
      }
    }
    if (points < kMinSpeculatedPoints || !large_sizes_.sees_first_change(points)) return;
    const std::string text = source_of(pieces_, fits);
    if (!Kernel::should_speculate(gpu_, std::hash<std::string>()(text))) return;
    Kernel::speculate(gpu_, text);
    for (const auto& single : singles_) single->speculate(arguments);
  }

  Gpu& gpu_;
  const uint32_t multiprocessors_;
  const std::span<const Step> steps_;
  const std::vector<std::unique_ptr<Launcher>> singles_;
  const Pieces pieces_;
  /// From the first launch on.
  std::optional<Conflicts> conflicts_;
  std::vector<Known> known_;
  std::vector<uint64_t> words_;
  SizeWatch sizes_, large_sizes_;
};

}  // namespace

void LoneSequence::watch_size(const Target& target, const Arguments& arguments) {
  int64_t most = 0;
  for (const Step& step : steps_) {
    const auto* fused = std::get_if<FusedStep>(&step);
    if (fused == nullptr) continue;
    int64_t points = 1;
    for (const Param extent : fused->extents) points *= arguments[extent];
    most = std::max(most, points);
  }
  if (most < kMinSpeculatedPoints || !sizes_.sees_first_change(most)) return;
  // The first of its kind only leaves word, and the second writes the source.
  if (Kernel::should_speculate(target.gpu, kind_) || !Kernel::should_speculate(target.gpu, ~kind_))
    return;
  const Pieces pieces = pieces_of(target, steps_);
  Kernel::speculate(target.gpu, source_of(pieces, fits_of(pieces, arguments)));
}

Bundling find_bundles(std::span<const Step> steps) {
  // The longest sequences of pieces, and the other steps, which have no kinds.
  struct Sequence {
    std::span<const Step> steps;
    std::vector<uint64_t> kinds;
  };
  std::vector<Sequence> sequences;
  std::map<std::vector<uint64_t>, int> counts;
  while (!steps.empty()) {
    std::vector<uint64_t> kinds;
    for (const Step& step : steps) {
      const std::optional<uint64_t> kind = Piece::kind_of(step);
      if (!kind) break;
      kinds.push_back(*kind);
    }
    const size_t length = std::max<size_t>(kinds.size(), 1);
    if (kinds.size() >= kMinPieces && kinds.size() <= kMaxPieces) ++counts[kinds];
    sequences.push_back({steps.first(length), std::move(kinds)});
    steps = steps.subspan(length);
  }

  Bundling bundling;
  for (const Sequence& sequence : sequences) {
    const auto count = counts.find(sequence.kinds);
    if (count != counts.end() && count->second > 1) {
      bundling.units.push_back(sequence.steps);
      continue;
    }
    for (const Step& step : sequence.steps) bundling.units.emplace_back(&step, 1);
    // At either end of the segment, it is likely to be only a part.
    if (count == counts.end() || &sequence == &sequences.front() || &sequence == &sequences.back())
      continue;
    Hasher hasher;
    for (const uint64_t kind : sequence.kinds) hasher.add(kind);
    bundling.lone_sequences.emplace_back(sequence.steps, hasher.value());
  }
  return bundling;
}

std::unique_ptr<Launcher> make_bundle_launcher(const Target& target, std::span<const Step> steps,
                                               std::vector<std::unique_ptr<Launcher>> singles) {
  return std::make_unique<BundleLauncher>(target, steps, std::move(singles));
}

}  // namespace mlx_like::cuda
