#include "mlx_like/plan/lower/fusion.h"

#include <algorithm>
#include <bit>

namespace mlx_like::plan {
namespace {

constexpr int kStoreSize = 3;
/// What is done once a row takes little time and few registers, so this much of it is not counted.
constexpr int kMaxFreeRowWork = 16;
/// One block sweeps a row that is revisited, so longer rows must be many enough to fill a GPU.
constexpr int64_t kMaxLoneRow = 16384;
constexpr int64_t kManyRows = 128;
/// A larger sum over columns is long enough to hide a launch, and has no registers to spare.
constexpr int64_t kMaxColumnsWithEpilogue = int64_t{1} << 23;
/// Unless its columns are this short, so that its result is a good part of its traffic.
constexpr int64_t kMaxShortColumn = 32;
/// Of halves, which have the most.
constexpr int64_t kVectorElements = 8;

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

/// Gives a kernel other kept axes and another row, of the same sizes, if strides can express that.
bool reshape(Draft& draft, Kernel& kernel, const Syms& kept, const Syms& row) {
  if (kept.size() + row.size() > kMaxRank) return false;
  Kernel result{kept, 0, {}, kernel.fusible};
  for (const Sym extent : row) {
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

/// The same for the kept axes alone.
bool reshape(Draft& draft, Kernel& kernel, const Syms& kept) {
  const std::optional<Syms> row = row_extents(kernel);
  return row && reshape(draft, kernel, kept, *row);
}

/// Gives a kernel that reduces a space of as many points, which cuts its rows into whole vectors.
bool cut_rows(Draft& draft, Kernel& kernel, const Syms& space) {
  if (kernel.reduced == 0 || space.size() <= kernel.space.size() || !row_extents(kernel))
    return false;
  Symbols& symbols = draft.symbols;
  const Syms kept = kept_extents(symbols, kernel);
  const Sym* const row = space.begin() + kept.size();
  return symbols.equal(kept, {space.begin(), row}) &&
         symbols.equal(symbols.product(kernel.space), symbols.product(space)) &&
         symbols.is_multiple(space.back(), kVectorElements) &&
         reshape(draft, kernel, kept, {row, space.end()});
}

bool have_same_rows(Symbols& symbols, const Kernel& a, const Kernel& b) {
  return a.reduced == b.reduced && symbols.equal(a.space, b.space);
}

/// The order in which the guest's first axes would read the store as the host's rows write it, if
/// they read it transposed.
std::optional<AxisMap> order_of_rows(const Kernel& host, const Layout& store, const Layout& load) {
  const auto kept = static_cast<size_t>(std::countr_zero(host.reduced));
  if (kept >= load.strides.size() ||
      !std::is_permutation(store.strides.begin(), store.strides.begin() + kept,
                           load.strides.begin())) {
    return {};
  }
  AxisMap axes = trailing_axes(load.strides.size(), load.strides.size());
  std::ranges::sort(axes.begin(), axes.begin() + kept, {}, [&](int axis) {
    return std::pair(std::ranges::find(store.strides, load.strides[axis]), axis);
  });
  return std::ranges::is_sorted(axes) ? std::nullopt : std::optional(axes);
}

/// Lets the guest take whole rows in the host's order, as heads that are normalised and then
/// transposed need.
void follow_rows(Draft& draft, const Kernel& host, Kernel& guest) {
  if (host.reduced == 0 || std::countr_zero(host.reduced) < 2 || guest.reduced != 0 ||
      !row_extents(host)) {
    return;
  }
  Store& own = guest.stores[0];
  for (const ExprId id : draft.expressions.parts({own.value})) {
    const Expr& part = draft.expressions[id];
    const auto store = std::ranges::find(host.stores, part.buffer, &Store::buffer);
    if (part.code != Expr::Code::load || store == host.stores.end()) continue;
    if (const std::optional<AxisMap> axes = order_of_rows(host, store->layout, part.layout)) {
      guest.space = pick(guest.space, *axes, draft.symbols.one());
      own.layout.strides = pick(own.layout.strides, *axes, draft.symbols.zero());
      own.value = draft.expressions.viewed(own.value, *axes, draft.symbols.zero());
    }
    return;
  }
}

/// Makes the two sweep one space, point for point.
bool align_points(Draft& draft, Kernel& host, Kernel& guest) {
  Symbols& symbols = draft.symbols;
  if (host.reduced != 0 && guest.reduced != 0) {
    if (std::countr_zero(host.reduced) == std::countr_zero(guest.reduced))
      cut_rows(draft, guest, host.space);
    return have_same_rows(symbols, host, guest);
  }
  if (symbols.equal(host.space, guest.space)) return true;
  if (!symbols.equal(symbols.product(host.space), symbols.product(guest.space))) return false;
  return (guest.reduced == 0 && reshape(draft, guest, host.space)) ||
         (host.reduced == 0 && reshape(draft, host, guest.space)) ||
         cut_rows(draft, host, guest.space) || cut_rows(draft, guest, host.space);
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

/// The value at the mirror image of each point, along some axes of a row. A row's reductions are
/// the same there.
ExprId mirrored(Expressions& expressions, ExprId value, const auto& mirror) {
  SmallVector<ExprId> reductions;
  for (const ExprId id : expressions.parts({value})) {
    if (expressions[id].code == Expr::Code::reduce) reductions.push_back(id);
  }
  const ExprId* next = reductions.begin();
  const auto change = [&](Expr& part) {
    if (part.code == Expr::Code::reduce) return *next++;
    if (part.has_layout()) part.layout = mirror(part.layout);
    return expressions.intern(std::move(part));
  };
  return expressions.rewrite(value, change).value();
}

/// What a load finds of a store: its value at the same point, or at a mirror image within the row,
/// as a rotation's partner is. Null for any other place.
std::optional<ExprId> loaded_value(Draft& draft, const Kernel& host, const Store& store,
                                   const Layout& load) {
  Symbols& symbols = draft.symbols;
  Syms starts(host.space.size(), symbols.zero());
  Syms steps(host.space.size(), symbols.one());
  bool is_mirrored = false;
  for (size_t axis = 0; axis < host.space.size(); ++axis) {
    const Sym stride = store.layout.strides[axis];
    if (symbols.equal(load.strides[axis], stride)) continue;
    if (!has_axis(host.reduced, axis) ||
        !symbols.equal(symbols.add(load.strides[axis], stride), symbols.zero())) {
      return {};
    }
    starts[axis] = symbols.subtract(host.space[axis], symbols.one());
    steps[axis] = symbols.constant(-1);
    is_mirrored = true;
  }
  const auto mirror = [&](const Layout& layout) {
    return is_mirrored ? sliced(symbols, layout, starts, steps, host.space) : layout;
  };
  if (!symbols.equal(load.offset, mirror(store.layout).offset)) return {};
  return is_mirrored ? mirrored(draft.expressions, store.value, mirror) : store.value;
}

/// Replaces each load of what the host stores by the stored value. Null if one of them reads an
/// element that the host cannot compute there, or a buffer that a failure elsewhere may spoil.
std::optional<ExprId> forward_stores(Draft& draft, const Kernel& host, ExprId value) {
  Expressions& expressions = draft.expressions;
  // One rewrite cannot run inside another, so the replacements are made first.
  SmallVector<std::optional<ExprId>, kMaxKernelSize> replacements;
  for (const ExprId id : expressions.parts({value})) {
    const Expr& part = expressions[id];
    replacements.push_back(std::nullopt);
    if (!part.reads_memory()) continue;
    const auto store = std::ranges::find(host.stores, part.buffer, &Store::buffer);
    if (store == host.stores.end()) continue;
    if (part.code != Expr::Code::load || draft.buffers[part.buffer].is_written_in_parts) return {};
    replacements.back() = loaded_value(draft, host, *store, part.layout);
    if (!replacements.back()) return {};
  }
  const std::optional<ExprId>* next = replacements.begin();
  return expressions.rewrite(value, [&](Expr& part) {
    const std::optional<ExprId> replacement = *next++;
    return replacement ? *replacement : expressions.intern(std::move(part));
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

ptrdiff_t reductions_in(Expressions& expressions, ExprId value) {
  return std::ranges::count(expressions.parts({value}), Expr::Code::reduce,
                            [&](ExprId id) { return expressions[id].code; });
}

/// How many of a reducing kernel's scalars and ops are the same all along a row.
int size_of_row_work(Expressions& expressions, const Kernel& kernel) {
  SmallVector<ExprId> values;
  for (const Store& store : kernel.stores) values.push_back(store.value);
  Parts per_row;
  int size = 0;
  const auto is_per_row = [&](ExprId id) { return std::ranges::count(per_row, id) > 0; };
  for (const ExprId id : expressions.parts(values)) {
    const Expr& part = expressions[id];
    const bool is_work =
        part.code == Expr::Code::scalar ||
        (part.code == Expr::Code::apply && std::ranges::all_of(part.inputs, is_per_row));
    if (is_work || part.code == Expr::Code::reduce) per_row.push_back(id);
    size += is_work ? 1 : 0;
  }
  return size;
}

bool is_too_large(Draft& draft, const Kernel& kernel) {
  const int excess = kernel_size(draft, kernel.stores) - kMaxKernelSize;
  return excess > 0 && (kernel.reduced == 0 || excess > kMaxFreeRowWork ||
                        excess > size_of_row_work(draft.expressions, kernel));
}

}  // namespace

bool fuse(Draft& draft, Kernel& host, const Kernel& guest, FusionKind fusion_kind) {
  if (!host.fusible || !guest.fusible) return false;
  if (fusion_kind == FusionKind::sibling && !have_same_rows(draft.symbols, host, guest))
    return false;
  Kernel fused = host;
  Kernel moved = guest;
  follow_rows(draft, fused, moved);
  const bool sweeps = align_points(draft, fused, moved);
  if (!sweeps && !align_with_rows(draft, fused, moved)) return false;

  Store& store = moved.stores[0];
  const std::optional<ExprId> value = forward_stores(draft, fused, store.value);
  if (!value) return false;
  const bool needs_another_pass = sweeps && reductions_in(draft.expressions, *value) >
                                                reductions_in(draft.expressions, store.value);
  store.value = *value;
  fused.stores.push_back(std::move(store));
  fused.reduced |= moved.reduced;
  if (is_too_large(draft, fused)) return false;
  if (needs_another_pass && !can_revisit_rows(draft.symbols, fused)) return false;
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
