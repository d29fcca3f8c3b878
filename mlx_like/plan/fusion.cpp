#include "mlx_like/plan/fusion.h"

#include <algorithm>
#include <bit>

namespace mlx_like::plan {
namespace {

constexpr int kStoreSize = 3;

/// The guest's store in the host's space, or null if their spaces do not agree.
std::optional<Store> in_space_of(Draft& draft, const Kernel& host, const Kernel& guest) {
  Symbols& symbols = draft.symbols;
  const Store& store = guest.stores[0];
  const size_t rank = host.space.size();
  if (guest.space.size() == rank) {
    const bool same_rows = host.reduced == guest.reduced || host.reduced == 0 || guest.reduced == 0;
    if (!same_rows || !symbols.equal(host.space, guest.space)) return {};
    return store;
  }
  if (guest.reduced != 0 ||
      !symbols.equal(pick(host.space, axes_without(host.reduced, rank), symbols.one()),
                     guest.space)) {
    return {};
  }
  const AxisMap axes = axes_with_new(host.reduced, rank);
  return Store{store.buffer,
               {store.layout.offset, pick(store.layout.strides, axes, symbols.zero())},
               draft.expressions.viewed(store.value, axes, symbols.zero())};
}

/// Replaces each load of what the host stores by the stored value. Null if one of them reads an
/// element that the host stores at another point.
std::optional<ExprId> forward_stores(Draft& draft, const Kernel& host, ExprId value) {
  return draft.expressions.rewrite(value, [&](Expr& part) -> std::optional<ExprId> {
    const auto store = std::find_if(host.stores.begin(), host.stores.end(), [&](const Store& s) {
      return part.reads_memory() && s.buffer == part.buffer;
    });
    if (store == host.stores.end()) return draft.expressions.intern(std::move(part));
    if (part.code != Expr::Code::load ||
        !draft.symbols.equal(part.layout.strides, store->layout.strides) ||
        !draft.symbols.equal(part.layout.offset, store->layout.offset)) {
      return {};
    }
    return store->value;
  });
}

/// One group of threads sweeps a row again and again, so it must be short and lie in one piece.
bool can_revisit_rows(Symbols& symbols, const Kernel& kernel) {
  const size_t rank = kernel.space.size();
  const size_t kept = rank - std::popcount(kernel.reduced);
  if (static_cast<size_t>(std::countr_zero(kernel.reduced)) != kept) return false;
  const Sym row = symbols.product(Syms(kernel.space.begin() + kept, kernel.space.end()));
  return !symbols.less(symbols.constant(kMaxRevisitedRow), row);
}

}  // namespace

bool fuse(Draft& draft, Kernel& host, const Kernel& guest) {
  if (!host.fusible || !guest.fusible) return false;
  std::optional<Store> store = in_space_of(draft, host, guest);
  if (!store) return false;
  const std::optional<ExprId> value = forward_stores(draft, host, store->value);
  if (!value) return false;

  SmallVector<ExprId> values{*value};
  for (const Store& other : host.stores) values.push_back(other.value);
  const int size =
      draft.expressions.cost(values).size + kStoreSize * static_cast<int>(values.size());
  if (size > kMaxKernelSize) return false;

  // A guest that sweeps the rows and reads a reduction of them needs another pass.
  if (host.reduced != 0 && guest.space.size() == host.space.size()) {
    const std::vector<ExprId> parts = draft.expressions.parts({*value});
    const auto reductions = std::count_if(parts.begin(), parts.end(), [&](ExprId id) {
      return draft.expressions[id].code == Expr::Code::reduce;
    });
    const int own = guest.reduced != 0 ? 1 : 0;
    if (reductions > own && !can_revisit_rows(draft.symbols, host)) return false;
  }

  store->value = *value;
  host.stores.push_back(std::move(*store));
  host.reduced |= guest.reduced;
  return true;
}

}  // namespace mlx_like::plan
