#include "mlx_like/plan/lower/flatten.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/base/error.h"
#include "mlx_like/graph/ties.h"
#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

class Flattener {
 public:
  explicit Flattener(Symbols& symbols) : symbols_(symbols) {}

  FlatGraph run(const Walk& walk) {
    std::vector<ItemId> item_of;
    for (const Walk::Entry& entry : walk.entries) {
      InterruptWatch::poll();
      const auto origin = static_cast<uint32_t>(item_of.size());
      Item item{entry.node, origin, entry.flags};
      Sym next = entry.first_parameter;
      for (size_t i = own_parameter_count(entry); i > 0; --i) item.parameters.push_back(next++);
      if (!entry.is(Walk::kLeaf)) {
        for (const NodeRef& input : entry.node->inputs) {
          item.inputs.push_back(input->is_literal() ? add({input.get(), origin, 0, {}, {next++}})
                                                    : item_of[input->walk_index]);
        }
      }
      item_of.push_back(add(std::move(item)));
    }
    return std::move(graph_);
  }

 private:
  static size_t own_parameter_count(const Walk::Entry& entry) {
    const Node& node = *entry.node;
    const size_t rank = node.shape.size();
    if (entry.is(Walk::kLeaf)) return rank + 1 + (entry.is(Walk::kStrided) ? rank : 0);
    return (node.primitive->has_free_shape() ? rank : 0) + node.parameters.size();
  }

  ItemId add(Item item) {
    if (!item.is(Walk::kLeaf) && item.node->primitive->kind == Kind::call) {
      item.arguments = item.inputs;
      item.inputs = {add_body(item)};
    }
    if (!item.is(Walk::kLeaf) && item.node->primitive == &primitives::witnessed)
      item.inputs.pop_back();
    for (const ItemId input : item.inputs) ++graph_.items[input].uses;
    graph_.items.push_back(std::move(item));
    return static_cast<ItemId>(graph_.items.size() - 1);
  }

  /// The body is built on placeholders, so that it cannot see, and fold in, a literal's value.
  ItemId add_body(const Item& call) {
    std::unordered_map<const Node*, ItemId> item_of;
    Inputs placeholders;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const Node& input = *call.node->inputs[i];
      placeholders.push_back(make_node(primitives::input, input.shape, input.dtype, {}, {}));
      item_of[placeholders.back().get()] = call.inputs[i];
    }
    const Node* result = graph_.bodies.emplace_back(expand_call(*call.node, placeholders)).get();

    std::vector<const Node*> stack{result};
    while (!stack.empty()) {
      const Node* node = stack.back();
      const auto* missing =
          std::find_if(node->inputs.begin(), node->inputs.end(),
                       [&](const NodeRef& n) { return !item_of.contains(n.get()); });
      if (missing != node->inputs.end()) {
        stack.push_back(missing->get());
        continue;
      }
      stack.pop_back();
      if (item_of.contains(node)) continue;
      check_free_of_extents(*call.node, *node);
      Item item{node, call.origin};
      if (node->is_literal()) item.parameters = {symbols_.constant(node->parameters[0])};
      for (const NodeRef& input : node->inputs) item.inputs.push_back(item_of[input.get()]);
      item_of[node] = add(std::move(item));
    }
    return item_of[result];
  }

  static void check_free_of_extents(const Node& call, const Node& part) {
    const Primitive& primitive = *part.primitive;
    if (primitive.has_free_shape() || primitive.kind == Kind::slice_update ||
        primitive.kind == Kind::input) {
      fail<std::logic_error>(call.primitive->name, "A call's body cannot use `", primitive.name,
                             "`. Build that part outside, and pass it in.");
    }
  }

  Symbols& symbols_;
  FlatGraph graph_;
};

}  // namespace

FlatGraph flatten(const Walk& walk, Symbols& symbols) { return Flattener(symbols).run(walk); }

}  // namespace mlx_like::plan
