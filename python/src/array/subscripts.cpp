#include "python/src/array/subscripts.h"
#include "mlx_like/ops/nodes/shapeless.h"

#include <algorithm>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/weak_literal.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"
#include "python/src/array/operands.h"
#include "python/src/array/selection.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/interop/foreign.h"
#include "python/src/runtime/streams.h"

namespace mlx_like::python {
namespace {

/// Empty unless the whole subscript is an array or a list of bools.
std::optional<array> mask_from(Argument subscript) {
  PyObject* object = subscript.object;
  if (PyTuple_Check(object) || PySlice_Check(object) || PyLong_CheckExact(object)) return {};
  if (!is_array(object) && !PyList_Check(object) && !PyBool_Check(object) &&
      !is_foreign_array(object)) {
    return {};
  }
  // A long list of integers is not converted twice.
  if (PyList_Check(object) && Py_SIZE(object) > 0 &&
      PyLong_CheckExact(PyList_GET_ITEM(object, 0))) {
    return {};
  }
  const array mask = construct(subscript);
  return mask.dtype() == bool_ ? std::optional(mask) : std::nullopt;
}

/// For each element of a vector of bools, how many up to and including it are true.
array running_count(const array& mask, StreamOrDevice s) {
  const int64_t length = mask.size();
  array counts = astype(mask, int64, s);
  for (int64_t distance = 1; distance < length; distance *= 2) {
    const array earlier = slice(counts, {0}, Shape{length - distance}, s);
    counts = add(counts, concatenate({zeros({distance}, int64, s), earlier}, 0, s), s);
  }
  return counts;
}

/// The mask covers the leading axes. This is the shape with those merged into one.
Shape rows_under(const char* op, const array& mask, const Shape& shape) {
  if (mask.shape().size() > shape.size() ||
      !std::equal(mask.shape().begin(), mask.shape().end(), shape.begin())) {
    fail<AxisError>(op, "A mask of shape ", mask.shape(), " does not match the leading axes of ",
                    shape, ".");
  }
  Shape rows{mask.size()};
  rows.append(shape.begin() + mask.ndim(), shape.end());
  return rows;
}

/// The result's shape depends on the mask's values, so this waits for them.
array read_masked(const array& source, const array& mask, StreamOrDevice s) {
  const Shape rows_shape = rows_under("getitem", mask, source.shape());
  std::vector<int64_t> places;
  without_gil([&] {
    const bool* is_kept = mask.data<bool>();
    for (int64_t i = 0; i < rows_shape[0]; ++i) {
      if (is_kept[i]) places.push_back(i);
    }
  });
  return take(reshape(source, rows_shape, s), array(places.data(), {std::ssize(places)}), 0, s);
}

/// Values that lack an axis for the mask's true places serve them all.
array write_masked(const array& target, const array& mask, const array& values, StreamOrDevice s) {
  const Shape& shape = target.shape();
  const Shape rows_shape = rows_under("setitem", mask, shape);
  const int rank = static_cast<int>(rows_shape.size());
  for (int axis = 1; axis <= values.ndim(); ++axis) {
    const int64_t extent = values.shape(-axis);
    if (axis > rank || (axis < rank && extent != 1 && extent != rows_shape[rank - axis])) {
      fail("setitem", "Values of shape ", values.shape(),
           " do not broadcast to what a mask of shape ", mask.shape(), " selects from ", shape,
           ".");
    }
  }

  array rows = values;
  if (values.ndim() == rank && values.shape(0) != 1) {
    // Places that are false read a row of zeros at the front, so there need be no values at all.
    Shape row_shape = values.shape();
    row_shape[0] = 1;
    const array flat = flatten(mask, s);
    const array padded = concatenate({zeros(row_shape, values.dtype(), s), values}, 0, s);
    rows = take(padded, multiply(running_count(flat, s), flat, s), 0, s);
  }
  Shape mask_shape = mask.shape();
  mask_shape.resize(shape.size(), 1);
  return where(reshape(mask, mask_shape, s), reshape(broadcast_to(rows, rows_shape, s), shape, s),
               target, s);
}

PyObject* get_item(PyObject* self, PyObject* subscript) {
  return guarded([&] {
    const StreamOrDevice s = current_stream();
    const Argument index{subscript, "getitem", "index"};
    if (const auto mask = PyBool_Check(subscript) ? std::nullopt : mask_from(index)) {
      return wrap(read_masked(array(value_of(self)), *mask, s)).release().ptr();
    }
    const Shape shape = as_object(self)->value.shape();
    const Selection selection(index, shape);
    // An index's `__index__` may run any code.
    if (as_object(self)->value.shape() != shape) {
      fail("getitem", "The array changed its shape while the subscript was read.");
    }
    return wrap(selection.read(self, s)).release().ptr();
  });
}

int set_item(PyObject* self, PyObject* subscript, PyObject* given) {
  return guarded([&] {
    if (given == nullptr) fail<TypeError>("delitem", "An array's elements cannot be deleted.");
    const StreamOrDevice s = current_stream();
    const array target = value_of(self);
    const Argument index{subscript, "setitem", "index"};
    const array values = values_for({given, "setitem", "value"}, target.dtype());
    const std::optional<array> mask = mask_from(index);
    rebind(self, mask ? write_masked(target, *mask, values, s)
                      : Selection(index, target.shape()).write(target, values, s));
    return 0;
  });
}

PyObject* get_row(PyObject* self, Py_ssize_t row) {
  return guarded([&] { return get_item(self, nb::int_(row).ptr()); });
}

Py_ssize_t length(PyObject* self) {
  return guarded([&]() -> Py_ssize_t {
    const array& value = as_object(self)->value;
    if (value.ndim() == 0) fail<TypeError>("len", "An array of rank 0 has no length.");
    nodes::ShapelessScope::note_read_of(value);
    return value.shape()[0];
  });
}

struct ArrayAt {
  array target;
  std::optional<Selection> selection;

  const Selection& selected(Argument value) const {
    if (!selection) fail(value.op, "Give a subscript first, as in x.at[i].", value.op, "(y).");
    return *selection;
  }
};

using Combine = array (*)(const array&, const array&, StreamOrDevice);

array scatter_subtract(const array& a, const std::vector<array>& indices, const array& updates,
                       const std::vector<int>& axes, StreamOrDevice s) {
  return scatter_add(a, indices, negative(updates, s), axes, s);
}

/// Multiplying by reciprocals would round twice.
array scatter_divide(const array& a, const std::vector<array>& indices, const array& updates,
                     const std::vector<int>& axes, StreamOrDevice s) {
  const Dtype wide = is_half(a.dtype()) ? float32 : a.dtype();
  const array divisors = scatter_prod(ones(a.shape(), wide, s), indices, updates, axes, s);
  return where(equal(divisors, array(1, wide), s), a, astype(divide(a, divisors, s), a.dtype(), s),
               s);
}

template <Combine kCombine, Selection::Scatter kScatter>
array update_at(ArrayAt* self, Argument value) {
  const StreamOrDevice s = current_stream();
  const Selection& selection = self->selected(value);
  const Dtype dtype = self->target.dtype();
  const bool is_weak =
      is_floating(dtype) && (PyFloat_Check(value.object) || PyLong_Check(value.object));
  const array given = is_weak ? operand_beside(value, dtype) : values_for(value, dtype);
  const Dtype wide = nodes::dtype_to_hold(given);
  const array values = selection.fitted(astype(given, wide, s), s);
  const array view = astype(selection.view_of(self->target, s), wide, s);
  const array updated = selection.has_index_arrays()
                            ? selection.scatter_into(view, kScatter, values, s)
                            : kCombine(view, values, s);
  return selection.with_view(self->target, astype(updated, dtype, s), s);
}

}  // namespace

Slots subscript_slots() {
  return {slot(Py_mp_subscript, get_item), slot(Py_mp_ass_subscript, set_item),
          slot(Py_sq_item, get_row), slot(Py_sq_length, length)};
}

nb::object at_of(array value) { return nb::cast(ArrayAt{std::move(value), std::nullopt}); }

void bind_at(nb::module_& m) {
  const nb::class_<ArrayAt> at(
      m, "ArrayAt",
      "What `x.at` gives. `x.at[i].add(y)` is a new array of x's dtype, and unlike `x[i] += y` it "
      "applies an index as often as it appears.");
  def(at, "__getitem__(self, index: Index, /) -> ArrayAt", "Selects the elements to update.",
      [](ArrayAt* self, Argument index) {
        index.op = "at";
        if (self->selection) fail("at", "There is a subscript already. Put both in one.");
        return ArrayAt{self->target, Selection(index, self->target.shape())};
      });
  def(at, "add(self, /, value)", "Adds the values.", update_at<add, scatter_add>);
  def(at, "subtract(self, /, value)", "Subtracts the values.",
      update_at<subtract, scatter_subtract>);
  def(at, "multiply(self, /, value)", "Multiplies by the values.",
      update_at<multiply, scatter_prod>);
  def(at, "divide(self, /, value)", "Divides by the values.", update_at<divide, scatter_divide>);
  def(at, "maximum(self, /, value)", "Keeps the larger of each pair.",
      update_at<maximum, scatter_max>);
  def(at, "minimum(self, /, value)", "Keeps the smaller of each pair.",
      update_at<minimum, scatter_min>);
}

}  // namespace mlx_like::python
