#include "mlx_like/plan/chunks/row_chunks.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/base/elementwise.h"
#include "mlx_like/graph/mean.h"
#include "mlx_like/plan/chunks/item_shapes.h"
#include "mlx_like/plan/chunks/row_chains.h"
#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {
namespace {

using Role = RowOperand::Role;

/// All chunks but the last have whole tiles of a GPU's product, or as large a part of one as leaves
/// the last chunk few more rows than the others.
constexpr int64_t kTileRows = 128;
constexpr int64_t kMaxExtraRows = 512;
/// A second attribute keeps the pieces of a concatenation in kernels of their own. Otherwise the
/// plan would depend on whether the last chunk happens to be as long as the others.
constexpr int64_t kPiecesApart = 1;

/// The new list of items, which takes the old ones in any order that puts inputs first.
class Rewriter {
 public:
  Rewriter(FlatGraph& graph, const std::vector<Syms>& shapes, Symbols& symbols)
      : graph_(graph),
        old_(std::exchange(graph.items, {})),
        shapes_(shapes),
        symbols_(symbols),
        new_ids_(old_.size()) {}

  void run(const std::vector<RowChain>& chains) {
    std::unordered_map<ItemId, const RowChain*> chain_of;
    for (const RowChain& chain : chains) {
      for (const auto& [id, form] : chain.members) chain_of[id] = &chain;
    }
    graph_.items.reserve(old_.size());
    for (ItemId id = 0; id < old_.size(); ++id) {
      const auto chain = chain_of.find(id);
      if (chain == chain_of.end()) {
        keep(id);
      } else if (id == chain->second->exits.front()) {
        write(*chain->second);
      }
    }
  }

 private:
  /// What the chain reads by rows from outside, with those rows on one axis.
  struct Entry {
    ItemId input;
    const RowOperand* operand;
    ItemId all;
    std::optional<ItemId> in_chunk;
  };

  ItemId append(Item item) {
    item.uses = 0;
    item.arguments.clear();
    for (const ItemId input : item.inputs) ++graph_.items[input].uses;
    graph_.items.push_back(std::move(item));
    return static_cast<ItemId>(graph_.items.size() - 1);
  }

  /// Only transposes are ever missing among its inputs.
  ItemId keep(ItemId id) {  // NOLINT(misc-no-recursion)
    if (const std::optional<ItemId> kept = new_ids_[id]) return *kept;
    Item item = old_[id];
    for (ItemId& input : item.inputs) input = keep(input);
    return new_ids_[id].emplace(append(std::move(item)));
  }

  /// It belongs to the same node of the walk as the present member.
  ItemId add_for_member(const Node* node, SmallVector<ItemId, 3> inputs, Syms parameters) {
    Item item = *member_;
    item.node = node;
    item.flags = 0;
    item.is_of_chunk = true;
    item.inputs = std::move(inputs);
    item.parameters = std::move(parameters);
    return append(std::move(item));
  }

  const Node& node_of(ItemId new_id) const { return *graph_.items[new_id].node; }

  /// Lowering asks a node for its rank, but for no extent.
  const Node* new_node(const Primitive& primitive, size_t rank, Dtype dtype, Integers attributes) {
    graph_.bodies.push_back(make_node(primitive, Shape(rank, 1), dtype, member_->node->stream, {},
                                      std::move(attributes)));
    return graph_.bodies.back().get();
  }

  /// An item of the rank of its first input.
  ItemId add(const Primitive& primitive, Dtype dtype, SmallVector<ItemId, 3> inputs,
             Integers attributes = {}) {
    const size_t rank = node_of(inputs[0]).shape.size();
    return add_for_member(new_node(primitive, rank, dtype, std::move(attributes)),
                          std::move(inputs), {});
  }

  /// `more` are the parameters after the shape.
  ItemId view(const Primitive& primitive, ItemId input, Syms shape, const Syms& more = {}) {
    const Node* node = new_node(primitive, shape.size(), node_of(input).dtype, {});
    shape.append(more.begin(), more.end());
    return add_for_member(node, {input}, std::move(shape));
  }

  /// A value that stayed an expression would keep its chunk's wide values alive.
  ItemId stored(ItemId id) { return add(primitives::contiguous, node_of(id).dtype, {id}); }

  /// The rank stays, so that the members' attributes keep their meaning.
  Syms with_rows(Syms shape, size_t axis, Sym rows) const {
    std::fill_n(shape.begin(), axis, symbols_.one());
    shape[axis] = rows;
    return shape;
  }

  void write(const RowChain& chain) {
    // A transpose waits for its reader. By then a product may have stored the weights that it
    // views.
    for (const ItemId id : chain.needed_early) {
      if (old_[id].node->primitive != &primitives::transpose) keep(id);
    }
    chain_ = &chain;
    add_entries();
    const int64_t count = chain.chunk_count;
    const int64_t multiple = std::min(kTileRows, kMaxExtraRows / count);
    const Sym usual = symbols_.multiply(symbols_.divide(chain.rows, count * multiple),
                                        symbols_.constant(multiple));
    std::unordered_map<ItemId, SmallVector<ItemId, 3>> parts;
    for (int64_t chunk = 0; chunk < count; ++chunk) {
      const bool is_last = chunk + 1 == count;
      first_row_ = symbols_.multiply(usual, symbols_.constant(chunk));
      chunk_rows_ = is_last ? symbols_.subtract(chain.rows, first_row_) : usual;
      for (Entry& entry : entries_) entry.in_chunk.reset();
      for (const auto& [id, form] : chain.members) {
        member_ = &old_[id];
        const ItemId copy = copy_for_chunk(form);
        new_ids_[id] = copy;
        if (!std::ranges::binary_search(chain.exits, id)) continue;
        if (form.kind == RowForm::Kind::sum) {
          add_to_sum(parts[id], copy, is_last);
        } else {
          parts[id].push_back(stored(copy));
        }
      }
    }
    for (const ItemId id : chain.exits) {
      member_ = &old_[id];
      const RowForm& form = chain.members.at(id);
      ItemId whole = parts[id][0];
      if (form.kind != RowForm::Kind::sum) {
        const ItemId joined = add(primitives::concatenate, member_->node->dtype, parts[id],
                                  {static_cast<int64_t>(form.axis), kPiecesApart});
        whole = view(primitives::reshape, joined, shapes_[id]);
      }
      graph_.items[whole].flags = member_->flags;
      new_ids_[id] = whole;
    }
  }

  /// One that is copied in the middle of a chunk would keep that chunk's kernels apart.
  void add_entries() {
    entries_.clear();
    for (const auto& [id, form] : chain_->members) {
      member_ = &old_[id];
      for (size_t i = 0; i < form.operands.size(); ++i) {
        if (is_entry(member_->inputs[i], form.operands[i]))
          entry_for(member_->inputs[i], form.operands[i]);
      }
    }
  }

  bool is_entry(ItemId input, const RowOperand& operand) const {
    return (operand.role == Role::rows || operand.role == Role::columns) &&
           !chain_->members.contains(input);
  }

  /// `sum` is empty, or the sum so far.
  void add_to_sum(SmallVector<ItemId, 3>& sum, ItemId term, bool is_last) {
    if (sum.empty()) return sum.push_back(term);
    const Dtype wide = node_of(term).dtype;
    const Dtype dtype = member_->node->dtype;
    ItemId total = add(primitives::elementwise, wide, {sum[0], term}, {static_cast<int>(Op::add)});
    if (is_last && dtype != wide)
      total = add(primitives::elementwise, dtype, {total}, {static_cast<int>(Op::cast)});
    sum[0] = stored(total);
  }

  ItemId copy_for_chunk(const RowForm& form) {
    const Node& node = *member_->node;
    SmallVector<ItemId, 3> inputs;
    for (size_t i = 0; i < form.operands.size(); ++i) {
      const RowOperand& operand = form.operands[i];
      if (operand.role != Role::counter) {
        inputs.push_back(input_for_chunk(member_->inputs[i], operand));
      } else if (i == 1) {
        // One counter will do, once the source has its rows on its first axis.
        const Syms source = with_rows(form.operands[0].shape, form.axis, chunk_rows_);
        inputs[0] =
            view(primitives::reshape, inputs[0], {source.begin() + form.axis, source.end()});
        inputs.push_back(counter(operand));
      }
    }
    Syms parameters = member_->parameters;
    if (node.primitive->has_free_shape())
      parameters = with_rows(std::move(parameters), form.axis, chunk_rows_);
    const Node* copy = &node;
    if (form.kind == RowForm::Kind::sum) {
      copy =
          new_node(*node.primitive, node.shape.size(), accumulator_of(node.dtype), node.attributes);
      if (node.primitive == &primitives::mean) {
        parameters = {reduced_count(symbols_, form.operands[0].shape,
                                    static_cast<AxisMask>(node.attributes[1]))};
      }
    }
    return add_for_member(copy, std::move(inputs), std::move(parameters));
  }

  ItemId counter(const RowOperand& operand) {
    const ItemId iota = add_for_member(new_node(primitives::iota, 1, int64, {}), {}, {chunk_rows_});
    const Syms ones(operand.shape.size(), symbols_.one());
    const ItemId line = view(primitives::reshape, iota, with_rows(ones, operand.axis, chunk_rows_));
    return view(primitives::broadcast, line, with_rows(operand.shape, operand.axis, chunk_rows_));
  }

  ItemId input_for_chunk(ItemId input, const RowOperand& operand) {
    if (!is_entry(input, operand)) return keep(input);
    Entry& entry = entry_for(input, operand);
    if (entry.in_chunk) return *entry.in_chunk;
    Syms shape = operand.shape;
    if (operand.role == Role::rows) shape = with_rows(shape, operand.axis, chunk_rows_);
    shape[operand.axis] = chunk_rows_;
    Syms starts_and_steps(shape.size(), symbols_.zero());
    starts_and_steps[operand.axis] = first_row_;
    starts_and_steps.resize(2 * shape.size(), symbols_.one());
    return entry.in_chunk.emplace(view(primitives::slice, entry.all, shape, starts_and_steps));
  }

  Entry& entry_for(ItemId input, const RowOperand& operand) {
    const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.input == input && entry.operand->role == operand.role &&
             symbols_.equal(entry.operand->shape, operand.shape);
    });
    if (known != entries_.end()) return *known;
    ItemId all = keep(input);
    if (operand.role == Role::rows) {
      all = view(primitives::reshape, view(primitives::broadcast, all, operand.shape),
                 with_rows(operand.shape, operand.axis, chain_->rows));
    }
    return entries_.emplace_back(input, &operand, all, std::nullopt);
  }

  FlatGraph& graph_;
  const std::vector<Item> old_;
  const std::vector<Syms>& shapes_;
  Symbols& symbols_;
  /// For a member of the chain that is being written, its copy in the present chunk.
  std::vector<std::optional<ItemId>> new_ids_;

  /// What is being written.
  const RowChain* chain_ = nullptr;
  const Item* member_ = nullptr;
  std::vector<Entry> entries_;
  Sym first_row_ = 0;
  Sym chunk_rows_ = 0;
};

}  // namespace

void split_into_row_chunks(FlatGraph& graph, Draft& draft) {
  const auto is_product = [&](const Item& item) { return has_shared_weights(item, graph.items); };
  if (std::ranges::none_of(graph.items, is_product)) return;
  const std::vector<Syms> shapes = shapes_of(graph.items, draft.symbols);
  const std::vector<RowChain> chains = find_row_chains(graph.items, shapes, draft.symbols);
  if (chains.empty()) return;
  Rewriter(graph, shapes, draft.symbols).run(chains);
  for (const RowChain& chain : chains)
    draft.chunked_products.push_back({chain.rows, chain.bytes, chain.chunk_count});
}

}  // namespace mlx_like::plan
