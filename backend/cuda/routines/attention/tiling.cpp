// The more rows a warp has, the less it reads from shared memory, as long as its sums and scores
// fit its registers. The forms are the fastest that were measured on an H100.
#include "backend/cuda/routines/attention/tiling.h"

#include <algorithm>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/kernels/common/parameters.h"
#include "backend/cuda/kernels/split/parameters.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

/// What a block has for its tiles on compute capability 9.0, beside its barriers.
constexpr uint32_t kGroupSharedBytes = 226 * 1024;
/// The columns of sums that fit a lane's registers beside its scores.
constexpr int kMostSums = 256;

}  // namespace

bool attends_in_groups(const Gpu& gpu, const RoutineStep& step) {
  return gpu.compute_capability() == 90 &&
         (is_half(step.inputs[0].dtype) || attends_with_parts(gpu, step));
}

bool attends_with_parts(const Gpu& gpu, const RoutineStep& step) {
  return step.routine == Routine::attention && step.inputs[0].dtype == float32 &&
         (gpu.compute_capability() == 80 || gpu.compute_capability() == 90);
}

TileForm::TileForm(const Gpu& gpu, const RoutineStep& step, TilePass its_pass, bool it_mends)
    : routine(step),
      options(options_from<AttentionOptions>(step.options)),
      pass(its_pass),
      mends(it_mends),
      in_groups(!mends && attends_in_groups(gpu, step)),
      has_parts(!mends && attends_with_parts(gpu, step)) {
  if (in_groups) {
    has_parts ? choose_for_groups_with_parts() : choose_for_groups();
    while (shared_bytes() > kGroupSharedBytes) --stages;
  } else {
    has_parts ? choose_for_warps_with_parts() : choose_for_warps();
  }
}

/// These need no more than the 99 KiB of shared memory that every device has.
void TileForm::choose_for_warps() {
  const bool is_float = routine.inputs[0].dtype == float32;
  const bool is_narrow = options.width + options.value_width <= 128;
  const bool has_mask = options.mask != AttentionOptions::Mask::none;
  if (pass != TilePass::result && is_float) {
    shares = {.warps = is_narrow ? 4 : 2, .step = is_narrow ? 32 : 16};
  } else if (pass != TilePass::result) {
    shares = {.step = is_narrow ? 64 : 32, .residents = is_narrow && !has_mask ? 3 : 1};
  } else if (widest() > kMostSums) {
    shares = {.step = 16};
    stages = 1;
    take_half_of_values_above(kMostSums);
  } else if (widest() > 128) {
    shares = {.warps = is_float ? 2 : 4, .step = is_float ? 16 : 32};
  } else if (is_float) {
    shares = {.rows = widest() <= 64 ? 32 : 16, .step = 32};
  } else {
    shares = {.rows = has_mask ? 16 : 32, .step = has_mask || widest() <= 96 ? 64 : 32};
  }
}

/// These need the 163 KiB of compute capability 8.0.
void TileForm::choose_for_warps_with_parts() {
  shares = widest() > 128 ? AttentionForm{.step = 16} : AttentionForm{.warps = 8, .step = 32};
  stages = widest() > 64 ? 1 : 2;
}

/// Narrow heads spend as long on their weights as on their products, so they need more groups at
/// work. Several blocks of one group have those, and waste less on short sequences.
void TileForm::choose_for_groups() {
  if (widest() <= 64) {
    shares = {.step = pass == TilePass::result ? 128 : 64,
              .residents = pass == TilePass::key_gradients ? 2 : 3};
    stages = pass == TilePass::result ? 2 : 3;
    return;
  }
  take_half_of_values_above(kMostSums);
  stages = 3;
  shares = {.warps = 8, .step = 64};
  if (pass == TilePass::query_gradients) {
    if (widest() <= 128 && options.mask != AttentionOptions::Mask::adds) shares.step = 128;
  } else if (pass == TilePass::result) {
    shares.step = options.width > 256 ? 32 : options.width > 192 || value_part > 128 ? 80 : 128;
  }
}

/// A step's sums need as many registers as those of all the steps before.
void TileForm::choose_for_groups_with_parts() {
  take_half_of_values_above(kMostSums / 2);
  shares = options.width > 128 ? AttentionForm{.step = 32} : AttentionForm{.warps = 8};
}

void TileForm::take_half_of_values_above(int width) {
  if (value_part <= width) return;
  value_part = static_cast<int>(round_up(value_part / 2, AttentionOptions::kWidthMultiple));
}

int TileForm::widest() const { return std::max(options.width, options.value_width); }

int TileForm::row_bytes(int width) const {
  const auto halves =
      static_cast<int>(in_groups ? 2 * round_up(width, 64) : 2 * round_up(width, 16) + 16);
  if (has_parts) return split::kParts * halves;
  return routine.inputs[0].dtype == float32 ? 4 * width + 16 : halves;
}

uint32_t TileForm::threads() const {
  const int copying_warps = !in_groups ? 0 : shares.warps > 4 ? 4 : 1;
  return shares.threads() + copying_warps * kWarpSize;
}

/// As `Stages` lays it out, in kernels/attention/pipeline.cuh.
uint32_t TileForm::shared_bytes() const {
  const int summary = pass == TilePass::key_gradients ? sizeof(QuerySummary) : 0;
  return own_count() * (pass == TilePass::result ? row_bytes(options.width) : pair_bytes()) +
         stages * shares.step * (pair_bytes() + summary);
}

std::string TileForm::source() const {
  static constexpr std::string_view kPasses[] = {"result", "query_gradients", "key_gradients"};
  static constexpr std::string_view kWorks[] = {"Attend", "QueryGradients", "KeyGradients"};
  KernelText text = shares.text(routine, in_groups ? "GroupTileParameters" : "TileParameters");
  text.bounds = concat(threads(), ", ", shares.residents);
  // clang-format off
  text.declarations += concat(
      "struct TileForm : Form {\n"
      "  using Products = warp::", in_groups ? "InGroups" : "Alone", has_parts ? "WithParts" : "", ";\n"
      "  static constexpr TilePass kPass = TilePass::", kPasses[static_cast<int>(pass)], ";\n"
      "  static constexpr int kStages = ", stages, ", kValuePart = ", value_part, ";\n"
      "};\n");
  // clang-format on
  if (mends) {
    text.header = "attention/splitting.cuh";
    text.body = "  attention::mend<TileForm>(p);\n";
    return text.source();
  }
  const bool is_forward = pass == TilePass::result;
  const bool overlaps = is_forward && in_groups && !has_parts && shares.residents == 1;
  text.header = in_groups    ? "hopper/attention/tiles.cuh"
                : is_forward ? "attention/tiles.cuh"
                             : "attention/gradients.cuh";
  text.body = concat(
      "  attention::", in_groups ? "Group" : "Warp", "Pipeline<TileForm>::run(p, attention::",
      overlaps ? "AttendOverlapped" : kWorks[static_cast<int>(pass)], "<TileForm>{});\n");
  return text.source();
}

}  // namespace mlx_like::cuda
