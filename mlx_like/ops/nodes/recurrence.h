#pragma once

#include <span>
#include <vector>

#include "mlx_like/ops/nodes/routine.h"
#include "mlx_like/runtime/routines/recurrence.h"

namespace mlx_like {

/// Linear attention, with operands of the shapes and dtypes that Routine::recurrence takes.
struct Recurrence {
  /// Of the first six arrays.
  static Recurrence of(std::span<const array> operands, bool corrects);
  /// Of a use of either routine.
  static Recurrence of(const RoutineUse& use);

  std::vector<array> operands() const { return {queries, keys, values, decays, rates, state}; }

  /// Whether the routines take these extents.
  bool has_routine() const;
  /// The result and the last state, by the routine if there is one.
  std::vector<array> apply(StreamOrDevice s) const;
  /// The same in plain ops, token by token.
  std::vector<array> composed(StreamOrDevice s) const;

  /// In float32, and with keys for each head: its cotangents are those that `gradients` gives.
  Recurrence unshared(StreamOrDevice s) const;
  /// The outputs of Routine::recurrence_gradients.
  std::vector<array> gradients(const array& of_result, const array& of_last_state,
                               StreamOrDevice s) const;

  array queries, keys, values, decays, rates, state;
  bool corrects;
};

}  // namespace mlx_like
