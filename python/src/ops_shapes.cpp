// Views, joining, splitting and the ops that take indices.
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"
#include "python/src/function.h"
#include "python/src/operands.h"

namespace mlx_like::python {
namespace {

using Axes = std::vector<int>;
using Arrays = std::vector<array>;
using OptionalAxis = std::optional<int>;

/// The ints of `f(1, 2)` and of `f((1, 2))` alike.
template <class Vector>
Vector spread_or_packed(Argument all) {
  const bool is_packed = PyTuple_GET_SIZE(all.object) == 1;
  return (is_packed ? all.part(PyTuple_GET_ITEM(all.object, 0)) : all).template as<Vector>();
}

template <array (*kOp)(const array&, StreamOrDevice)>
nb::object for_each(Arrays arrays, StreamOrDevice s) {
  for (array& a : arrays) a = kOp(a, s);
  return arrays.size() == 1 ? to_python(arrays[0]) : to_python(std::move(arrays));
}

std::pair<int64_t, int64_t> width_from(Argument argument) {
  const auto widths = argument.as<Shape>();
  if (widths.empty() || widths.size() > 2) {
    fail(argument.op, "A width is one int or (before, after), not ", widths, ".");
  }
  return {widths.front(), widths.back()};
}

array padded(const array& a, Argument width, const std::string& mode, Argument value,
             StreamOrDevice s) {
  std::vector<std::pair<int64_t, int64_t>> widths;
  if (!is_integer_like(width.object)) {
    const nb::tuple items = items_of(width, "an int, a pair or a sequence of pairs");
    if (items.empty() || !is_integer_like(items[0])) {
      for (const nb::handle item : items) widths.push_back(width_from(width.part(item)));
      return pad(a, widths, values_for(value, a.dtype()), mode, s);
    }
  }
  widths.push_back(width_from(width));
  return pad(a, widths, values_for(value, a.dtype()), mode, s);
}

array taken(const array& a, Argument indices, OptionalAxis axis, StreamOrDevice s) {
  if (!is_array(indices.object) && is_integer_like(indices.object)) {
    const auto index = indices.as<int64_t>();
    return axis ? take(a, index, *axis, s) : take(a, index, s);
  }
  return axis ? take(a, indices.as<array>(), *axis, s) : take(a, indices.as<array>(), s);
}

void bind_views(nb::module_& m) {
  constexpr const char* kReshape = "The same elements in another shape. One extent may be -1.";
  def(m, "reshape(a, /, shape, *, stream=None)", kReshape, reshape);
  def(array_class(), "reshape(self, /, *shape: int | Sequence[int], stream=None)", kReshape,
      [](const array& a, Argument shape, StreamOrDevice s) {
        return reshape(a, spread_or_packed<Shape>(shape), s);
      });

  constexpr const char* kTranspose = "Makes `axes[i]` the axis i. By default it reverses the axes.";
  def(m, "transpose(a, /, axes=None, *, stream=None)", kTranspose,
      [](const array& a, const std::optional<Axes>& axes, StreamOrDevice s) {
        return axes ? transpose(a, *axes, s) : transpose(a, s);
      })
      .alias("permute_dims");
  def(array_class(), "transpose(self, /, *axes: int | Sequence[int], stream=None)", kTranspose,
      [](const array& a, Argument axes, StreamOrDevice s) {
        if (PyTuple_GET_SIZE(axes.object) == 0) return transpose(a, s);
        return transpose(a, spread_or_packed<Axes>(axes), s);
      });

  def(m, "flatten(a, /, start_axis=0, end_axis=-1, *, stream=None)",
      "Merges the axes from `start_axis` to `end_axis`, both included.",
      [](const array& a, int start, int end, StreamOrDevice s) {
        return flatten(a, start, end, s);
      })
      .method();
  def(m, "unflatten(a, /, axis, shape, *, stream=None)",
      "Splits one axis into several, of which one may be -1.", unflatten);
  def(m, "squeeze(a, /, axis=None, *, stream=None)",
      "Drops the given axes, or all axes, of extent 1.",
      [](const array& a, const std::optional<Axes>& axes, StreamOrDevice s) {
        return axes ? squeeze(a, *axes, s) : squeeze(a, s);
      })
      .method();
  def(m, "expand_dims(a, /, axis, *, stream=None)",
      "Adds axes of extent 1, at these positions of the result.",
      [](const array& a, const Axes& axes, StreamOrDevice s) { return expand_dims(a, axes, s); });
  def(m, "atleast_1d(*arys: Operand, stream=None)",
      "Each array with one axis or more. Several come back in a list.", for_each<atleast_1d>);
  def(m, "atleast_2d(*arys: Operand, stream=None)",
      "Each array with two axes or more. Several come back in a list.", for_each<atleast_2d>);
  def(m, "atleast_3d(*arys: Operand, stream=None)",
      "Each array with three axes or more. Several come back in a list.", for_each<atleast_3d>);
  def(m, "swapaxes(a, /, axis1, axis2, *, stream=None)", "Exchanges two axes.", swapaxes).method();
  def(m, "moveaxis(a, /, source, destination, *, stream=None)",
      "Moves one axis, and keeps the others in order.", moveaxis)
      .method();
  def(m, "flip(a, /, axis=None, *, stream=None)", "Reverses the given axes, or all of them.",
      [](const array& a, const std::optional<Axes>& axes, StreamOrDevice s) {
        return axes ? flip(a, *axes, s) : flip(a, s);
      });
  def(m, "broadcast_to(a, /, shape, *, stream=None)", "Repeats the array to fill the shape.",
      broadcast_to);
  def(m, "broadcast_arrays(*arrays: Operand, stream=None) -> tuple[array, ...]",
      "The arrays, each repeated to the shape that they broadcast to.",
      [](const Arrays& arrays, StreamOrDevice s) {
        return nb::tuple(to_python(broadcast_arrays(arrays, s)));
      });
  def(m, "broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]",
      "The shape to which all of these broadcast.", [](Argument shapes) {
        Shape common;
        for (const nb::handle item : nb::borrow<nb::tuple>(shapes.object)) {
          const auto shape = shapes.part(item).as<Shape>();
          check_shape(shapes.op, shape);
          common = broadcast_shapes(shapes.op, common, shape);
        }
        return shape_to_python(common);
      });
  def(m, "contiguous(a, /, allow_col_major=False, *, stream=None)",
      "The same values, stored in row-major order.", contiguous);
}

void bind_joining(nb::module_& m) {
  def(m, "concatenate(arrays, axis=0, *, stream=None)",
      "Joins arrays along an axis that they have. With None they are flattened first.",
      [](const Arrays& arrays, OptionalAxis axis, StreamOrDevice s) {
        return axis ? concatenate(arrays, *axis, s) : concatenate(arrays, s);
      })
      .alias("concat");
  def(m, "stack(arrays, axis=0, *, stream=None)", "Joins arrays of one shape along a new axis.",
      [](const Arrays& arrays, OptionalAxis axis, StreamOrDevice s) {
        return stack(arrays, axis.value_or(0), s);
      });
  def(m, "split(a, /, indices_or_sections: int | Sequence[int], axis=0, *, stream=None)",
      "Cuts an axis into this many equal sections, or before each of these indices.",
      [](const array& a, Argument cuts, int axis, StreamOrDevice s) {
        return is_integer_like(cuts.object) ? split(a, cuts.as<int64_t>(), axis, s)
                                            : split(a, cuts.as<Shape>(), axis, s);
      })
      .method();
  def(m, "unstack(x, /, *, axis=0, stream=None) -> tuple[array, ...]",
      "One array for each position on the axis, without that axis.",
      [](const array& a, int axis, StreamOrDevice s) {
        return nb::tuple(to_python(unstack(a, axis, s)));
      });
  def(m, "repeat(array, repeats, axis=None, *, stream=None)",
      "Repeats each element along an axis. With None the array is flattened first.",
      [](const array& a, int64_t repeats, OptionalAxis axis, StreamOrDevice s) {
        return axis ? repeat(a, repeats, *axis, s) : repeat(a, repeats, s);
      });
  def(m, "tile(a, reps, /, *, stream=None)",
      "Repeats the whole array. `reps` lines up with the last axes.", tile);
  def(m,
      "pad(a, pad_width: int | Sequence[int] | Sequence[Sequence[int]], mode='constant', "
      "constant_values=0, *, stream=None)",
      "Adds (before, after) elements to each axis. One int or one pair serves all axes.\n\n"
      "The mode is 'constant', 'edge', 'reflect' (a mirror on the edge element) or 'symmetric'\n"
      "(a mirror just beyond it).",
      padded);
  def(m, "roll(a, /, shift, axis=None, *, stream=None)",
      "Moves elements towards the end, and those that fall off to the front.\n\n"
      "Without an axis they move in row-major order.",
      [](const array& a, const Shape& shifts, const std::optional<Axes>& axes, StreamOrDevice s) {
        if (axes) return roll(a, shifts, *axes, s);
        return reshape(roll(flatten(a, s), shifts, Axes(shifts.size(), 0), s), a.shape(), s);
      });
}

void bind_indexing(nb::module_& m) {
  def(m, "take(a, /, indices, axis=None, *, stream=None)",
      "Replaces the axis by the axes of `indices`. With None the array is flattened first.\n\n"
      "An element of an index array that is out of range raises IndexError when the result is "
      "read.",
      taken);
  def(m, "take_along_axis(a, /, indices, axis=-1, *, stream=None)",
      "Picks along one axis, with indices of the same rank. With None the array is flattened.",
      [](const array& a, const array& indices, OptionalAxis axis, StreamOrDevice s) {
        return take_along_axis(axis ? a : flatten(a, s), indices, axis.value_or(0), s);
      });
  def(m, "put_along_axis(a, /, indices, values, axis=None, *, stream=None)",
      "A new array with the values written where `take_along_axis` would read.",
      [](const array& a, const array& indices, Argument given, OptionalAxis axis,
         StreamOrDevice s) {
        const array values = values_for(given, a.dtype());
        if (axis) return put_along_axis(a, indices, values, *axis, s);
        return reshape(put_along_axis(flatten(a, s), indices, values, 0, s), a.shape(), s);
      });
  def(m, "slice(a, start_indices, axes, slice_size, *, stream=None)",
      "A slice of shape `slice_size`, whose start on the given axes is held in an array.",
      [](const array& a, const array& start, const Axes& axes, const Shape& size,
         StreamOrDevice s) { return slice(a, start, axes, size, s); });
  def(m, "slice_update(a, update, start_indices, axes, *, stream=None)",
      "A new array with `update` written from a start on the given axes that is held in an array.",
      [](const array& a, const array& update, const array& start, const Axes& axes,
         StreamOrDevice s) { return slice_update(a, update, start, axes, s); });
  def(m, "diagonal(a, offset=0, axis1=0, axis2=1, stream=None)",
      "Drops two axes, and appends the diagonal that is `offset` above their main one.", diagonal)
      .method();
  def(m, "diag(a, /, k=0, *, stream=None)",
      "A matrix's diagonal k, or the square matrix that has a vector there.", diag)
      .method();
}

}  // namespace

void bind_shapes(nb::module_& m) {
  bind_views(m);
  bind_joining(m);
  bind_indexing(m);
}

}  // namespace mlx_like::python
