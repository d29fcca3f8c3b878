// Launches attention by tiles, and its gradients.
#include <algorithm>
#include <optional>

#include "backend/cuda/driver/tensor_map.h"
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/kernels/split/parameters.h"
#include "backend/cuda/routines/attention/preparation.h"
#include "backend/cuda/routines/attention/tiling.h"
#include "backend/cuda/routines/clearing.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

/// The parts of the scratch start at multiples of this.
constexpr int64_t kAlignment = 256;
/// With no more keys, a mask's summary costs the result more time than it saves.
constexpr int64_t kFewKeys = 128;

HeadRows rows_by_position(const Tensor& tensor) {
  return {tensor.data, tensor.strides[0], tensor.strides[2], tensor.strides[1]};
}

/// One pass over the tiles.
class TileKernel {
 public:
  TileKernel(const Target& target, const TileForm& form)
      : form_(form),
        residents_(int64_t{target.multiprocessors} * form.shares.residents),
        kernel_(Kernel::find(target.gpu, form.source())) {}

  /// Whether some blocks take a second tile, for which they need a counter.
  bool counts_tiles(const AttentionRun& run) const {
    return form_.in_groups && tiles(run) > residents_;
  }

  void launch(const Launch& launch, const AttentionRun& run, TileParameters p,
              uint32_t* counter) const {
    p.tiles = static_cast<int32_t>(checked_blocks(tiles(run)));
    p.sequences_at_a_time = sequences_at_a_time(run);
    const Grid grid{.blocks_x = static_cast<uint32_t>(counts_tiles(run) ? residents_ : p.tiles),
                    .threads_x = form_.threads(),
                    .shared_bytes = form_.shared_bytes()};
    if (!form_.in_groups) return kernel_->launch_with(launch, grid, p);

    GroupTileParameters all{};
    all.own.features = map(p.own.features, own(run), form_.options.width, form_.own_count());
    if (form_.pass != TilePass::result) {
      all.own.values = map(p.own.values, own(run), form_.options.value_width, form_.own_count());
    }
    all.swept = {map(p.swept.features, swept(run), form_.options.width, form_.shares.step),
                 map(p.swept.values, swept(run), form_.options.value_width, form_.shares.step)};
    all.tiles = p;
    all.taken = counts_tiles(run) ? counter : nullptr;
    kernel_->launch_with(launch, grid, all);
  }

 private:
  const Shape& own(const AttentionRun& run) const {
    return (form_.pass == TilePass::key_gradients ? run.keys() : run.queries()).shape;
  }
  const Shape& swept(const AttentionRun& run) const {
    return (form_.pass == TilePass::key_gradients ? run.queries() : run.keys()).shape;
  }

  int64_t tiles(const AttentionRun& run) const {
    const Shape& shape = own(run);
    return shape[0] * shape[1] * ceil_div(shape[2], form_.own_count()) * form_.value_parts();
  }

  /// Equal shares, each of which sweeps no more than stays in the second-level cache. But a share's
  /// short tiles must be enough to even out its long ones.
  int32_t sequences_at_a_time(const AttentionRun& run) const {
    constexpr int64_t kCachedBytes = 24 << 20;
    constexpr int64_t kLeastWaves = 3;
    const int64_t bytes = run.batch() * swept(run)[1] * swept(run)[2] * form_.pair_bytes();
    const int64_t shares = std::clamp<int64_t>(tiles(run) / (kLeastWaves * residents_), 1,
                                               ceil_div(bytes, kCachedBytes));
    return static_cast<int32_t>(ceil_div(run.batch() * own(run)[1], shares));
  }

  TensorMap map(const HeadRows& rows, const Shape& shape, int width, int count) const {
    const int parts = form_.has_parts ? split::kParts : 1;
    return map_panels({.data = rows.data,
                       .width = width,
                       .extents = {shape[2], shape[1], shape[0] * parts},
                       .strides = {rows.stride, rows.head_stride, rows.example_stride}},
                      count);
  }

  const TileForm form_;
  const int64_t residents_;
  const std::shared_ptr<Kernel> kernel_;
};

/// The scratch has a counter for each pass, the mask's summary, and then the queries' summaries or
/// the operands' parts.
class TiledLauncher final : public Launcher {
 public:
  TiledLauncher(const Target& target, const RoutineStep& step) : target_(target), step_(step) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    warm(arguments);
    const RoutineRun routine(step_, arguments);
    const AttentionRun run(routine);
    const size_t shared = counter_bytes(run) + mask_bytes(run);
    if (is_forward()) return shared + (splitter_ ? RowSplitter::scratch_bytes(run) : 0);
    return shared + run.batch() * run.heads() * run.length() * sizeof(QuerySummary);
  }

  void warm(const Arguments& /*arguments*/) override {
    if (first_) return;
    const TileForm form(target_.gpu, step_,
                        is_forward() ? TilePass::result : TilePass::query_gradients);
    if (!is_forward()) {
      second_.emplace(target_, TileForm(target_.gpu, step_, TilePass::key_gradients));
    } else if (form.has_parts) {
      second_.emplace(target_, TileForm(target_.gpu, step_, form.pass, /*mends=*/true));
      splitter_.emplace(target_.gpu);
    }
    if (form.options.mask != AttentionOptions::Mask::none) {
      summariser_.emplace(target_.gpu, step_.inputs[3].dtype);
    }
    if (form.in_groups) clearing_.emplace(target_.gpu);
    first_.emplace(target_, form);
  }

  bool can_replay() const override { return true; }

  bool launch(const Launch& launch) override {
    warm(launch.arguments);
    const RoutineRun routine(step_, launch.arguments);
    const AttentionRun run(routine);
    auto* const counters = reinterpret_cast<uint32_t*>(launch.arguments.scratch);
    std::byte* const summary = launch.arguments.scratch + counter_bytes(run);
    std::byte* const rest = summary + mask_bytes(run);
    if (counter_bytes(run) > 0) clearing_->launch(launch, 1);

    TileParameters p{};
    p.attention = parameters_of(run);
    if (mask_bytes(run) > 0) p.mask = summariser_->launch(launch, run, summary);
    p.own.features = p.attention.queries;
    p.swept = {p.attention.keys, p.attention.values};
    if (is_forward()) {
      TileParameters of_parts = p;
      if (splitter_) splitter_->launch(launch, run, rest, of_parts);
      first_->launch(launch, run, of_parts, counters);
      if (second_) second_->launch(launch, run, p, nullptr);
      return false;
    }
    p.own.values = rows_by_position(run.result_cotangent());
    p.result = rows_by_position(run.result());
    p.summaries = reinterpret_cast<QuerySummary*>(rest);
    p.cotangents.features = rows_by_position(run.query_cotangent());
    first_->launch(launch, run, p, counters);
    std::swap(p.own, p.swept);
    p.cotangents = {rows_by_position(run.key_cotangent()), rows_by_position(run.value_cotangent())};
    second_->launch(launch, run, p, counters + 1);
    return false;
  }

 private:
  bool is_forward() const { return step_.routine == Routine::attention; }

  size_t counter_bytes(const AttentionRun& run) const {
    return first_->counts_tiles(run) || (second_ && second_->counts_tiles(run)) ? kAlignment : 0;
  }
  size_t mask_bytes(const AttentionRun& run) const {
    if (!summariser_) return 0;
    if (is_forward() && run.key_count() <= kFewKeys && run.mask_stride(3) == 1) return 0;
    return round_up(MaskSummariser::scratch_bytes(run), kAlignment);
  }

  const Target target_;
  const RoutineStep& step_;
  std::optional<Clearing> clearing_;
  std::optional<MaskSummariser> summariser_;
  std::optional<RowSplitter> splitter_;
  /// For the result and its mending, or for the queries' cotangents and the others.
  std::optional<TileKernel> first_, second_;
};

}  // namespace

std::unique_ptr<Launcher> make_tiled_launcher(const Target& target, const RoutineStep& step) {
  return std::make_unique<TiledLauncher>(target, step);
}

}  // namespace mlx_like::cuda
