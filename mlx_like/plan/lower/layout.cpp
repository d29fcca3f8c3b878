#include "mlx_like/plan/lower/layout.h"

namespace mlx_like::plan {
namespace {

SmallVector<size_t> long_axes(const Symbols& symbols, const Syms& shape) {
  SmallVector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != symbols.one()) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

AxisMap trailing_axes(size_t source_rank, size_t view_rank) {
  AxisMap axes(view_rank - source_rank, kNewAxis);
  for (size_t axis = 0; axis < source_rank; ++axis) axes.push_back(static_cast<int>(axis));
  return axes;
}

AxisMap axes_without(AxisMask dropped, size_t source_rank) {
  AxisMap axes;
  for (size_t axis = 0; axis < source_rank; ++axis) {
    if (!has_axis(dropped, axis)) axes.push_back(static_cast<int>(axis));
  }
  return axes;
}

AxisMap axes_with_new(AxisMask added, size_t view_rank) {
  AxisMap axes;
  int next = 0;
  for (size_t axis = 0; axis < view_rank; ++axis) {
    axes.push_back(has_axis(added, axis) ? kNewAxis : next++);
  }
  return axes;
}

Syms pick(const Syms& source, const AxisMap& axes, Sym fill) {
  Syms picked;
  for (const int axis : axes) picked.push_back(axis == kNewAxis ? fill : source[axis]);
  return picked;
}

Layout row_major(Symbols& symbols, const Syms& shape) {
  Layout layout{symbols.zero(), Syms(shape.size(), symbols.zero())};
  Sym stride = symbols.one();
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == symbols.one()) continue;
    layout.strides[axis] = stride;
    stride = symbols.multiply(stride, shape[axis]);
  }
  return layout;
}

bool is_row_major(Symbols& symbols, const Layout& layout, const Syms& shape) {
  return symbols.equal(layout.strides, row_major(symbols, shape).strides);
}

Layout sliced(Symbols& symbols, const Layout& layout, const Syms& starts, const Syms& steps,
              const Syms& counts) {
  Layout view = layout;
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    Sym& stride = view.strides[axis];
    if (stride == symbols.zero()) continue;
    view.offset = symbols.add(view.offset, symbols.multiply(starts[axis], stride));
    if (counts[axis] == symbols.one()) {
      stride = symbols.zero();
    } else if (!symbols.equal(steps[axis], symbols.one())) {
      stride = symbols.multiply(stride, steps[axis]);
    }
  }
  return view;
}

// From the back, it pairs runs of old axes with runs of new ones that have as many elements. The
// old axes of a run must be laid out as one.
std::optional<Layout> reshaped(Symbols& symbols, const Layout& layout, const Syms& from,
                               const Syms& to) {
  const SmallVector<size_t> old_axes = long_axes(symbols, from);
  const SmallVector<size_t> new_axes = long_axes(symbols, to);
  Layout view{layout.offset, Syms(to.size(), symbols.zero())};
  size_t old_left = old_axes.size();
  size_t new_left = new_axes.size();
  while (new_left > 0) {
    const size_t innermost = old_axes[--old_left];
    const Sym unit = layout.strides[innermost];
    Sym old_count = from[innermost];
    Sym new_count = symbols.one();
    do {
      if (old_left == 0 || symbols.less(new_count, old_count)) {
        const size_t axis = new_axes[--new_left];
        view.strides[axis] = symbols.multiply(unit, new_count);
        new_count = symbols.multiply(new_count, to[axis]);
      } else {
        const size_t axis = old_axes[--old_left];
        if (!symbols.equal(layout.strides[axis], symbols.multiply(unit, old_count))) return {};
        old_count = symbols.multiply(old_count, from[axis]);
      }
    } while (!symbols.equal(old_count, new_count));
  }
  return view;
}

}  // namespace mlx_like::plan
