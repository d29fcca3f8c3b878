#include "mlx_like/plan/lower/packed_keys.h"

#include <algorithm>
#include <optional>

#include "mlx_like/graph/routine_node.h"
#include "mlx_like/runtime/routines/attention.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

bool is(const Item& item, Kind kind) {
  return !item.is(Walk::kLeaf) && item.node->primitive->kind == kind;
}

bool decodes(const Item& item) {
  if (!is(item, Kind::routine)) return false;
  const RoutineForm form = RoutineForm::of(*item.node);
  return form.routine == Routine::attention &&
         options_from<AttentionOptions>(form.options(*item.node)).method ==
             AttentionOptions::Method::decode;
}

struct Packed {
  WeightFormat format;
  ItemId codes, scales, biases;
};

class Packer {
 public:
  explicit Packer(FlatGraph& graph) : graph_(graph), items_(graph.items) {}

  void run() {
    for (Item& item : items_) {
      if (decodes(item)) rewrite(item);
    }
    if (!gone_.empty()) remove_items(items_, gone_);
  }

 private:
  /// The call of ops/parts/codes.cpp lies between a reshape of the codes, or slices of that, and a
  /// reshape of its result.
  std::optional<Packed> packed_form(ItemId rows, int64_t width, const Node& attention) const {
    if (!is(items_[rows], Kind::reshape)) return {};
    const Item& call = items_[items_[rows].inputs[0]];
    if (!is(call, Kind::call) || call.node->primitive->name != "dequantize") return {};
    const Integers& attributes = call.node->attributes;
    const WeightFormat format{static_cast<Encoding>(attributes[0]),
                              static_cast<uint8_t>(attributes[1]),
                              static_cast<uint8_t>(attributes[2])};
    const Item* runs = &items_[call.arguments[3]];
    if (is(*runs, Kind::slice)) runs = &items_[runs->inputs[0]];
    if (!is(*runs, Kind::reshape)) return {};

    const Packed packed{format, runs->inputs[0], call.arguments[1], call.arguments[2]};
    const auto is_alike = [&](ItemId id) { return items_[id].node->dtype == attention.dtype; };
    if (format.encoding != Encoding::affine || !is_alike(packed.scales) ||
        !is_alike(packed.biases) || call.node->stream != attention.stream ||
        width * format.bits % (8 * kVectorAlignment) != 0) {
      return {};
    }
    return packed;
  }

  void rewrite(Item& attention) {
    const Node& node = *attention.node;
    RoutineForm form = RoutineForm::of(node);
    auto options = options_from<AttentionOptions>(form.options(node));
    const auto pack = [&](size_t input, int64_t width) {
      const ItemId rows = attention.inputs[input];
      const std::optional<Packed> packed = packed_form(rows, width, node);
      if (!packed) return WeightFormat{};
      attention.inputs[input] = packed->codes;
      ++items_[packed->codes].uses;
      for (const ItemId groups : {packed->scales, packed->biases}) {
        form.layouts |= static_cast<uint32_t>(OperandLayout::in_rows)
                        << 2 * attention.inputs.size();
        attention.inputs.push_back(groups);
        ++items_[groups].uses;
      }
      release(rows);
      return packed->format;
    };
    options.key_format = pack(1, options.width);
    options.value_format = pack(2, options.value_width);
    if (options.key_format.is_dense() && options.value_format.is_dense()) return;

    Integers attributes = node.attributes;
    attributes[0] = std::bit_cast<int64_t>(form);
    std::ranges::copy(words_of(options), attributes.begin() + 1);
    graph_.bodies.push_back(make_node(primitives::routine, node.shape, node.dtype, node.stream, {},
                                      std::move(attributes), node.parameters));
    attention.node = graph_.bodies.back().get();
  }

  /// The item has one use fewer, and goes with its last.
  void release(ItemId id) {
    Item& item = items_[id];
    if (--item.uses > 0 || item.is(Walk::kHeld) || item.is(Walk::kLeaf)) return;
    gone_.resize(items_.size());
    gone_[id] = true;
    for (const ItemId input : item.inputs) release(input);
  }

  FlatGraph& graph_;
  std::vector<Item>& items_;
  /// Empty until an item is.
  std::vector<bool> gone_;
};

}  // namespace

void read_packed_keys_in_place(FlatGraph& graph) { Packer(graph).run(); }

}  // namespace mlx_like::plan
