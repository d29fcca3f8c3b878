#include "mlx_like/plan/lower/flatten.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/base/error.h"
#include "mlx_like/graph/function_call.h"
#include "mlx_like/graph/ties.h"
#include "mlx_like/plan/lower/call_bodies.h"
#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

Ancestry::Role role_of(const Item& item) {
  using Role = Ancestry::Role;
  const Primitive* primitive = item.node->primitive;
  if (item.is(Walk::kLeaf)) return Role::leaf;
  if (primitive == &primitives::action) return Role::action;
  if (primitive == &primitives::tentative) return Role::tentative;
  if (primitive == &primitives::commit) return Role::commit;
  return primitive == &primitives::committed ? Role::committed : Role::plain;
}

size_t own_parameter_count(const Node& node) {
  return (node.primitive->has_free_shape() ? node.shape.size() : 0) + node.parameters.size();
}

class Flattener {
 public:
  Flattener(Symbols& symbols, Ancestry& ancestry) : symbols_(symbols), ancestry_(ancestry) {}

  FlatGraph run(const Walk& walk) {
    // Literals and the bodies of calls add to it. Room that stays unused costs only addresses.
    graph_.items.reserve(4 * walk.size());
    ancestry_.values.reserve(4 * walk.size());
    ancestry_.inputs.reserve(4 * walk.size());
    ancestry_.of_entry.reserve(walk.entries.size());
    for (const Walk::Entry& entry : walk.entries) {
      InterruptWatch::poll();
      ancestry_.of_entry.push_back(entry.is(Walk::kLeaf) ? add_leaf(entry) : add_pending(entry));
    }
    return std::move(graph_);
  }

 private:
  /// The entry that is being added.
  uint32_t origin() const { return static_cast<uint32_t>(ancestry_.of_entry.size()); }

  static Syms take(Sym& next, size_t count) {
    Syms symbols;
    for (; count > 0; --count) symbols.push_back(next++);
    return symbols;
  }

  ItemId add_leaf(const Walk::Entry& entry) {
    const size_t rank = entry.node->shape.size();
    Sym next = entry.first_parameter;
    return add({entry.node,
                origin(),
                entry.flags,
                {},
                take(next, rank + 1 + (entry.is(Walk::kStrided) ? rank : 0))});
  }

  ItemId add_pending(const Walk::Entry& entry) {
    const Node& node = *entry.node;
    if (const FunctionCall* call = as_function_call(node)) return add_function(entry, *call);
    if (node.primitive == &primitives::function_result) {
      const auto results = results_.find(node.inputs[0]->walk_index);
      if (results != results_.end()) return adopt(results->second[node.attributes[0]], entry);
    }
    Sym next = entry.first_parameter;
    Syms own = take(next, own_parameter_count(node));
    return add({&node, origin(), entry.flags, inputs_of(node, next), std::move(own)});
  }

  /// `next` is the parameter of the first literal among them.
  SmallVector<ItemId, 3> inputs_of(const Node& node, Sym next) {
    SmallVector<ItemId, 3> inputs;
    for (const NodeRef& input : node.inputs) {
      inputs.push_back(input->is_literal() ? add({input.get(), origin(), 0, {}, {next++}})
                                           : ancestry_.of_entry[input->walk_index]);
    }
    return inputs;
  }

  /// Makes an operation of a function the value of the entry that stands for it.
  ItemId adopt(ItemId id, const Walk::Entry& entry) {
    graph_.items[id].origin = origin();
    graph_.items[id].flags = entry.flags;
    return id;
  }

  ItemId add_function(const Walk::Entry& entry, const FunctionCall& call) {
    const GraphFunction& function = *call.function;
    const FunctionStructure& structure = function.structure();
    Sym next = entry.first_parameter;
    const auto inputs = inputs_of(call, next + static_cast<Sym>(function.parameters().size()));
    std::vector<ItemId> arguments(function.argument_count());
    for (size_t i = 0; i < inputs.size(); ++i) arguments[structure.used_arguments()[i]] = inputs[i];

    std::vector<ItemId> operations;
    for (NodeRef& node : operations_of(call)) {
      InterruptWatch::poll();
      Item item{node.get(), origin(), 0, {}, take(next, own_parameter_count(*node))};
      for (const auto [table, index] : function.operation(operations.size()).inputs) {
        const Node* input = node->inputs[item.inputs.size()].get();
        item.inputs.push_back(table == GraphFunction::kArguments ? arguments[index]
                              : table == GraphFunction::kOperations
                                  ? operations[index]
                                  : add({input, origin(), 0, {}, {next++}}));
      }
      operations.push_back(add(std::move(item)));
      graph_.bodies.push_back(std::move(node));
    }
    if (structure.results().size() == 1) return adopt(operations[structure.results()[0]], entry);
    std::vector<ItemId>& results = results_[origin()];
    for (const uint32_t result : structure.results()) results.push_back(operations[result]);
    return results[0];
  }

  ItemId add(Item item) {
    if (!item.is(Walk::kLeaf) && item.node->primitive->kind == Kind::call) {
      item.arguments = item.inputs;
      item.inputs = {add_body(item)};
    }
    item.position = static_cast<uint32_t>(graph_.items.size());
    ancestry_.values.push_back({role_of(item), element_count(item.node->shape) == 0, item.origin,
                                static_cast<uint32_t>(ancestry_.inputs.size()),
                                static_cast<uint32_t>(item.inputs.size())});
    ancestry_.inputs.insert(ancestry_.inputs.end(), item.inputs.begin(), item.inputs.end());
    const Primitive* pending = item.is(Walk::kLeaf) ? nullptr : item.node->primitive;
    if (pending == &primitives::witnessed || pending == &primitives::with_slope_of)
      item.inputs.pop_back();
    for (const ItemId input : item.inputs) ++graph_.items[input].uses;
    return graph_.items.emplace_back(std::move(item)).position;
  }

  ItemId add_body(const Item& call) {
    const CallBody& body = call_bodies_.of(*call.node, graph_.bodies);
    SmallVector<ItemId, 64> item_of(call.inputs.begin(), call.inputs.end());
    for (const auto& [node, inputs] : body.parts) {
      Item item{node, call.origin};
      if (node->is_literal()) item.parameters = {symbols_.constant(node->parameters[0])};
      for (const uint32_t input : inputs) item.inputs.push_back(item_of[input]);
      item_of.push_back(add(std::move(item)));
    }
    return item_of[body.result];
  }

  Symbols& symbols_;
  Ancestry& ancestry_;
  CallBodies call_bodies_;
  FlatGraph graph_;
  /// By the entry of a function call that has several.
  std::unordered_map<uint32_t, std::vector<ItemId>> results_;
};

}  // namespace

FlatGraph flatten(const Walk& walk, Symbols& symbols, Ancestry& ancestry) {
  return Flattener(symbols, ancestry).run(walk);
}

void remove_items(std::vector<Item>& items, const std::vector<bool>& gone) {
  std::vector<ItemId> new_id(items.size());
  ItemId count = 0;
  for (ItemId id = 0; id < items.size(); ++id) {
    if (gone[id]) continue;
    for (ItemId& input : items[id].inputs) input = new_id[input];
    for (ItemId& argument : items[id].arguments) argument = new_id[argument];
    if (count != id) items[count] = std::move(items[id]);
    new_id[id] = count++;
  }
  items.erase(items.begin() + count, items.end());
}

}  // namespace mlx_like::plan
