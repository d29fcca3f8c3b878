#include "mlx_like/plan/passes/thin/parts.h"

#include <algorithm>
#include <bit>

namespace mlx_like::plan {

Scaled without_factor(Draft& draft, ExprId id) {
  const Expr& product = draft.expressions[id];
  for (size_t side = 0; side < 2 && applies(product, Op::multiply); ++side) {
    const Expr& scalar = draft.expressions[product.inputs[side]];
    if (scalar.code == Expr::Code::scalar) return {product.inputs[1 - side], scalar.layout.offset};
  }
  return {id, draft.symbols.constant(std::bit_cast<uint32_t>(1.0F))};
}

bool is_short_side(Symbols& symbols, Sym extent) {
  return !symbols.less(symbols.constant(thin::kMaxSide), extent);
}

bool can_stand_in(const Draft& draft, BufferId id) {
  return is_settled(draft.buffers[id]) && std::ranges::none_of(draft.commits, [&](const Commit& c) {
           return std::ranges::count(c.rollbacks, id, &Rollback::target) > 0;
         });
}

Readers::Readers(Draft& draft) : kernels(draft.buffers.size()), others(draft.buffers.size()) {
  for (const Result& result : draft.results) ++others[result.buffer];
  for (const BufferId id : draft.kept) ++others[id];
  for (size_t step = 0; step < draft.steps.size(); ++step) {
    if (const Work* work = std::get_if<Work>(&draft.steps[step].work)) {
      for_each_access(*work, [&](const Access& access, Use use) {
        if (use == Use::read) ++others[access.buffer];
      });
      continue;
    }
    for (const Store& store : std::get<Kernel>(draft.steps[step].work).stores) {
      for (const BufferId source : draft.sources_of(store.value)) {
        SmallVector<size_t>& readers = kernels[source];
        if (readers.empty() || readers.back() != step) readers.push_back(step);
      }
    }
  }
}

}  // namespace mlx_like::plan
