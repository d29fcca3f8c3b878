#pragma once

#include <optional>

#include "mlx_like/ops/nodes/routine.h"

namespace mlx_like {

/// The checked operands of Routine::projection, in the order of its inputs. It has ProductOptions,
/// and becomes a ProductStep (runtime/step.h).
struct Projection {
  /// The operands of `use`, which `inputs` stand in for.
  static Projection of(const RoutineUse& use, const std::vector<array>& inputs);
  static Projection of(const RoutineUse& use);

  /// The extent n of the result.
  int64_t width() const;

  /// Adds the node. Here operands may be empty.
  array apply(StreamOrDevice s = {}) const;

  /// (…, k), or (…, m, k) with a selector, of a real floating dtype.
  array x;
  /// Dense: (n, k), or (matrices, n, k) if gathered, of x's dtype.
  /// Packed: uint32, (…, n, k·bits/32) if `along_k`, else (…, k, n·bits/32).
  array weights;
  /// One for each group of the packed axis: of x's dtype if there are biases, else uint8 codes.
  std::optional<array> scales = {};
  std::optional<array> biases = {};
  /// Of int64, unless the weights are shared.
  std::optional<array> selector = {};
  WeightFormat format = {};
  bool along_k = true;
  /// It is never `strided`.
  WeightSelection selection = WeightSelection::shared;
  /// Whether the sums of a half dtype come unrounded, as float32.
  bool widens = false;
};

}  // namespace mlx_like
