#pragma once

#include <optional>

#include "mlx_like/plan/passes/thin/parts.h"

namespace mlx_like::plan {

/// Has long sums read the halves that their large factor was made from.
class Contractor {
 public:
  Contractor(Draft& draft, const Readers& readers)
      : draft_(draft), symbols_(draft.symbols), readers_(readers) {}

  /// Changes a thin product that is all of float32 yet, and says whether it could.
  bool narrow(RoutineStep& step);

 private:
  using Operand = RoutineStep::Operand;

  bool read_halves(RoutineStep& step, Operand& large);
  bool read_gathered_halves(RoutineStep& step, Operand& large);
  std::optional<Scaled> widened_halves(ExprId value);
  std::optional<Scaled> halves_of(BufferId wide);
  bool outlasts(BufferId source, BufferId made) const;
  bool has_whole_vectors(const Syms& shape, const Access& access);
  std::optional<Access> in_source(const Operand& matrix, ExprId halves);
  Access in_halves(const Access& access, ExprId halves);
  BufferId copy_of(BufferId wide);

  Draft& draft_;
  Symbols& symbols_;
  const Readers& readers_;
};

}  // namespace mlx_like::plan
