#include "python/src/interop/host_views.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "mlx_like/graph/contents.h"
#include "mlx_like/interop/borrowing.h"
#include "mlx_like/ops/views.h"
#include "python/src/binding/gil.h"
#include "python/src/interop/view_layout.h"

namespace mlx_like::python {

namespace {

/// For an array whose bytes were read. A forked child has no pinned memory.
bool lies_in_plain_memory(const array& value) {
  const BufferRef& buffer = value.node()->contents.load(std::memory_order_acquire)->host_buffer;
  return buffer && buffer->place() == Place{};
}

}  // namespace

/// Owned by the views that share it.
struct HostCopy {
  /// Views that repeat elements are read-only, and so need no private memory.
  HostCopy(const array& value, const ViewLayout& layout)
      : order(layout.order),
        unchanged(layout.elements.bytes()),
        size(layout.elements.nbytes()),
        shape(value.shape()),
        strides(layout.strides),
        is_read_only(size < value.nbytes()) {
    if (!order.empty()) elements = layout.elements;
    // Another framework may write to those bytes, and if they were packed, the next read frees
    // them.
    if (is_shared(layout.elements)) {
      const Dtype dtype = value.dtype();
      elements = array::from_elements(unchanged, dtype, layout.elements.shape(), dtype);
      unchanged = elements->bytes();
    }
    if (is_read_only && elements && lies_in_plain_memory(*elements)) return;
    memory = std::make_unique_for_overwrite<char[]>(size);
    if (size > 0) std::memcpy(memory.get(), unchanged, size);
  }

  const void* data() const { return memory ? memory.get() : unchanged; }

  std::vector<int> order;
  /// Unless it is the array's value: what `unchanged` lies in.
  std::optional<array> elements;
  /// What `memory` was. Without `elements`, valid only while the array points to this copy.
  const void* unchanged;
  size_t size;
  std::unique_ptr<char[]> memory;
  Shape shape;
  Strides strides;
  bool is_read_only;
  size_t views = 0;
};

namespace {

/// NumPy discards an error from the buffer protocol and calls `__array__`, which would wait again.
/// So a wait that Ctrl-C ended leaves its exception here, for that call to raise.
struct Interruption {
  PyObject* array = nullptr;
  PyObject* exception = nullptr;
};
thread_local Interruption interruption;

nb::object take_interruption(PyObject* self) {
  const Interruption last = std::exchange(interruption, {});
  nb::object exception = nb::steal(last.exception);
  return last.array == self ? exception : nb::object();
}

const char* format_of(Dtype dtype) {
  // "l" and not "q", which NumPy would read as longlong: equal to int64, but another class.
  static_assert(sizeof(long) == 8);
  constexpr const char* kFormats[kDtypeCount] = {"?", "B", "H", "I",     "L", "b", "h",
                                                 "i", "l", "e", nullptr, "f", "d", "Zf"};
  if (dtype == bfloat16) {
    fail("array", "NumPy and the buffer protocol have no bfloat16. Convert it first, with ",
         "astype(mx.float32), or take its bits, with view(mx.uint16).");
  }
  return kFormats[static_cast<int>(dtype)];
}

HostCopy* copy_for_export(PyObject* object, ViewRequest request) {
  ArrayObject& self = *as_object(object);
  const auto is_usable = [&] {
    return self.exported != nullptr && (request.takes_strides || self.exported->order.empty());
  };
  if (is_usable()) return self.exported;
  if (self.exported != nullptr && request.writes) {
    PyErr_SetString(PyExc_BufferError,
                    "[array] It has a live view that is not row-major, so it cannot give a "
                    "writable one that is. Delete that view first.");
    throw nb::python_error();
  }
  const array value = value_of(object);
  std::unique_ptr<HostCopy> copy;
  try {
    copy =
        without_gil([&] { return std::make_unique<HostCopy>(value, layout_of(value, request)); });
  } catch (const nb::python_error& error) {
    interruption = {object, Py_NewRef(error.value().ptr())};
    throw;
  }
  // Meanwhile another thread may have rebound the array, or exported it.
  if (copy->is_read_only || self.value.node().get() != value.node().get()) return copy.release();
  if (self.exported == nullptr) self.exported = copy.release();
  if (is_usable()) return self.exported;
  // Only one copy's writes reach the array.
  copy->is_read_only = true;
  return copy.release();
}

/// A region of a copy, as stretches of adjacent bytes.
class Runs {
 public:
  Runs(const HostCopy& copy, const Region& region, size_t item_size)
      : copy_(copy),
        region_(region),
        bytes_(static_cast<int64_t>(item_size)),
        axes_(copy.shape.size()) {
    for (size_t axis = 0; axis < axes_; ++axis) first_ += region.start[axis] * copy.strides[axis];
    while (axes_ > 0 && stride_of(axes_ - 1) == bytes_) bytes_ *= region.count[--axes_];
  }

  size_t bytes_of_each() const { return bytes_; }

  /// Calls `visit` with the offset of each, in row-major order.
  void for_each(const auto& visit) const { walk(0, first_, visit); }

 private:
  int64_t stride_of(size_t axis) const { return region_.step[axis] * copy_.strides[axis]; }

  void walk(size_t axis, int64_t offset, const auto& visit) const {
    if (axis == axes_) return visit(offset);
    for (int64_t i = 0; i < region_.count[axis]; ++i)
      walk(axis + 1, offset + i * stride_of(axis), visit);
  }

  const HostCopy& copy_;
  const Region& region_;
  int64_t first_ = 0;
  int64_t bytes_;
  /// Those that a run does not span.
  size_t axes_;
};

}  // namespace

std::optional<array> written_region(ArrayObject& self, const Region& region) {
  constexpr size_t kCacheLine = 64;
  const HostCopy& copy = *self.exported;
  const size_t total = element_count(region.count) * self.value.itemsize();
  if (total == 0) return std::nullopt;
  const Runs runs(copy, region, self.value.itemsize());
  const size_t bytes = runs.bytes_of_each();
  if (total / bytes * std::max(bytes, kCacheLine) > copy.size / 2) {
    absorb_writes(self);
    return std::nullopt;
  }

  const char* now = copy.memory.get();
  const auto* before = static_cast<const char*>(copy.unchanged);
  bool is_written = false;
  runs.for_each([&](int64_t at) { is_written |= std::memcmp(now + at, before + at, bytes) != 0; });
  if (!is_written) return std::nullopt;
  std::string elements;
  elements.reserve(total);
  runs.for_each([&](int64_t at) { elements.append(now + at, bytes); });
  return array::from_elements(elements.data(), self.value.dtype(), region.count,
                              self.value.dtype());
}

void absorb_writes(ArrayObject& self) {
  HostCopy& copy = *self.exported;
  if (copy.size == 0 || std::memcmp(copy.memory.get(), copy.unchanged, copy.size) == 0) return;
  const Dtype dtype = self.value.dtype();
  const Shape& shape = copy.elements ? copy.elements->shape() : copy.shape;
  const array snapshot = array::from_elements(copy.memory.get(), dtype, shape, dtype);
  const void* elements = snapshot.bytes();
  self.value = copy.order.empty() ? snapshot : transpose(snapshot, copy.order);
  if (copy.elements) copy.elements = snapshot;
  copy.unchanged = elements;
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  return guarded([&] {
    take_interruption(self);
    const auto wants = [flags](int request) { return (flags & request) == request; };
    const array value = as_object(self)->value;
    const char* format = format_of(value.dtype());
    if (wants(PyBUF_F_CONTIGUOUS) && value.ndim() > 1) {
      PyErr_SetString(PyExc_BufferError, "[array] Arrays are exported in row-major order only.");
      return -1;
    }

    const bool takes_strides = wants(PyBUF_STRIDES) && !wants(PyBUF_C_CONTIGUOUS) &&
                               !wants(PyBUF_F_CONTIGUOUS) && !wants(PyBUF_ANY_CONTIGUOUS);
    HostCopy* copy = copy_for_export(
        self, {takes_strides, wants(PyBUF_WRITABLE), static_cast<bool>(as_object(self)->repeated)});
    ++copy->views;
    *view = {};
    view->buf = const_cast<void*>(copy->data());
    view->obj = Py_NewRef(self);
    view->len = static_cast<Py_ssize_t>(element_count(copy->shape) * value.itemsize());
    view->readonly = copy->is_read_only ? 1 : 0;
    view->itemsize = static_cast<Py_ssize_t>(value.itemsize());
    view->ndim = wants(PyBUF_ND) ? value.ndim() : 1;
    view->internal = copy;
    if (wants(PyBUF_FORMAT)) view->format = const_cast<char*>(format);
    if (wants(PyBUF_ND)) view->shape = copy->shape.data();
    if (wants(PyBUF_STRIDES)) view->strides = copy->strides.data();
    return 0;
  });
}

void release_buffer(PyObject* self, Py_buffer* view) {
  auto* copy = static_cast<HostCopy*>(view->internal);
  if (--copy->views > 0) return;
  ArrayObject& object = *as_object(self);
  // If the view holds the only reference, nobody is left to see its writes.
  const bool is_visible = Py_REFCNT(self) > 1 || object.weak_references != nullptr;
  if (object.exported == copy && is_visible) {
    const nb::error_scope pending;
    if (guarded([&] { return absorb_writes(object), 0; }) != 0) PyErr_WriteUnraisable(nullptr);
  }
  if (object.exported == copy) object.exported = nullptr;
  delete copy;
}

nb::object to_numpy(ArrayObject* self, Argument dtype, std::optional<bool> copy) {
  if (const nb::object exception = take_interruption(&self->base); exception.is_valid()) {
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
    throw nb::python_error();
  }
  const nb::object view = owned(PyMemoryView_FromObject(&self->base));
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::handle wanted = dtype.object;
  return copy ? numpy.attr("array")(view, wanted, nb::arg("copy") = *copy)
              : numpy.attr("asarray")(view, wanted);
}

}  // namespace mlx_like::python
