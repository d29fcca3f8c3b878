#include "mlx_like/plan/chunks/item_shapes.h"

#include "mlx_like/plan/lower/layout.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

class ShapeFinder {
 public:
  explicit ShapeFinder(Symbols& symbols) : symbols_(symbols), one_(symbols.one()) {}

  std::vector<Syms> run(const std::vector<Item>& items) {
    shapes_.reserve(items.size());
    for (const Item& item : items) shapes_.push_back(shape_of(item));
    return std::move(shapes_);
  }

 private:
  Syms shape_of(const Item& item) {
    const Node& node = *item.node;
    const size_t rank = node.shape.size();
    if (item.is(Walk::kLeaf) || node.primitive->has_free_shape()) {
      Syms shape(item.parameters.begin(), item.parameters.begin() + rank);
      for (Sym& extent : shape) extent = symbols_.extent(extent);
      return shape;
    }
    if (node.primitive->kind == Kind::junction) return {symbols_.zero()};
    if (item.inputs.empty()) return pick({}, trailing_axes(0, rank), one_);
    return from_inputs(item);
  }

  Syms from_inputs(const Item& item) {
    const Integers& attributes = item.node->attributes;
    Syms shape = shapes_[item.inputs[0]];
    switch (item.node->primitive->kind) {
      case Kind::elementwise:
        for (const ItemId input : item.inputs) broadcast(shape, shapes_[input]);
        return shape;
      case Kind::transpose:
        return pick(shape, {attributes.begin(), attributes.end()}, one_);
      case Kind::squeeze:
        return pick(shape, axes_without(static_cast<AxisMask>(attributes[0]), shape.size()), one_);
      case Kind::expand_dims:
        return pick(shape,
                    axes_with_new(static_cast<AxisMask>(attributes[0]), item.node->shape.size()),
                    one_);
      case Kind::slice_update:
      case Kind::scatter:
        return shapes_[item.inputs[1]];
      case Kind::concatenate: {
        const auto axis = static_cast<size_t>(attributes[0]);
        Sym total = symbols_.zero();
        for (const ItemId input : item.inputs) total = symbols_.add(total, shapes_[input][axis]);
        shape[axis] = symbols_.extent(total);
        return shape;
      }
      case Kind::reduce:
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          if (has_axis(static_cast<AxisMask>(attributes[1]), axis)) shape[axis] = one_;
        }
        return shape;
      case Kind::gather: {
        Syms gathered = shapes_[item.inputs[1]];
        gathered.append(shape.begin() + item.inputs.size() - 1, shape.end());
        return gathered;
      }
      case Kind::matmul: {
        Syms right = shapes_[item.inputs[1]];
        shape.back() = right[right.size() - 2] = one_;
        broadcast(shape, right);
        return shape;
      }
      default:
        return shape;
    }
  }

  void broadcast(Syms& shape, const Syms& other) const {
    if (shape.size() < other.size())
      shape = pick(shape, trailing_axes(shape.size(), other.size()), one_);
    const size_t added = shape.size() - other.size();
    for (size_t axis = 0; axis < other.size(); ++axis) {
      if (shape[added + axis] == one_) shape[added + axis] = other[axis];
    }
  }

  Symbols& symbols_;
  Sym one_;
  std::vector<Syms> shapes_;
};

}  // namespace

std::vector<Syms> shapes_of(const std::vector<Item>& items, Symbols& symbols) {
  return ShapeFinder(symbols).run(items);
}

}  // namespace mlx_like::plan
