// What the two forms of thin product have in common.
#pragma once

#include <vector>

#include "mlx_like/plan/lower/draft.h"
#include "mlx_like/plan/lower/matmul_parts.h"
#include "mlx_like/runtime/routines/thin_product.h"

namespace mlx_like::plan {

/// A float32 value times a scalar.
struct Scaled {
  ExprId value;
  Sym factor;
};

inline bool applies(const Expr& expr, Op op) {
  return expr.code == Expr::Code::apply && expr.op == op;
}

/// The factor is 1 if the expression has none.
Scaled without_factor(Draft& draft, ExprId id);

bool is_short_side(Symbols& symbols, Sym extent);

/// Whether it is written at most once, and only one stream sees it.
inline bool is_settled(const DraftBuffer& buffer) {
  return !buffer.is_written_in_parts && !buffer.on_several_streams;
}

/// Whether steps may read it in place of a buffer of the same bytes. A failed update may put other
/// bytes back into what it has written.
bool can_stand_in(const Draft& draft, BufferId id);

/// What reads each of the buffers that a draft has now. Stores that nothing needs count too.
struct Readers {
  explicit Readers(Draft& draft);

  std::vector<SmallVector<size_t>> kernels;
  /// How often finished steps read it, and results hold it.
  std::vector<int> others;
};

}  // namespace mlx_like::plan
