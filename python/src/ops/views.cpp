#include "mlx_like/ops/views.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/strided.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

using Axes = std::vector<int>;
using Arrays = std::vector<array>;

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

array restride(const array& a, const std::optional<Shape>& shape,
               const std::optional<Strides>& strides, int64_t offset, StreamOrDevice s) {
  const Shape& extents = shape ? *shape : a.shape();
  check_shape("as_strided", extents);
  return as_strided(a, extents, strides ? *strides : row_major_strides(extents), offset, s);
}

}  // namespace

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
  def(m, "broadcast_to(a, /, shape, *, stream=None) -> array",
      "Repeats the array to fill the shape.",
      [](const array& a, const Shape& shape, StreamOrDevice s) {
        nb::object result = wrap(broadcast_to(a, shape, s));
        as_object(result)->repeated = a.node();
        return result;
      });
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
  def(m, "as_strided(a, /, shape=None, strides=None, offset=0, *, stream=None)",
      "The elements at offset + index . strides, counted in the row-major order of `a`.\n\n"
      "Strides may be zero or negative, and may overlap. Reaching outside `a` is a ValueError.",
      restride);
}

}  // namespace mlx_like::python
