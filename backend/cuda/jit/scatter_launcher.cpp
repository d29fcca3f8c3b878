#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/jit/scatter_source.h"
#include "backend/cuda/kernels/scatter/parameters.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr uint32_t kBlockThreads = 256;
constexpr int64_t kMaxBlocksY = 65535;

/// Sorts the updates by row and then applies each row's in order, so no two threads share a target.
class ScatterLauncher final : public Launcher {
 public:
  ScatterLauncher(Gpu& gpu, const ScatterStep& step) : gpu_(gpu), step_(step) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    return 2 * arguments[step_.count] * sizeof(Update);
  }

  void warm(const Arguments& arguments) override {
    if (!sort_) sort_ = Kernel::find(gpu_, sort_runs_source());
    if (!merge_ && arguments[step_.count] > kSortedRun) {
      merge_ = Kernel::find(gpu_, merge_runs_source());
    }
    if (!apply_) apply_ = Kernel::find(gpu_, scatter_source(step_.combine, step_.dtype));
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    const Arguments& arguments = launch.arguments;
    warm(arguments);
    ScatterParameters parameters{.signal = {},
                                 .target = arguments.origin(step_.target, step_.dtype),
                                 .updates = arguments.origin(step_.updates, step_.dtype),
                                 .sorted = sort(launch),
                                 .count = arguments[step_.count],
                                 .width = arguments[step_.width]};
    const uint32_t columns =
        std::bit_ceil(static_cast<uint32_t>(std::min<int64_t>(parameters.width, kBlockThreads)));
    const uint32_t updates = kBlockThreads / columns;
    const Grid grid{
        .blocks_x = checked_blocks(ceil_div(parameters.count, updates)),
        .blocks_y = checked_blocks(std::min(ceil_div(parameters.width, columns), kMaxBlocksY)),
        .threads_x = columns,
        .threads_y = updates};
    if (grid.is_one_block()) parameters.signal = {launch.signal.counter, launch.signal.value};
    apply_->launch_with(launch, grid, parameters);
    return parameters.signal.counter != nullptr;
  }

 private:
  /// Returns the half of the scratch in which the sorted updates end up.
  const Update* sort(const Launch& launch) {
    const int64_t count = launch.arguments[step_.count];
    auto* sorted = reinterpret_cast<Update*>(launch.arguments.scratch);
    Update* spare = sorted + count;
    sort_->launch_with(
        launch, {.blocks_x = checked_blocks(ceil_div(count, kSortedRun)), .threads_x = kSortedRun},
        SortParameters{reinterpret_cast<int64_t*>(launch.arguments.origin(step_.rows, int64)),
                       sorted, count});
    const Grid grid{.blocks_x = checked_blocks(ceil_div(count, kBlockThreads)),
                    .threads_x = kBlockThreads};
    for (int64_t run = kSortedRun; run < count; run *= 2) {
      merge_->launch_with(launch, grid, MergeParameters{sorted, spare, count, run});
      std::swap(sorted, spare);
    }
    return sorted;
  }

  Gpu& gpu_;
  const ScatterStep& step_;
  std::shared_ptr<Kernel> sort_, merge_, apply_;
};

}  // namespace

std::unique_ptr<Launcher> make_launcher(const Target& target, const ScatterStep& step) {
  return std::make_unique<ScatterLauncher>(target.gpu, step);
}

}  // namespace mlx_like::cuda
