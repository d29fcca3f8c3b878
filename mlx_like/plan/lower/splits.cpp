#include "mlx_like/plan/lower/splits.h"

#include <algorithm>

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

/// More are likely to be the steps of a loop, for which one kernel should work ahead.
constexpr size_t kMaxParts = 4;

bool is_view(Kind kind) {
  using enum Primitive::Kind;
  return kind == alias || kind == call || kind == broadcast || kind == reshape ||
         kind == transpose || kind == squeeze || kind == expand_dims || kind == slice;
}

bool fuses_its_inputs(Kind kind) {
  return kind == Kind::elementwise || kind == Kind::reduce || kind == Kind::concatenate ||
         kind == Kind::slice_update;
}

}  // namespace

Splits::Splits(const std::vector<Item>& items) : items_(items), users_(items.size()) {
  for (auto id = static_cast<ItemId>(items.size()); id-- > 0;) {
    const Item& item = items[id];
    Users& own = users_[id];
    own.need_memory |= item.is(Walk::kHeld);
    if (!own.outlet || item.is(Walk::kHeld)) own.outlet = id;
    for (const ItemId input : item.inputs) {
      const Kind kind = item.node->primitive->kind;
      const bool is_pointwise = kind == Kind::elementwise || kind == Kind::call;
      Users& users = users_[input];
      users.need_memory |= is_view(kind) ? own.need_memory : !fuses_its_inputs(kind);
      users.reduce |= is_view(kind) || is_pointwise ? own.reduce : kind == Kind::reduce;
      if (kind == Kind::slice && items[input].uses <= kMaxParts) users.slices.push_back(id);
      const bool agrees = is_pointwise && (!users.outlet || users.outlet == own.outlet);
      users.outlet = agrees ? own.outlet : input;
    }
  }
}

bool Splits::is_split(ItemId id, const Syms& shape, Symbols& symbols) const {
  const ItemId whole = users_[id].outlet.value();
  const auto& parts = users_[whole].slices;
  const auto is_stored = [this](ItemId part) { return users_[part].need_memory; };
  // Parts that are stored anyway would take a kernel each.
  if (parts.size() < 2 || parts.size() != items_[whole].uses || !users_[whole].reduce ||
      items_[whole].is(Walk::kHeld) || std::ranges::count_if(parts, is_stored) > 1) {
    return false;
  }
  const size_t rank = items_[whole].node->shape.size();
  Sym shared_out = symbols.zero();
  for (const ItemId part : parts) {
    const Sym* const extents = items_[part].parameters.begin();
    shared_out = symbols.add(shared_out, symbols.product({extents, extents + rank}));
  }
  return symbols.equal(shared_out, symbols.product(shape));
}

}  // namespace mlx_like::plan
