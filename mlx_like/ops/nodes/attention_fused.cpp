#include <algorithm>
#include <bit>
#include <cmath>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/nodes/attention.h"

namespace mlx_like {
namespace {

using Mask = AttentionOptions::Mask;
using Method = AttentionOptions::Method;

bool fits_kernels(int64_t width, int64_t widest) {
  return width > 0 && width % AttentionOptions::kWidthMultiple == 0 && width <= widest;
}

}  // namespace

Attention Attention::of(const RoutineUse& use) {
  const auto options = options_from<AttentionOptions>(use.options);
  Attention attention{.queries = use.inputs[0].value,
                      .keys = use.inputs[1].value,
                      .values = use.inputs[2].value,
                      .scale = std::bit_cast<double>(use.parameters[0]),
                      .is_causal = options.is_causal,
                      .window = use.parameters[1]};
  size_t next = 3;
  if (options.mask != Mask::none) attention.mask = use.inputs[next++].value;
  if (options.has_sinks) attention.sinks = use.inputs[next].value;
  return attention;
}

std::string_view Attention::obstacle() const {
  if (queries.dtype() == float64) return "float32 or a half dtype";
  const int64_t widest = is_half(queries.dtype()) || has_few_queries()
                             ? AttentionOptions::kMaxWideWidth
                             : AttentionOptions::kMaxWidth;
  if (!fits_kernels(queries.shape(3), widest) || !fits_kernels(values.shape(3), widest)) {
    return "feature counts that are multiples of 8, up to 512, or 256 for many float32 queries";
  }
  if (!std::isnormal(static_cast<float>(scale)) || scale < 0) return "a positive scale";
  if (std::max(queries.shape(2), keys.shape(2)) > AttentionOptions::kMaxCount) {
    return "lengths up to 2^28";
  }
  return {};
}

bool Attention::has_few_queries() const {
  const int64_t length = queries.shape(2);
  return length <= 4 || (length <= 32 && keys.shape(2) >= 64 * length);
}

RoutineUse Attention::fused(bool keeps_totals, Stream s) const {
  const Shape& shape = queries.shape();
  const bool has_window = window != kNoWindow;
  // The kernels skip the keys that are out of reach, which a query that sees none would need.
  if ((is_causal || has_window) && (mask || shape[2] > keys.shape(2))) {
    return with_mask_alone(s).fused(keeps_totals, s);
  }

  const Dtype dtype = queries.dtype();
  const bool decodes = has_few_queries() && !keeps_totals;
  AttentionOptions options{.width = static_cast<int16_t>(shape[3]),
                           .value_width = static_cast<int16_t>(values.shape(3)),
                           .method = decodes ? Method::decode : Method::tiled,
                           .is_causal = is_causal,
                           .has_window = has_window,
                           .has_sinks = sinks.has_value(),
                           .keeps_totals = keeps_totals};
  if (mask) options.mask = mask->dtype() == bool_ ? Mask::keeps : Mask::adds;

  RoutineUse use{Routine::attention,
                 words_of(options),
                 {{queries, OperandLayout::in_rows},
                  {keys, OperandLayout::in_rows},
                  {values, OperandLayout::in_rows}},
                 {{{shape[0], shape[2], shape[1], values.shape(3)}, dtype}},
                 {std::bit_cast<int64_t>(scale), window}};
  const auto add_logits = [&](const array& a) {
    use.inputs.push_back({a.dtype() == dtype ? a : astype(a, float32, s), OperandLayout::anyhow});
  };
  if (options.mask == Mask::keeps) use.inputs.push_back({*mask, OperandLayout::anyhow});
  if (options.mask == Mask::adds) add_logits(*mask);
  if (sinks) add_logits(*sinks);
  if (keeps_totals) use.outputs.push_back({{shape[0], shape[1], shape[2]}, float32});
  return use;
}

}  // namespace mlx_like
