#pragma once

#include <optional>

#include "mlx_like/ops/nodes/routine.h"
#include "mlx_like/runtime/routines/projection.h"

namespace mlx_like {

/// The checked operands of Routine::projection, whose header says what they mean.
struct Projection {
  /// The operands of `use`, which `inputs` stand in for.
  static Projection of(const RoutineUse& use, const std::vector<array>& inputs);
  static Projection of(const RoutineUse& use);

  /// The extent n of the result.
  int64_t width() const;

  /// Adds the node. Here operands may be empty.
  array apply(StreamOrDevice s = {}) const;

  array x;
  array weights;
  std::optional<array> scales = {};
  std::optional<array> biases = {};
  std::optional<array> selector = {};
  WeightFormat format = {};
  bool along_k = true;
  projection::Selection selection = projection::Selection::shared;
  /// Whether the sums of a half dtype come unrounded, as float32.
  bool widens = false;
};

}  // namespace mlx_like
