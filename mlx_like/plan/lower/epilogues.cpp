#include "mlx_like/plan/lower/epilogues.h"

#include "mlx_like/base/elementwise.h"
#include "mlx_like/runtime/devices.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

bool is(const Item& item, Kind kind) {
  return !item.is(Walk::kLeaf) && item.node->primitive->kind == kind;
}

bool is(const Item& item, Op op) {
  return is(item, Kind::elementwise) && item.node->attributes[0] == static_cast<int64_t>(op);
}

ProductCapabilities capabilities_for(const Item& item) {
  return backend_of(item.node->stream.device).product_capabilities();
}

class Folder {
 public:
  explicit Folder(FlatGraph& graph) : graph_(graph), items_(graph.items), gone_(items_.size()) {}

  void run() {
    // Backwards, so that a sum is met together with its cast.
    for (auto id = static_cast<ItemId>(items_.size()); id-- > 0;) {
      const Item& item = items_[id];
      if (gone_[id] || !is(item, Kind::elementwise)) continue;
      if (!fold_vector(id)) fold_widening(id);
    }
    remove_items(items_, gone_);
  }

 private:
  Dtype dtype_of(ItemId id) const { return items_[id].node->dtype; }

  bool serves_only(ItemId id, const Item& user) const {
    const Item& item = items_[id];
    return item.uses == 1 && !item.is(Walk::kHeld) && !item.is(Walk::kLeaf) &&
           !item.node->is_literal() && item.node->stream == user.node->stream;
  }

  bool fold_vector(ItemId id) {
    Item& last = items_[id];
    const Dtype dtype = last.node->dtype;
    const ItemId sum =
        is(last, Op::cast) && serves_only(last.inputs[0], last) ? last.inputs[0] : id;
    if (!is(items_[sum], Op::add) || accumulator_of(dtype) != float32) return false;
    for (size_t side = 0; side < 2; ++side) {
      const ItemId product = items_[sum].inputs[side];
      const ItemId term = items_[sum].inputs[1 - side];
      const bool is_widened = dtype_of(term) != dtype && is(items_[term], Op::cast) &&
                              items_[term].node->stream == last.node->stream;
      const ItemId vector = is_widened ? items_[term].inputs[0] : term;
      if (!is(items_[product], Kind::matmul) || !serves_only(product, last) ||
          dtype_of(items_[product].inputs[0]) != dtype || dtype_of(vector) != dtype ||
          items_[vector].node->shape.size() != 1 || !capabilities_for(last).adds_biases) {
        continue;
      }
      --items_[term].uses;
      ++items_[vector].uses;
      gone_[product] = true;
      gone_[sum] = sum != id;
      last.node = items_[product].node;
      last.inputs = items_[product].inputs;
      last.inputs.push_back(vector);
      return true;
    }
    return false;
  }

  /// A cast that is not stored costs nothing, and its reader is faster for the narrow input.
  void fold_widening(ItemId id) {
    Item& cast = items_[id];
    if (!is(cast, Op::cast) || cast.node->dtype != float32 || !cast.is(Walk::kHeld)) return;
    for (ItemId next = cast.inputs[0]; serves_only(next, cast); next = items_[next].inputs[0]) {
      Item& item = items_[next];
      if (is(item, Kind::matmul) && is_half(item.node->dtype) && capabilities_for(item).widens) {
        become(item, primitives::matmul);
        become(cast, primitives::alias);
        return;
      }
      if (!is(item, Kind::transpose) && !is(item, Kind::reshape)) return;
    }
  }

  /// Gives an item a float32 node of its shape.
  void become(Item& item, const Primitive& primitive) {
    graph_.bodies.push_back(make_node(primitive, item.node->shape, float32, item.node->stream, {}));
    item.node = graph_.bodies.back().get();
  }

  FlatGraph& graph_;
  std::vector<Item>& items_;
  std::vector<bool> gone_;
};

}  // namespace

void fold_epilogues(FlatGraph& graph) { Folder(graph).run(); }

}  // namespace mlx_like::plan
