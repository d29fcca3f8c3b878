#include "mlx_like/runtime/routines/sort.h"

#include "backend/cuda/routines/routines.h"
#include "backend/cuda/routines/row_sorter.h"
#include "backend/cuda/routines/selection.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

bool gives(const RoutineStep& step, SortResult result) {
  return options_from<SortOptions>(step.options).result == result;
}

class SortLauncher final : public Launcher {
 public:
  SortLauncher(const Target& target, const RoutineStep& step)
      : step_(step),
        input_(step.inputs[0]),
        sorter_(target, input_.dtype,
                {.values = gives(step, SortResult::values),
                 .positions = gives(step, SortResult::positions)}) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    return sorter_.scratch_bytes(rows_of(input_, arguments));
  }

  void warm(const Arguments& arguments) override { sorter_.warm(rows_of(input_, arguments)); }

  void speculate(const Arguments& arguments) override {
    sorter_.speculate_on_lengths(rows_of(input_, arguments));
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    sorter_.launch(launch, sort_parameters(step_, launch.arguments));
    return false;
  }

 private:
  const RoutineStep& step_;
  const RoutineStep::Operand& input_;
  RowSorter sorter_;
};

class SearchLauncher final : public Launcher {
 public:
  SearchLauncher(Gpu& gpu, const RoutineStep& step)
      : step_(step),
        kernel_(Kernel::find(gpu, sort_source(SortKernel::search, step.inputs[0].dtype,
                                              gives(step, SortResult::last_places)))) {}

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    const RoutineRun run(step_, launch.arguments);
    const int64_t length = run.inputs[0].shape.back();
    const int64_t rows = element_count(run.inputs[0].shape) / length;
    const int64_t count = element_count(run.inputs[1].shape);
    kernel_->launch_with(
        launch,
        {.blocks_x = checked_blocks(ceil_div(count * search_lanes(count), kSearchThreads)),
         .threads_x = kSearchThreads},
        SearchParameters{run.inputs[0].data, run.inputs[1].data,
                         reinterpret_cast<uint32_t*>(run.outputs[0].data), length, count,
                         count / rows});
    return false;
  }

 private:
  const RoutineStep& step_;
  const std::shared_ptr<Kernel> kernel_;
};

}  // namespace

std::unique_ptr<Launcher> make_sort_launcher(const Target& target, const RoutineStep& step) {
  const auto options = options_from<SortOptions>(step.options);
  if (options.searches()) return std::make_unique<SearchLauncher>(target.gpu, step);
  if (options.selects()) return make_selection_launcher(target, step);
  return std::make_unique<SortLauncher>(target, step);
}

}  // namespace mlx_like::cuda
