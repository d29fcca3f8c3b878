#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/batches.h"
#include "backend/cuda/jit/binding.h"
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/jit/known_sources.h"
#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/jit/replay.h"
#include "backend/cuda/jit/source.h"
#include "backend/cuda/kernels/common/parameters.h"
#include "backend/cuda/launch/size_watch.h"
#include "mlx_like/base/hash.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

class FusedLauncher final : public Launcher {
 public:
  FusedLauncher(const Target& target, const FusedStep& step)
      : gpu_(target.gpu),
        capacity_{target.multiprocessors, target.gpu.threads_per_multiprocessor()},
        step_(step),
        profile_(*step.program),
        words_(word_count(*step.program)) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    if (!profile_.can_split_rows()) return 0;
    const Problem problem(profile_, step_, arguments);
    return partial_bytes(problem, choose_grid(problem, choose_variant(problem), capacity_));
  }

  void warm(const Arguments& arguments) override {
    kernel_for(choose_variant(Problem(profile_, step_, arguments)));
  }

  void speculate(const Arguments& arguments) override {
    const Problem problem(profile_, step_, arguments);
    for (const Variant& variant : variants_of_other_sizes(problem))
      Kernel::speculate(gpu_, fused_source(*step_.program, profile_, variant));
  }

  bool can_replay() const override { return true; }
  bool can_wait() const override { return true; }

  bool is_one_block(const Arguments& arguments) const override {
    const Problem problem(profile_, step_, arguments);
    return choose_grid(problem, choose_variant(problem), capacity_).is_one_block();
  }

  bool join(Batches& batches, const Arguments& arguments) override {
    if (profile_.reduces()) return false;
    const Problem problem(profile_, step_, arguments);
    Variant variant = choose_variant(problem);
    const int64_t threads = ceil_div(problem.row_length, int64_t{variant.width} * variant.unroll);
    if (variant.transpose_axis >= 0 || variant.sweeps_lines(profile_) ||
        !Batches::can_take(words_.size(), threads))
      return false;
    variant.is_batched = true;
    bind_unsplit(problem, words_);
    batches.add(kernel_for(variant), threads, words_);
    return true;
  }

  bool launch(const Launch& launch) override {
    const Problem problem(profile_, step_, launch.arguments);
    const Variant variant = choose_variant(problem);
    Kernel& kernel = kernel_for(variant);
    watch_size(problem, kernel);
    Grid grid = choose_grid(problem, variant, capacity_);
    bind_operands(problem, words_);

    Frame frame{.wait = {},
                .signal = {},
                .scratch = reinterpret_cast<char*>(launch.arguments.scratch),
                .row_count = static_cast<uint64_t>(problem.row_count),
                .row_length = static_cast<uint64_t>(problem.row_length),
                .splits = grid.blocks_y,
                .stage = Stage::whole,
                .is_settled = are_settled(launch, variant.early) ? 1U : 0U};
    // Beside another kernel, it would start too late to load anything early.
    if (variant.early != 0 && launch.replay != nullptr) launch.replay->overlap_next(false);
    const auto run = [&] {
      std::memcpy(words_.data(), &frame, sizeof(frame));
      kernel.launch(launch, grid, words_);
    };
    if (grid.is_one_block()) {
      frame.wait = {launch.wait.counter, launch.wait.value};
    } else {
      park(gpu_, launch);
    }
    if (frame.splits > 1) {
      frame.stage = Stage::partial;
      run();
      frame.stage = Stage::merge;
      grid.blocks_y = 1;
    }
    if (grid.is_one_block()) frame.signal = {launch.signal.counter, launch.signal.value};
    run();
    return frame.signal.counter != nullptr;
  }

 private:
  struct Known {
    Variant variant;
    std::shared_ptr<Kernel> kernel;
  };

  void watch_size(const Problem& problem, const Kernel& kernel) {
    const int64_t points = problem.row_count * problem.row_length;
    if (points < kMinSpeculatedPoints || !sizes_.sees_first_change(points)) return;
    Hasher hasher;
    hasher.add(reinterpret_cast<uintptr_t>(&kernel),
               profile_.rank > 1 ? problem.extent(profile_.rank - 1) : 0);
    if (Kernel::should_speculate(gpu_, hasher.value())) speculate(problem.arguments);
  }

  bool are_settled(const Launch& launch, uint64_t operands) const {
    for (; operands != 0; operands &= operands - 1) {
      if (!launch.is_settled(step_.operands[std::countr_zero(operands)])) return false;
    }
    return true;
  }

  /// The variant that ran last comes first.
  Kernel& kernel_for(const Variant& variant) {
    auto known = std::find_if(known_.begin(), known_.end(),
                              [&](const Known& other) { return other.variant == variant; });
    if (known == known_.end()) {
      const std::string source = known_fused_source(step_.program, profile_, variant);
      known = known_.insert(known_.end(), {variant, Kernel::find(gpu_, source)});
    }
    if (known != known_.begin()) std::iter_swap(known, known_.begin());
    return *known_.front().kernel;
  }

  Gpu& gpu_;
  const Capacity capacity_;
  const FusedStep& step_;
  const Profile profile_;
  std::vector<Known> known_;
  std::vector<uint64_t> words_;
  SizeWatch sizes_;
};

}  // namespace

std::unique_ptr<Launcher> make_launcher(const Target& target, const FusedStep& step) {
  return std::make_unique<FusedLauncher>(target, step);
}

}  // namespace mlx_like::cuda
