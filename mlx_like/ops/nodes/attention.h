// The two ways to attend: as a composition of other ops, and as a backend's routine.
#pragma once

#include <optional>
#include <string_view>

#include "mlx_like/ops/nodes/routine.h"
#include "mlx_like/runtime/routines/attention.h"

namespace mlx_like {

/// The checked arguments of fast::scaled_dot_product_attention. None is empty but for its features.
struct Attention {
  static constexpr std::string_view kName = "scaled_dot_product_attention";
  static constexpr int64_t kNoWindow = AttentionOptions::kMaxCount;

  /// What a use of either attention routine is about.
  static Attention of(const RoutineUse& use);

  /// Stores the scores. It takes any arguments, and any transform to any order.
  array composed(Stream s) const;

  /// What the routine needs and these arguments lack, or nothing if it takes them.
  std::string_view obstacle() const;
  /// Whether it is better to share out the keys than the queries.
  bool has_few_queries() const;
  /// The use of Routine::attention, with the method that suits the shapes.
  RoutineUse fused(bool keeps_totals, Stream s) const;

  /// The same attention with `is_causal` and the window written into the mask.
  Attention with_mask_alone(Stream s) const;

  /// These three have one dtype.
  array queries, keys, values;
  double scale;
  bool is_causal = false;
  int64_t window = kNoWindow;
  std::optional<array> mask = {};
  std::optional<array> sinks = {};
};

}  // namespace mlx_like
