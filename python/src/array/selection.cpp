#include "python/src/array/selection.h"

#include <algorithm>
#include <span>

#include "mlx_like/base/integers.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"
#include "python/src/array/operands.h"
#include "python/src/binding/array_object.h"
#include "python/src/interop/foreign.h"
#include "python/src/interop/host_views.h"

namespace mlx_like::python {
namespace {

constexpr const char* kIndexTypes = "made of ints, slices, None, ... and integer arrays or lists";

template <class Index>
[[noreturn]] void fail_out_of_range(const char* op, const Index& index, size_t axis,
                                    int64_t extent) {
  fail<IndexError>(op, "Index ", index, " is out of range for axis ", axis, ", whose extent is ",
                   extent, ".");
}

/// The indices are on the host already, so reading them does not wait.
void check_range(const char* op, const array& indices, size_t axis, int64_t extent) {
  with_element_type(indices.dtype(), [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      for (const T index : std::span(indices.data<T>(), indices.size())) {
        const __int128 wide = index;  // NOLINT(bugprone-signed-char-misuse)
        if (wide < -extent || wide >= extent) fail_out_of_range(op, index, axis, extent);
      }
    }
  });
}

/// Whether reading its elements can neither wait nor raise, and gives those that an op will see.
bool is_at_hand(const array& x) {
  if (x.node()->is_literal()) return true;
  if (!x.is_ready()) return false;
  const Contents& contents = *x.node()->contents.load();
  const Buffer& home = *contents.storage->home();
  return !contents.index_status && !contents.notice && home.on_host() && !home.is_shared() &&
         !home.failure();
}

}  // namespace

Selection::Selection(Argument subscript, const Shape& shape) : op_(subscript.op) {
  PyObject* const whole = subscript.object;
  const auto items = PyTuple_Check(whole)
                         ? std::span<PyObject* const>(PySequence_Fast_ITEMS(whole), Py_SIZE(whole))
                         : std::span<PyObject* const>(&whole, 1);
  const size_t ellipses = std::ranges::count(items, Py_Ellipsis);
  const size_t used = items.size() - ellipses - std::ranges::count(items, Py_None);
  if (ellipses > 1) fail<AxisError>(op_, "A subscript may have only one `...`.");
  if (used > shape.size()) {
    fail<AxisError>(op_, used, " indices are too many for an array of shape ", shape, ".");
  }

  const auto keep_axes = [&](size_t count) {
    for (; count > 0; --count) {
      const int64_t extent = shape[start_.size()];
      add_range(0, extent, 1, extent);
      view_shape_.push_back(extent);
    }
  };

  // As in NumPy, the index arrays' axes stay in place if the arrays and ints form one run.
  int runs = 0;
  bool is_in_run = false;
  for (PyObject* const object : items) {
    const Argument item = subscript.part(object);
    const bool was_in_run = std::exchange(is_in_run, false);
    if (PySlice_Check(object)) {
      add_slice(item, shape[start_.size()]);
    } else if (object == Py_Ellipsis) {
      keep_axes(shape.size() - used);
    } else if (object == Py_None) {
      added_.push_back(static_cast<int>(view_shape_.size()));
      view_shape_.push_back(1);
    } else {
      is_in_run = true;
      if (!was_in_run) position_ = ++runs == 1 ? static_cast<int>(view_shape_.size()) : 0;
      if (PyBool_Check(object)) item.reject(kIndexTypes);
      if (PyLong_Check(object) || (!is_array(object) && is_integer_like(object))) {
        add_integer(item, shape[start_.size()]);
      } else {
        add_index_array(item, shape[start_.size()]);
      }
    }
  }
  keep_axes(shape.size() - start_.size());
}

void Selection::add_range(int64_t start, int64_t count, int64_t step, int64_t extent) {
  if (count <= 1) step = 1;
  if (count == 0) start = 0;
  const int64_t stop = step > 0 ? start + (count - 1) * step + 1 : start + (count - 1) * step - 1;
  start_.push_back(start);
  // `slice` reads -1 as the last element, so a stop before the first one must lie further out.
  stop_.push_back(stop < 0 ? -extent - 1 : stop);
  step_.push_back(step);
  count_.push_back(count);
  is_whole_ = is_whole_ && count == extent && step == 1;
}

void Selection::add_slice(Argument item, int64_t extent) {
  const auto* fields = reinterpret_cast<PySliceObject*>(item.object);
  if (fields->start == Py_None && fields->stop == Py_None && fields->step == Py_None) {
    add_range(0, extent, 1, extent);
    return view_shape_.push_back(extent);
  }
  for (PyObject* field : {fields->start, fields->stop, fields->step}) {
    if (field == Py_None) continue;
    if (!is_integer_like(field)) item.part(field).reject("sliced by ints or None");
    note_use_of_extents();
  }
  if (fields->step != Py_None && PyObject_Not(fields->step) == 1) {
    fail(op_, "A slice's step cannot be 0.");
  }

  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(item.object, &start, &stop, &step) != 0) throw nb::python_error();
  const int64_t count = PySlice_AdjustIndices(extent, &start, &stop, step);
  add_range(start, count, step, extent);
  view_shape_.push_back(count);
}

void Selection::add_integer(Argument item, int64_t extent) {
  const Scalar index = integer_scalar(owned(PyNumber_Index(item.object)).ptr());
  if (index.integer < -extent || index.integer >= extent) {
    fail_out_of_range(op_, index, start_.size(), extent);
  }
  dropped_.push_back(static_cast<int>(start_.size()));
  add_range(static_cast<int64_t>(index.integer) + (index.integer < 0 ? extent : 0), 1, 1, extent);
}

void Selection::add_index_array(Argument item, int64_t extent) {
  const bool is_list = is_list_or_tuple(item.object);
  if (!is_list && !is_array(item.object) && !is_foreign_array(item.object))
    item.reject(kIndexTypes);
  array indices = construct(item);
  if (indices.size() == 0 && is_inexact(indices.dtype())) indices = construct(item, int32);
  if (indices.dtype() == bool_) {
    fail(op_, "A boolean mask serves only as the whole subscript, and not in `at`. Use mx.where, ",
         "or integer indices.");
  }
  if (!is_integer(indices.dtype())) {
    fail(op_, "An index array must hold integers, not ", indices.dtype(), ".");
  }
  if (!is_array(item.object) && indices.is_ready())
    check_range(op_, indices, start_.size(), extent);

  index_shape_ = broadcast_shapes(op_, index_shape_, indices.shape());
  if (indices_.empty()) first_indexed_ = start_.size();
  indices_.push_back(std::move(indices));
  indexed_.push_back(static_cast<int>(view_shape_.size()));
  add_range(0, extent, 1, extent);
  view_shape_.push_back(extent);
}

Shape Selection::shape() const {
  if (!has_index_arrays()) return view_shape_;
  Shape shape = view_shape_;
  for (size_t i = indexed_.size(); i-- > 0;) shape.erase(shape.begin() + indexed_[i]);
  for (size_t i = index_shape_.size(); i-- > 0;) {
    shape.insert(shape.begin() + position_, index_shape_[i]);
  }
  return shape;
}

std::vector<int> Selection::gathered_axes() const {
  std::vector<int> axes = consecutive(view_shape_.size() - indexed_.size() + index_shape_.size());
  const auto others = axes.begin() + static_cast<int>(index_shape_.size());
  std::rotate(axes.begin(), others, others + position_);
  return axes;
}

array Selection::view_of(const array& source, StreamOrDevice s) const {
  return view_of_region(is_whole_ ? source : slice(source, start_, stop_, step_, s), s);
}

array Selection::view_of_region(array region, StreamOrDevice s) const {
  array view = std::move(region);
  if (!dropped_.empty()) view = squeeze(view, dropped_, s);
  if (!added_.empty()) view = expand_dims(view, added_, s);
  return view;
}

bool Selection::picks_only_unwritten(ArrayObject& source) const {
  // Looking at one more place costs as much as comparing about so many bytes.
  constexpr size_t kBytesOfPlace = 1024;
  constexpr int64_t kMinSparseness = 32;
  if (!has_index_arrays()) return false;
  const array& indices = indices_[0];
  const int64_t extent = count_[first_indexed_];
  if (indices.size() > extent / kMinSparseness ||
      indices.size() * kBytesOfPlace > source.value.nbytes() || !is_at_hand(indices)) {
    return false;
  }
  Shape start = start_;
  Shape count = count_;
  count[first_indexed_] = 1;
  return with_element_type(indices.dtype(), [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      for (const T index : std::span(indices.data<T>(), indices.size())) {
        const __int128 wide = index;  // NOLINT(bugprone-signed-char-misuse)
        if (wide < -extent || wide >= extent) return false;
        start[first_indexed_] = static_cast<int64_t>(wide < 0 ? wide + extent : wide);
        if (written_region(source, {start, count, step_})) return false;
      }
    }
    return true;
  });
}

array Selection::read(nb::handle source, StreamOrDevice s) const {
  ArrayObject& object = *as_object(source);
  const bool is_current = object.exported == nullptr || picks_only_unwritten(object);
  const std::optional<array> written =
      is_current ? std::nullopt : written_region(object, {start_, count_, step_});
  array view = written ? view_of_region(*written, s) : view_of(array(object.value), s);
  if (!has_index_arrays()) return view;
  const array gathered = gather(view, indices_, indexed_, s);
  return position_ == 0 ? gathered : transpose(gathered, gathered_axes(), s);
}

array Selection::fitted(const array& values, StreamOrDevice s) const {
  const Shape wanted = shape();
  const int excess = values.ndim() - static_cast<int>(wanted.size());
  for (int axis = 0; axis < values.ndim(); ++axis) {
    const int64_t extent = values.shape()[axis];
    if (extent != 1 && (axis < excess || extent != wanted[axis - excess])) {
      fail(op_, "Values of shape ", values.shape(), " do not broadcast to the selected shape ",
           wanted, ".");
    }
  }
  if (excess <= 0) return values;
  return squeeze(values, consecutive(excess), s);
}

array Selection::scatter_into(const array& view, Scatter combine, const array& values,
                              StreamOrDevice s) const {
  if (position_ == 0 || values.ndim() == 0) return combine(view, indices_, values, indexed_, s);
  const std::vector<int> forward = gathered_axes();
  std::vector<int> back(forward.size());
  for (size_t i = 0; i < forward.size(); ++i) back[forward[i]] = static_cast<int>(i);
  return combine(view, indices_, transpose(broadcast_to(values, shape(), s), back, s), indexed_, s);
}

array Selection::with_view(const array& target, const array& view, StreamOrDevice s) const {
  array region = view;
  if (region.ndim() > 0 && !(added_.empty() && dropped_.empty())) {
    if (region.shape() != view_shape_) region = broadcast_to(region, view_shape_, s);
    if (!added_.empty()) region = squeeze(region, added_, s);
    if (!dropped_.empty()) region = expand_dims(region, dropped_, s);
  }
  if (!is_whole_) return slice_update(target, region, start_, stop_, step_, s);
  return broadcast_to(astype(region, target.dtype(), s), target.shape(), s);
}

array Selection::write(const array& target, const array& values, StreamOrDevice s) const {
  if (!has_index_arrays()) return with_view(target, fitted(values, s), s);
  return with_view(target, scatter_into(view_of(target, s), scatter, fitted(values, s), s), s);
}

}  // namespace mlx_like::python
