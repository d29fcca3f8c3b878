// The more rows a warp has, the less it reads from shared memory, as long as its sums and scores
// fit its registers. The forms are the fastest that were measured on an H100.
#include "backend/cuda/routines/attention_tiling.h"

#include <algorithm>

#include "backend/cuda/driver/device.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {

bool AttentionTiling::works_in_groups(const Gpu& gpu, const RoutineStep& step) {
  const auto options = options_from<AttentionOptions>(step.options);
  return gpu.compute_capability() == 90 && is_half(step.inputs[0].dtype) &&
         options.width % 64 == 0 && options.value_width % 64 == 0;
}

AttentionTiling::AttentionTiling(const Gpu& gpu, const RoutineStep& step, Pass pass)
    : step_(step),
      options_(options_from<AttentionOptions>(step.options)),
      pass_(pass),
      is_float_(step.inputs[0].dtype == float32),
      in_groups_(works_in_groups(gpu, step)) {
  if (in_groups_) {
    choose_for_groups();
  } else {
    choose_for_warps();
  }
}

/// These need no more than the 99 KiB of shared memory that every device has.
void AttentionTiling::choose_for_warps() {
  const int widest = std::max(options_.width, options_.value_width);
  const bool is_narrow = options_.width + options_.value_width <= 128;
  const bool has_mask = options_.mask != AttentionOptions::Mask::none;
  if (pass_ != Pass::result && is_float_) {
    form_ = {.warps = is_narrow ? 4 : 2, .step = is_narrow ? 32 : 16};
  } else if (pass_ != Pass::result) {
    form_ = {.step = is_narrow ? 64 : 32, .residents = is_narrow && !has_mask ? 3 : 1};
  } else if (widest > 128) {
    form_ = {.warps = is_float_ ? 2 : 4, .step = is_float_ ? 16 : 32};
  } else if (is_float_) {
    form_ = {.rows = widest <= 64 ? 32 : 16, .step = 32};
  } else {
    form_ = {.rows = has_mask ? 16 : 32, .step = has_mask || widest <= 96 ? 64 : 32};
  }
}

void AttentionTiling::choose_for_groups() {
  const int widest = std::max(options_.width, options_.value_width);
  const bool has_mask = options_.mask != AttentionOptions::Mask::none;
  if (widest == 64 && !has_mask) {
    form_ = {.step = pass_ == Pass::result ? 128 : 64,
             .residents = pass_ == Pass::query_gradients ? 4 : 3};
  } else if (pass_ == Pass::result && widest > 128) {
    form_ = {.warps = 8};
  } else if (pass_ == Pass::result && !has_mask) {
    form_ = {.rows = 32};
  }
}

std::string AttentionTiling::source() const {
  static constexpr std::string_view kFunctions[] = {"attend_by_tiles", "query_gradients",
                                                    "key_gradients"};
  const bool is_forward = pass_ == Pass::result;
  KernelText text =
      form_.text(step_, is_forward ? "AttentionParameters" : "AttentionGradientsParameters");
  text.header = is_forward ? "attention/tiles.cuh" : "attention/gradients.cuh";
  text.declarations +=
      concat("struct TiledForm : Form { using Products = warp::", in_groups_ ? "InGroups" : "Alone",
             "; };\n");
  text.body = concat("  attention::", kFunctions[static_cast<int>(pass_)], "<TiledForm>(p);\n");
  return text.source();
}

Grid AttentionTiling::grid(const AttentionRun& run) const {
  const Shape& owned = (pass_ == Pass::key_gradients ? run.keys() : run.queries()).shape;
  const int64_t tiles = ceil_div(owned[2], int64_t{form_.warps} * form_.rows);
  return {.blocks_x = checked_blocks(owned[0] * owned[1] * tiles),
          .threads_x = form_.threads(),
          .shared_bytes = shared_bytes()};
}

/// The block's own tiles, and two stages of those that it sweeps.
uint32_t AttentionTiling::shared_bytes() const {
  const auto row_bytes = [&](int width) {
    return (is_float_ ? 4 * width : (width + 15) / 16 * 32) + (in_groups_ ? 0 : 16);
  };
  const int pair = row_bytes(options_.width) + row_bytes(options_.value_width);
  const int summary = pass_ == Pass::key_gradients ? sizeof(QuerySummary) : 0;
  return form_.warps * form_.rows * (pass_ == Pass::result ? row_bytes(options_.width) : pair) +
         2 * form_.step * (pair + summary);
}

}  // namespace mlx_like::cuda
