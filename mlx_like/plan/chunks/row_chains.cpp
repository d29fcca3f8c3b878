#include "mlx_like/plan/chunks/row_chains.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "mlx_like/graph/ties.h"
#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;
using Role = RowOperand::Role;

/// A value is narrow if the product's result is this many times as wide, and else wide.
constexpr int64_t kWideningRatio = 6;
/// With fewer rows, a GPU's product waits for its weights.
constexpr int64_t kMinChunkRows = 1024;
/// Of the product's result. A smaller one is not worth more launches.
constexpr int64_t kMinChunkBytes = int64_t{64} << 20;
/// Each chunk rewrites the float32 sums, which exist three times meanwhile. With this many times
/// their bytes in the chunk's product, that is the lesser part of its traffic and of its memory.
constexpr int64_t kMinChunkOverSums = 2;
constexpr int64_t kMaxChunks = 64;

/// What all the searches in one graph share.
struct Graph {
  const std::vector<Item>& items;
  const std::vector<Syms>& shapes;
  Symbols& symbols;
  std::vector<SmallVector<ItemId>> users = {};
  /// For each member of the chains so far, its chain's first exit.
  std::map<ItemId, ItemId> places = {};

  bool is_narrow(Sym width, Sym widest) const {
    return !symbols.less(widest, symbols.multiply(width, symbols.constant(kWideningRatio)));
  }

  /// Whether each of that many chunks would be large enough.
  bool can_split(Sym rows, Sym bytes, int64_t count, Sym least_bytes) const {
    return !symbols.less(rows, symbols.constant(count * kMinChunkRows)) &&
           !symbols.less(symbols.divide(bytes, count), least_bytes);
  }
};

/// Grows a chain from its product. Each step says whether there can still be one.
class ChainSearch {
 public:
  ChainSearch(const Graph& graph, ItemId product, RowChain& chain)
      : graph_(graph),
        items_(graph.items),
        symbols_(graph.symbols),
        forms_(graph.items, graph.shapes, graph.symbols, chain.rows),
        product_(product),
        stream_(graph.items[product].node->stream),
        chain_(chain),
        members_(chain.members) {}

  bool run() {
    return join(product_, forms_.row_by_row(product_)) && follow_wide_values() &&
           join_narrow_links() && members_fit_together() && find_exits() && find_needed_early() &&
           keeps_checks_before_commits() && choose_chunk_count();
  }

 private:
  bool join(ItemId id, std::optional<RowForm> form) {
    if (!form || items_[id].node->stream != stream_ || graph_.places.contains(id)) return false;
    members_.emplace(id, std::move(*form));
    joined_.push_back(id);
    return true;
  }

  bool is_wide(const Syms& shape, size_t axis, bool is_transposed) const {
    const Sym width =
        is_transposed ? shape[0] : symbols_.product({shape.begin() + axis + 1, shape.end()});
    return !graph_.is_narrow(width, graph_.shapes[product_].back());
  }

  bool is_wide(const RowOperand& operand) const {
    return (operand.role == Role::rows || operand.role == Role::columns) &&
           is_wide(operand.shape, operand.axis, operand.role == Role::columns);
  }

  bool is_wide(ItemId id) const {
    const RowForm& form = members_.at(id);
    return form.kind != RowForm::Kind::sum &&
           is_wide(graph_.shapes[id], form.axis, form.kind == RowForm::Kind::transposed);
  }

  /// No wide value may exist as a whole, so whatever makes one or reads one is a member.
  bool follow_wide_values() {
    for (size_t next = 0; next < joined_.size(); ++next) {  // NOLINT(modernize-loop-convert)
      const ItemId id = joined_[next];
      if (!join_wide_inputs(id)) return false;
      if (!is_wide(id)) continue;
      if (items_[id].is(Walk::kHeld)) return false;
      for (const ItemId user : graph_.users[id]) {
        if (!members_.contains(user) && !join(user, form_as_user(user, id))) return false;
      }
    }
    return true;
  }

  bool join_wide_inputs(ItemId id) {
    const std::vector<RowOperand>& operands = members_.at(id).operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      const ItemId input = items_[id].inputs[i];
      if (members_.contains(input) || !is_wide(operands[i])) continue;
      const bool is_transposed = operands[i].role == Role::columns;
      if (!join(input, is_transposed ? forms_.transposed(input) : forms_.row_by_row(input)))
        return false;
    }
    return true;
  }

  std::optional<RowForm> form_as_user(ItemId user, ItemId wide) {
    const Item& item = items_[user];
    const bool is_right_factor =
        item.node->primitive->kind == Kind::matmul && item.inputs[1] == wide;
    if (is_right_factor || members_.at(wide).kind == RowForm::Kind::transposed)
      return forms_.sum(user);
    if (std::optional<RowForm> form = forms_.transposed(user)) return form;
    if (std::optional<RowForm> form = forms_.row_by_row(user)) return form;
    return forms_.sum(user);
  }

  /// The items that lead from a member back to one, as from a row's sum to its softmax.
  bool join_narrow_links() {
    ItemId last = members_.rbegin()->first;
    if (!graph_.places.empty()) last = std::max(last, graph_.places.rbegin()->first);
    std::unordered_set<ItemId> dependents;
    for (std::vector<ItemId> stack = joined_; !stack.empty();) {
      const ItemId id = stack.back();
      stack.pop_back();
      for (const ItemId user : graph_.users[id]) {
        if (user > last || members_.contains(user) || !dependents.insert(user).second) continue;
        // Two chains must not wait for each other.
        if (graph_.places.contains(user)) return false;
        stack.push_back(user);
      }
    }
    for (size_t next = 0; next < joined_.size(); ++next) {  // NOLINT(modernize-loop-convert)
      const ItemId id = joined_[next];
      const std::vector<RowOperand>& operands = members_.at(id).operands;
      for (size_t i = 0; i < operands.size(); ++i) {
        const ItemId input = items_[id].inputs[i];
        if (members_.contains(input)) continue;
        if (is_wide(operands[i])) return false;
        if (dependents.contains(input) && !join(input, forms_.row_by_row(input))) return false;
      }
    }
    return true;
  }

  /// Whether each member has the rows where its users look for them.
  bool members_fit_together() const {
    for (const auto& [id, form] : members_) {
      for (size_t i = 0; i < form.operands.size(); ++i) {
        const auto member = members_.find(items_[id].inputs[i]);
        if (member == members_.end()) continue;
        const RowOperand& operand = form.operands[i];
        const RowForm& input = member->second;
        const bool has_kind =
            input.kind == RowForm::Kind::rows
                ? operand.role == Role::rows
                : input.kind == RowForm::Kind::transposed && operand.role == Role::columns;
        const size_t added = operand.shape.size() - graph_.shapes[member->first].size();
        if (!has_kind || input.axis + added != operand.axis) return false;
      }
    }
    return true;
  }

  bool find_exits() {
    const auto is_outside = [this](ItemId user) { return !members_.contains(user); };
    for (const auto& [id, form] : members_) {
      if (items_[id].is(Walk::kHeld) || std::ranges::any_of(graph_.users[id], is_outside))
        chain_.exits.push_back(id);
    }
    return !chain_.exits.empty();
  }

  bool has_a_fixed_place(const Item& item) const {
    const Primitive& primitive = *item.node->primitive;
    return !item.is(Walk::kLeaf) && !item.node->is_literal() &&
           (primitive.kind == Kind::action || &primitive == &primitives::barrier ||
            &primitive == &primitives::commit || item.node->stream != stream_);
  }

  /// A leaf may still be waiting for an action or a stream, so it overtakes none.
  bool find_needed_early() {
    const ItemId place = chain_.exits.front();
    std::set<ItemId> needed;
    ItemId last_to_wait = place;
    for (std::vector<ItemId> stack = joined_; !stack.empty();) {
      const ItemId id = stack.back();
      stack.pop_back();
      for (const ItemId input : items_[id].inputs) {
        if (input < place || members_.contains(input)) continue;
        if (const auto other = graph_.places.find(input); other != graph_.places.end()) {
          if (other->second > place) return false;
        } else if (needed.insert(input).second) {
          stack.push_back(input);
          if (items_[input].is(Walk::kLeaf) || has_a_fixed_place(items_[input]))
            last_to_wait = std::max(last_to_wait, input);
        }
      }
    }
    for (ItemId id = place; id < last_to_wait; ++id) {
      if (has_a_fixed_place(items_[id]) && !needed.contains(id)) return false;
    }
    chain_.needed_early.assign(needed.begin(), needed.end());
    return true;
  }

  /// A rollback follows every check that came before its commit, so no item may fall behind one.
  bool keeps_checks_before_commits() const {
    const auto is_commit = [this](ItemId id) {
      return !items_[id].is(Walk::kLeaf) && items_[id].node->primitive == &primitives::commit;
    };
    for (ItemId id = members_.begin()->first; id < chain_.exits.front(); ++id) {
      if (is_commit(id)) return false;
    }
    return std::ranges::none_of(chain_.needed_early, is_commit);
  }

  bool choose_chunk_count() {
    Sym summed = symbols_.zero();
    for (const auto& [id, form] : members_) {
      if (form.kind != RowForm::Kind::sum) continue;
      const auto size = static_cast<int64_t>(size_of(accumulator_of(items_[id].node->dtype)));
      summed = symbols_.add(summed, symbols_.multiply(symbols_.product(graph_.shapes[id]),
                                                      symbols_.constant(kMinChunkOverSums * size)));
    }
    const Sym least_bytes = symbols_.max(summed, symbols_.constant(kMinChunkBytes));
    int64_t& count = chain_.chunk_count;
    while (count < kMaxChunks &&
           graph_.can_split(chain_.rows, chain_.bytes, 2 * count, least_bytes))
      count *= 2;
    return count > 1;
  }

  const Graph& graph_;
  const std::vector<Item>& items_;
  Symbols& symbols_;
  RowForms forms_;
  ItemId product_;
  const Stream& stream_;
  RowChain& chain_;
  std::map<ItemId, RowForm>& members_;
  /// The members, in the order in which they were found.
  std::vector<ItemId> joined_;
};

/// A chain without members, if the item is a product that widens enough rows.
std::optional<RowChain> start_of_chain(const Graph& graph, ItemId id) {
  const Item& item = graph.items[id];
  if (!has_shared_weights(item, graph.items) || graph.places.contains(id)) return {};
  Symbols& symbols = graph.symbols;
  const Syms& shape = graph.shapes[id];
  const Sym rows = symbols.product({shape.begin(), shape.end() - 1});
  // The guards that hold at any length come first: the widths', but in a weight's gradient the
  // rows', since there the length is the depth.
  const Item& left = graph.items[item.inputs[0]];
  if (!left.is(Walk::kLeaf) && left.node->primitive->kind == Kind::transpose &&
      symbols.less(rows, symbols.constant(2 * kMinChunkRows))) {
    return {};
  }
  if (rows == symbols.one() || !graph.is_narrow(graph.shapes[item.inputs[0]].back(), shape.back()))
    return {};
  const Sym itemsize = symbols.constant(static_cast<int64_t>(size_of(item.node->dtype)));
  const Sym bytes = symbols.multiply(symbols.product(shape), itemsize);
  // Its bytes matter only if it turns out to start a chain, so they take no guard yet.
  if (symbols.less(rows, symbols.constant(2 * kMinChunkRows))) return {};
  return RowChain{.rows = rows, .bytes = bytes};
}

}  // namespace

std::vector<RowChain> find_row_chains(const std::vector<Item>& items,
                                      const std::vector<Syms>& shapes, Symbols& symbols) {
  Graph graph{items, shapes, symbols};
  std::vector<RowChain> chains;
  /// For each item that a search has met in vain, the product that it started from.
  std::unordered_map<ItemId, ItemId> met;
  for (ItemId id = 0; id < items.size(); ++id) {
    std::optional<RowChain> chain = start_of_chain(graph, id);
    if (!chain || (met.contains(id) && symbols.equal(shapes[id], shapes[met[id]]))) continue;
    InterruptWatch::poll();
    if (graph.users.empty()) {
      graph.users.resize(items.size());
      for (ItemId user = 0; user < items.size(); ++user) {
        for (const ItemId input : items[user].inputs) graph.users[input].push_back(user);
      }
    }
    if (ChainSearch(graph, id, *chain).run()) {
      for (const auto& [member, form] : chain->members) graph.places[member] = chain->exits.front();
      chains.push_back(std::move(*chain));
    } else {
      for (const auto& [member, form] : chain->members) met[member] = id;
    }
  }
  return chains;
}

}  // namespace mlx_like::plan
