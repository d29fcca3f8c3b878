#include "mlx_like/plan/lower/fusion.h"

#include <algorithm>
#include <bit>

namespace mlx_like::plan {
namespace {

constexpr int kStoreSize = 3;
/// One block sweeps a row that is revisited, so longer rows must be many enough to fill a GPU.
constexpr int64_t kMaxLoneRow = 16384;
constexpr int64_t kManyRows = 128;
/// A larger sum over columns is long enough to hide a launch, and has no registers to spare.
constexpr int64_t kMaxColumnsWithEpilogue = int64_t{1} << 23;
/// Unless its columns are this short, so that its result is a good part of its traffic.
constexpr int64_t kMaxShortColumn = 32;

Syms kept_extents(Symbols& symbols, const Kernel& kernel) {
  return pick(kernel.space, axes_without(kernel.reduced, kernel.space.size()), symbols.one());
}

/// Null unless the reduced axes are the last ones.
std::optional<Syms> row_extents(const Kernel& kernel) {
  const size_t kept = kernel.space.size() - std::popcount(kernel.reduced);
  if (kernel.reduced != 0 && static_cast<size_t>(std::countr_zero(kernel.reduced)) != kept)
    return {};
  return Syms(kernel.space.begin() + kept, kernel.space.end());
}

/// Gives a kernel's kept axes other extents, with the same product, if strides can express that.
bool reshape(Draft& draft, Kernel& kernel, const Syms& kept) {
  const std::optional<Syms> row = row_extents(kernel);
  if (!row || kept.size() + row->size() > kMaxRank) return false;
  Kernel result{kept, 0, {}, kernel.fusible};
  for (const Sym extent : *row) {
    result.reduced |= AxisMask{1} << result.space.size();
    result.space.push_back(extent);
  }
  for (const Store& store : kernel.stores) {
    const auto layout = reshaped(draft.symbols, store.layout, kernel.space, result.space);
    const auto value =
        draft.expressions.reshaped(store.value, draft.symbols, kernel.space, result.space);
    if (!layout || !value) return false;
    result.stores.push_back({store.buffer, *layout, *value});
  }
  kernel = std::move(result);
  return true;
}

bool have_same_rows(Symbols& symbols, const Kernel& a, const Kernel& b) {
  return a.reduced == b.reduced && symbols.equal(a.space, b.space);
}

/// Makes the two sweep one space, point for point.
bool align_points(Draft& draft, Kernel& host, Kernel& guest) {
  Symbols& symbols = draft.symbols;
  if (host.reduced != 0 && guest.reduced != 0) return have_same_rows(symbols, host, guest);
  if (symbols.equal(host.space, guest.space)) return true;
  if (!symbols.equal(symbols.product(host.space), symbols.product(guest.space))) return false;
  return (guest.reduced == 0 && reshape(draft, guest, host.space)) ||
         (host.reduced == 0 && reshape(draft, host, guest.space));
}

/// Makes each of the guest's points one of the host's rows.
bool align_with_rows(Draft& draft, Kernel& host, Kernel& guest) {
  if (host.reduced == 0 || guest.reduced != 0) return false;
  Symbols& symbols = draft.symbols;
  const Syms kept = kept_extents(symbols, host);
  if (!symbols.equal(kept, guest.space) &&
      !(symbols.equal(symbols.product(kept), symbols.product(guest.space)) &&
        (reshape(draft, guest, kept) || reshape(draft, host, guest.space)))) {
    return false;
  }
  if (!row_extents(host) &&
      symbols.less(symbols.constant(kMaxColumnsWithEpilogue), symbols.product(host.space)) &&
      symbols.less(symbols.multiply(symbols.product(kept), symbols.constant(kMaxShortColumn)),
                   symbols.product(host.space))) {
    return false;
  }
  const AxisMap axes = axes_with_new(host.reduced, host.space.size());
  Store& store = guest.stores[0];
  store.layout.strides = pick(store.layout.strides, axes, symbols.zero());
  store.value = draft.expressions.viewed(store.value, axes, symbols.zero());
  return true;
}

/// Replaces each load of what the host stores by the stored value. Null if one of them reads an
/// element that the host stores at another point, or a buffer that a failure elsewhere may spoil.
std::optional<ExprId> forward_stores(Draft& draft, const Kernel& host, ExprId value) {
  return draft.expressions.rewrite(value, [&](Expr& part) -> std::optional<ExprId> {
    const auto store = std::find_if(host.stores.begin(), host.stores.end(), [&](const Store& s) {
      return part.reads_memory() && s.buffer == part.buffer;
    });
    if (store == host.stores.end()) return draft.expressions.intern(std::move(part));
    if (part.code != Expr::Code::load || draft.buffers[part.buffer].is_written_in_parts ||
        !draft.symbols.equal(part.layout.strides, store->layout.strides) ||
        !draft.symbols.equal(part.layout.offset, store->layout.offset)) {
      return {};
    }
    return store->value;
  });
}

/// One group of threads sweeps a row again and again, so it must be short and lie in one piece.
bool can_revisit_rows(Symbols& symbols, const Kernel& kernel) {
  const std::optional<Syms> row = row_extents(kernel);
  if (!row) return false;
  const Sym length = symbols.product(*row);
  if (!symbols.less(symbols.constant(kMaxLoneRow), length)) return true;
  return !symbols.less(symbols.constant(kMaxRevisitedRow), length) &&
         !symbols.less(symbols.product(kept_extents(symbols, kernel)), symbols.constant(kManyRows));
}

bool needs_another_pass(Draft& draft, ExprId value, const Kernel& guest) {
  const Parts parts = draft.expressions.parts({value});
  const auto reductions = std::count_if(parts.begin(), parts.end(), [&](ExprId id) {
    return draft.expressions[id].code == Expr::Code::reduce;
  });
  return reductions > (guest.reduced != 0 ? 1 : 0);
}

}  // namespace

bool fuse(Draft& draft, Kernel& host, const Kernel& guest, FusionKind fusion_kind) {
  if (!host.fusible || !guest.fusible) return false;
  if (fusion_kind == FusionKind::sibling && !have_same_rows(draft.symbols, host, guest))
    return false;
  Kernel fused = host;
  Kernel moved = guest;
  const bool sweeps = align_points(draft, fused, moved);
  if (!sweeps && !align_with_rows(draft, fused, moved)) return false;

  Store& store = moved.stores[0];
  const std::optional<ExprId> value = forward_stores(draft, fused, store.value);
  if (!value) return false;
  store.value = *value;
  fused.stores.push_back(std::move(store));
  fused.reduced |= moved.reduced;
  if (kernel_size(draft, fused.stores) > kMaxKernelSize) return false;
  if (sweeps && needs_another_pass(draft, *value, moved) &&
      !can_revisit_rows(draft.symbols, fused)) {
    return false;
  }
  host = std::move(fused);
  return true;
}

int kernel_size(Draft& draft, const std::vector<Store>& stores) {
  SmallVector<ExprId> values;
  for (const Store& store : stores) values.push_back(store.value);
  // Of a value and its tentative copy (lower_commits.h), mostly one store is left in the end.
  std::ranges::sort(values);
  const auto distinct = static_cast<size_t>(std::ranges::unique(values).begin() - values.begin());
  values.resize(distinct);
  const size_t counted = std::max(distinct, (stores.size() + 1) / 2);
  return draft.expressions.cost(values).size + kStoreSize * static_cast<int>(counted);
}

}  // namespace mlx_like::plan
