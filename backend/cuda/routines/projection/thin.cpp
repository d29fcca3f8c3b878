#include <algorithm>
#include <bit>
#include <string>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/jit/kernel_text.h"
#include "backend/cuda/kernels/thin/parameters.h"
#include "backend/cuda/routines/projection/source.h"
#include "backend/cuda/routines/routines.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/routines/thin_product.h"

namespace mlx_like::cuda {
namespace thin {
namespace {

using mlx_like::thin::Operands;
using mlx_like::thin::Selection;

/// Long sums are cut into parts until there are this many blocks, and shared among a block's warps
/// until there are so many of those. Both fill most cards once.
constexpr int64_t kWantedBlocks = 128;
constexpr int64_t kWantedWarps = 2048;
constexpr int64_t kMinPartDepth = 4096;
constexpr int64_t kMinWarpDepth = 64;

Factor lines_of(const Tensor& matrix) {
  const size_t down = matrix.shape.size() - 2;
  return {matrix.data, matrix.shape[down], matrix.strides[down], matrix.strides.back()};
}

template <class T>
const T* data_of(const Tensor* tensor) {
  return tensor != nullptr ? reinterpret_cast<const T*>(tensor->data) : nullptr;
}

/// Cuts the rows of a large matrix into those of blocks. Gathered ones are sorted by matrix first.
class RowCutter {
 public:
  RowCutter(Gpu& gpu, const RoutineStep& step, int height) : height_(height) {
    if (mlx_like::thin::selection_of(step) == Selection::gathered)
      grouping_ = Kernel::find(gpu, projection::grouping_source());
  }

  int64_t blocks(const Operands& p, int64_t rows) const {
    return grouping_ ? p.weights.shape[0] + rows / height_ : ceil_div(rows, height_);
  }

  size_t scratch_bytes(const Operands& p) const {
    const int64_t rows = p.x.shape[0];
    return grouping_ ? blocks(p, rows) * sizeof(projection::RowGroup) + rows * sizeof(int64_t) : 0;
  }

  Grouping launch(const Launch& launch, const Operands& p) const {
    if (!grouping_) return {};
    const int64_t rows = p.x.shape[0];
    projection::Parameters parameters{};
    parameters.selector = data_of<int64_t>(p.selector);
    parameters.batch = element_count(p.selector->shape);
    parameters.m = rows / parameters.batch;
    parameters.groups = reinterpret_cast<projection::RowGroup*>(launch.arguments.scratch);
    parameters.order = reinterpret_cast<int64_t*>(parameters.groups + blocks(p, rows));
    parameters.group_height = height_;
    grouping_->launch_with(
        launch,
        {.blocks_x = checked_blocks(p.weights.shape[0]), .threads_x = projection::kGroupingThreads},
        parameters);
    return {parameters.groups, parameters.order, p.weights.strides[0]};
  }

 private:
  const int height_;
  std::shared_ptr<Kernel> grouping_;
};

/// How one run of a contraction is shared out. It depends on the shapes alone.
struct Division {
  Division(const Operands& p, const RowCutter& cutter)
      : halves_are_left(is_half(p.x.dtype)),
        halves(lines_of(halves_are_left ? p.x : p.weights)),
        floats(lines_of(halves_are_left ? p.weights : p.x)),
        layout(p.selection == Selection::gathered   ? Layout::gathered
               : p.selection == Selection::segments ? Layout::segments
               : halves.k_stride == 1               ? Layout::along_k
                                                    : Layout::across),
        groups(floats.lines > kGroupLines ? 2 : 1),
        depth(p.x.shape[1]),
        blocks_of_halves(cutter.blocks(p, halves.lines)),
        blocks_of_floats(ceil_div(floats.lines, groups * kGroupLines)) {
    if (layout == Layout::segments) {
      parts = element_count(p.selector->shape) / 2;
      part_depth = ceil_div(depth, parts);
    } else {
      const int64_t wanted = std::min(kWantedBlocks / blocks(), depth / kMinPartDepth);
      if (layout != Layout::gathered) parts = std::max<int64_t>(wanted, 1);
      part_depth = round_up(ceil_div(depth, parts), int64_t{kStepDepth});
    }
    const int64_t useful = std::min(kWantedWarps / blocks(), ceil_div(part_depth, kMinWarpDepth));
    warps =
        std::bit_floor(static_cast<uint32_t>(std::clamp<int64_t>(useful, 2, kMaxContractionWarps)));
  }

  int64_t blocks() const { return parts * blocks_of_halves * blocks_of_floats; }
  int64_t size() const { return halves.lines * floats.lines; }
  bool merges() const { return parts > 1 && layout != Layout::segments; }

  bool floats_have_vectors(int64_t matrix_stride) const {
    constexpr int64_t kVector = 4;
    const auto first = reinterpret_cast<int64_t>(floats.elements) / int64_t{sizeof(float)};
    return floats.k_stride == 1 && (first | floats.line_stride | matrix_stride) % kVector == 0 &&
           depth % (2 * kVector) == 0 && layout != Layout::segments;
  }

  bool halves_are_left;
  Factor halves, floats;
  Layout layout;
  int groups;
  int64_t depth, blocks_of_halves, blocks_of_floats;
  int64_t parts = 1, part_depth;
  uint32_t warps;
};

class ContractionLauncher final : public Launcher {
 public:
  ContractionLauncher(const Target& target, const RoutineStep& step)
      : gpu_(target.gpu),
        step_(step),
        cutter_(gpu_, step, kLines),
        merging_(Kernel::find(gpu_, source("kMergingThreads", "MergingParameters", "merge"))) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const RoutineRun run(step_, arguments);
    const Operands p(run);
    const Division d(p, cutter_);
    return d.merges() ? d.parts * d.size() * sizeof(float) : cutter_.scratch_bytes(p);
  }

  void warm(const Arguments& arguments) override {
    kernel_for(Division(Operands(RoutineRun(step_, arguments)), cutter_));
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    const RoutineRun run(step_, launch.arguments);
    const Operands p(run);
    const Division d(p, cutter_);
    auto* const out = reinterpret_cast<float*>(p.out.data);
    auto* const parts = reinterpret_cast<float*>(launch.arguments.scratch);
    const Grouping grouping = cutter_.launch(launch, p);
    const uint32_t sums = d.warps * kLines * d.groups * kGroupLines;
    kernel_for(d).launch_with(
        launch,
        {.blocks_x = checked_blocks(d.blocks()),
         .threads_x = d.warps * kWarpSize,
         .shared_bytes = sums * uint32_t{sizeof(float)}},
        ContractionParameters{
            .halves = d.halves,
            .floats = d.floats,
            .depth = d.depth,
            .part_depth = d.part_depth,
            .segments = data_of<int64_t>(p.selector),
            .places = data_of<int64_t>(p.places),
            .grouping = grouping,
            .out = d.merges() ? parts : out,
            .out_stride_of_halves = d.halves_are_left ? d.floats.lines : 1,
            .out_stride_of_floats = d.halves_are_left ? 1 : d.halves.lines,
            .blocks_of_halves = static_cast<uint32_t>(d.blocks_of_halves),
            .blocks_of_floats = static_cast<uint32_t>(d.blocks_of_floats),
            .factor = p.factor,
            .has_vectors = d.floats_have_vectors(grouping.matrix_stride) ? 1U : 0U});
    if (d.merges()) {
      merging_->launch_with(launch,
                            {.blocks_x = checked_blocks(ceil_div(d.size(), kMergingThreads)),
                             .threads_x = kMergingThreads},
                            MergingParameters{parts, out, d.parts, d.size()});
    }
    return false;
  }

 private:
  static std::string source(const std::string& bounds, const char* parameters,
                            const std::string& call) {
    return KernelText{.header = "thin/contraction.cuh",
                      .bounds = concat("thin::", bounds),
                      .parameters = concat("thin::", parameters),
                      .body = concat("  thin::", call, "(p);\n")}
        .source();
  }

  Kernel& kernel_for(const Division& d) {
    std::shared_ptr<Kernel>& kernel = kernels_[d.layout == Layout::across ? 1 : 0][d.groups - 1];
    if (!kernel) {
      const std::string call =
          concat("Contraction<", type_of(step_.inputs[d.halves_are_left ? 0 : 1].dtype),
                 ", thin::Layout{", static_cast<int>(d.layout), "}, ", d.groups, ">::run");
      const int resident = d.layout == Layout::segments && d.groups == 1 ? 2 : 1;
      const std::string bounds = concat("kMaxContractionWarps * kWarpSize, ", resident);
      kernel = Kernel::find(gpu_, source(bounds, "ContractionParameters", call));
    }
    return *kernel;
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  const RowCutter cutter_;
  const std::shared_ptr<Kernel> merging_;
  /// By whether the layout is `across`, and by the groups.
  std::shared_ptr<Kernel> kernels_[2][2];
};

class ExpansionLauncher final : public Launcher {
 public:
  ExpansionLauncher(const Target& target, const RoutineStep& step)
      : step_(step),
        cutter_(target.gpu, step, kExpansionRows),
        kernel_(Kernel::find(target.gpu, source(step))) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    return cutter_.scratch_bytes(Operands(RoutineRun(step_, arguments)));
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    const RoutineRun run(step_, launch.arguments);
    const Operands p(run);
    const ExpansionParameters parameters{.x = lines_of(p.x),
                                         .weights = lines_of(p.weights),
                                         .grouping = cutter_.launch(launch, p),
                                         .addend = data_of<void>(p.addend),
                                         .out = p.out.data,
                                         .depth = static_cast<uint32_t>(p.x.shape[1]),
                                         .factor = p.factor};
    const int64_t blocks =
        cutter_.blocks(p, p.x.shape[0]) * ceil_div(p.out.shape[1], kExpansionColumns);
    kernel_->launch_with(
        launch, {.blocks_x = checked_blocks(blocks), .threads_x = kExpansionThreads}, parameters);
    return false;
  }

 private:
  static std::string source(const RoutineStep& step) {
    const bool is_gathered = mlx_like::thin::selection_of(step) == Selection::gathered;
    return KernelText{.header = "thin/expansion.cuh",
                      .bounds = "thin::kExpansionThreads, 2",
                      .parameters = "thin::ExpansionParameters",
                      .body = concat("  thin::expand<", type_of(step.outputs[0].dtype),
                                     is_gathered ? ", true" : ", false", ">(p);\n")}
        .source();
  }

  const RoutineStep& step_;
  const RowCutter cutter_;
  const std::shared_ptr<Kernel> kernel_;
};

}  // namespace
}  // namespace thin

std::unique_ptr<Launcher> make_thin_launcher(const Target& target, const RoutineStep& step) {
  if (mlx_like::thin::expands(step)) return std::make_unique<thin::ExpansionLauncher>(target, step);
  return std::make_unique<thin::ContractionLauncher>(target, step);
}

}  // namespace mlx_like::cuda
