// The type `mx.array`: its slots, properties and methods.
#include <Python.h>
#include <structmember.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include "mlx_like/interop/placement.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/einsum.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/shapeless.h"
#include "mlx_like/ops/views.h"
#include "python/src/array/dtypes.h"
#include "python/src/array/operands.h"
#include "python/src/array/operators.h"
#include "python/src/array/reading.h"
#include "python/src/array/subscripts.h"
#include "python/src/binding/array_object.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/interop/foreign.h"
#include "python/src/interop/host_views.h"
#include "python/src/interop/lending.h"
#include "python/src/runtime/streams.h"

namespace mlx_like::python {

namespace {

constexpr std::array<std::string_view, 4> kApiVersions = {"2021.12", "2022.12", "2023.12",
                                                          "2024.12"};

/// Until `__init__` or `__setstate__` runs, the array is a zero.
PyObject* allocate(PyTypeObject* type, PyObject* /*arguments*/, PyObject* /*keywords*/) {
  return guarded([&] {
    const float zero = 0;
    array value(make_literal(&zero, float32));
    return initialise(type->tp_alloc(type, 0), std::move(value)).release().ptr();
  });
}

/// A slot or a property's getter, from a function of the Python array.
template <auto kFunction, class... Unused>
PyObject* adapt(PyObject* self, Unused... /*unused*/) {
  return guarded([&] { return to_python(kFunction(self)).release().ptr(); });
}

template <auto kFunction>
PyGetSetDef property(const char* name, const char* doc) {
  return {name, adapt<kFunction, void*>, nullptr, doc, nullptr};
}

const array& described(PyObject* self) { return as_object(self)->value; }

/// For what tells the program an extent.
const array& measured(PyObject* self) {
  nodes::ShapelessScope::note_read_of(described(self));
  return described(self);
}

nb::object shape_of(PyObject* self) { return shape_to_python(measured(self).shape()); }
int64_t size_of_array(PyObject* self) { return measured(self).size(); }
size_t bytes_of_array(PyObject* self) { return measured(self).nbytes(); }
nb::object dtype_of_array(PyObject* self) { return dtype_to_python(described(self).dtype()); }
nb::object at_of_array(PyObject* self) { return at_of(value_of(self)); }

Device device_of_array(PyObject* self) {
  const array value = described(self);
  return without_gil([&] { return device_of(value); });
}

template <auto kGetter>
auto measure(PyObject* self) {
  return (described(self).*kGetter)();
}

template <array (*kOp)(const array&, StreamOrDevice)>
array derived(PyObject* self) {
  const StreamOrDevice s = current_stream();
  return kOp(value_of(self), s);
}

nb::object to_int(PyObject* self) {
  return owned(PyNumber_Long(item_of("int", value_of(self)).ptr()));
}

nb::object to_float(PyObject* self) {
  return owned(PyNumber_Float(item_of("float", value_of(self)).ptr()));
}

nb::object to_index(PyObject* self) {
  const array& value = described(self);
  if (value.ndim() != 0 || !is_integer(value.dtype())) {
    fail<TypeError>("index", "Only an integer array of rank 0 serves as an int, and this is ",
                    value.dtype(), " of shape ", value.shape(), ".");
  }
  return item_of("index", value_of(self));
}

int is_true(PyObject* self) {
  return guarded([&] { return PyObject_IsTrue(item_of("bool", value_of(self)).ptr()); });
}

nb::object to_repr(PyObject* self) { return nb::str(to_text(value_of(self)).c_str()); }

nb::object format(ArrayObject* self, Argument specification) {
  const array value = value_of(&self->base);
  if (specification.as<std::string>().empty() && value.ndim() > 0) return to_repr(&self->base);
  if (value.ndim() > 0) {
    fail<TypeError>("format", "A format needs an array of rank 0, not of shape ", value.shape(),
                    ".");
  }
  return owned(PyObject_Format(item_of("format", value).ptr(), specification.object));
}

struct ArrayLike {
  array value;
};

struct ArrayIterator {
  array rows;
  int64_t next = 0;
};

nb::object iterate(PyObject* self) {
  if (measured(self).ndim() == 0) fail<TypeError>("iter", "An array of rank 0 has no items.");
  return nb::cast(ArrayIterator{value_of(self)});
}

PyObject* next_row(PyObject* object) {
  return guarded([&]() -> PyObject* {
    ArrayIterator& self = *Argument{object, "next", "self"}.as<ArrayIterator*>();
    const StreamOrDevice s = current_stream();
    if (self.next == self.rows.shape()[0]) return nullptr;
    return wrap(take(self.rows, self.next++, 0, s)).release().ptr();
  });
}

nb::bytes to_bytes(const array& value) {
  return nb::bytes(without_gil([&] { return value.bytes(); }), value.nbytes());
}

nb::tuple get_state(const array& value) {
  return nb::make_tuple(to_bytes(value), shape_to_python(value.shape()),
                        dtype_to_python(value.dtype()));
}

/// What MLX pickles: a NumPy array, which for bfloat16 holds the bits, and the dtype's number.
array from_mlx_state(Argument elements, int number) {
  constexpr Dtype kNumbered[] = {bool_, uint8, uint16,  uint32,  uint64,  int8,     int16,
                                 int32, int64, float16, float32, float64, bfloat16, complex64};
  if (number < 0 || number >= kDtypeCount)
    fail(elements.op, "No dtype has the number ", number, ".");
  if (kNumbered[number] != bfloat16) return construct(elements, kNumbered[number]);
  return view(construct(elements, uint16), bfloat16, current_stream());
}

void set_state(ArrayObject* self, Argument state) {
  const nb::tuple items = items_of(state, "a tuple");
  if (items.size() == 2 && is_foreign_array(items[0])) {
    return rebind(&self->base,
                  from_mlx_state(state.part(items[0]), state.part(items[1]).as<int>()));
  }
  if (items.size() != 3 || !PyBytes_Check(items[0].ptr())) state.reject("(bytes, shape, dtype)");
  const auto bytes = nb::borrow<nb::bytes>(items[0]);
  const auto shape = state.part(items[1]).as<Shape>();
  const auto dtype = state.part(items[2]).as<Dtype>();
  check_shape(state.op, shape);
  if (bytes.size() != element_count(shape) * size_of(dtype)) {
    fail(state.op, bytes.size(), " bytes are not an array of ", dtype, " with the shape ", shape,
         ".");
  }
  rebind(&self->base, array::from_elements(bytes.data(), dtype, shape, dtype));
}

PyTypeObject* make_array_type() {
  static PyMemberDef members[] = {
      {"__weaklistoffset__", T_PYSSIZET, offsetof(ArrayObject, weak_references), READONLY, nullptr},
      {}};
  // Each text begins with the annotation that the stubs give the property.
  static PyGetSetDef properties[] = {
      property<shape_of>("shape", "tuple[int, ...]: The extent of each axis."),
      property<dtype_of_array>("dtype", "Dtype: The type of the elements."),
      property<device_of_array>("device", "Device: Where it is computed. This starts no work."),
      property<measure<&array::ndim>>("ndim", "int: The number of axes."),
      property<size_of_array>("size", "int: The number of elements."),
      property<measure<&array::itemsize>>("itemsize", "int: Bytes in one element."),
      property<bytes_of_array>("nbytes", "int: Bytes in all the elements."),
      property<derived<transpose>>("T", "array: The array with its axes reversed."),
      property<derived<matrix_transpose>>("mT", "array: The array with its last two axes swapped."),
      property<derived<real>>("real", "array: The real parts."),
      property<derived<imag>>("imag", "array: The imaginary parts."),
      property<at_of_array>("at", "ArrayAt: For updates such as `x.at[i].add(y)`."),
      property<cuda_array_interface>("__cuda_array_interface__",
                                     "dict[str, Any]: The memory of an array that is on a GPU."),
      {}};
  static char doc[] =
      "An n-dimensional value that is computed when it is first needed, and belongs to no "
      "device.\n\n"
      "Item assignment and in-place operators give this object a new value. Other names for the\n"
      "object see it; slices, copies and results that were made earlier do not.";

  Slots slots = {slot(Py_tp_doc, doc),
                 slot(Py_tp_new, allocate),
                 slot(Py_tp_dealloc, deallocate_array),
                 slot(Py_tp_members, members),
                 slot(Py_tp_getset, properties),
                 slot(Py_tp_hash, PyBaseObject_Type.tp_hash),
                 slot(Py_tp_repr, adapt<to_repr>),
                 slot(Py_tp_iter, adapt<iterate>),
                 slot(Py_nb_bool, is_true),
                 slot(Py_nb_int, adapt<to_int>),
                 slot(Py_nb_float, adapt<to_float>),
                 slot(Py_nb_index, adapt<to_index>),
                 slot(Py_bf_getbuffer, get_buffer),
                 slot(Py_bf_releasebuffer, release_buffer)};
  for (const Slots& more : {operator_slots(), subscript_slots()}) {
    slots.insert(slots.end(), more.begin(), more.end());
  }
  return make_type("mlx_like.core.array", sizeof(ArrayObject), Py_TPFLAGS_BASETYPE, slots);
}

}  // namespace

void bind_array(nb::module_& m) {
  array_type = make_array_type();
  const nb::handle type = array_class();
  m.attr("array") = type;
  // Above NumPy's scalars and below its arrays. So `np.sqrt(2) * x` is our op, and neither computes
  // x nor cuts its gradient, while `ndarray + x` stays NumPy's.
  type.attr("__array_priority__") = -1.0;

  static const PyType_Slot iterator_slots[] = {
      slot(Py_tp_iter, PyObject_SelfIter), slot(Py_tp_iternext, next_row), {}};
  const nb::class_<ArrayIterator> iterator(
      m, "ArrayIterator", "The subarrays along the first axis.", nb::type_slots(iterator_slots));

  nb::class_<ArrayLike> like(m, "ArrayLike",
                             "Stands for an array, as any object with `__mlx_array__` does.");
  like.def(
      "__init__",
      [](ArrayLike* self, nb::handle value) {
        new (self) ArrayLike{construct({value.ptr(), "ArrayLike", "value"})};
      },
      nb::sig("def __init__(self, value: Nested, /) -> None"));
  def(like, "__mlx_array__(self, /)", "The array.", [](ArrayLike* self) { return self->value; });

  def(type, "__init__(self, /, val: Nested, dtype=None)",
      "Copies a scalar, nested lists and tuples, a buffer, or another framework's array.\n\n"
      "Without a dtype, ints give int32 (int64 where one needs it) and floats give float32.\n"
      "NumPy's dtypes are kept, except that float64 and complex128 narrow.",
      [](ArrayObject* self, Argument value, std::optional<Dtype> dtype) {
        value.op = "array";
        rebind(&self->base, construct_independent(value, dtype));
      });
  def(type, "__div__(self, other, /)", "The same as `self / other`.",
      [](const array& self, Argument other) {
        return divide(self, operand_beside(other, self.dtype()), current_stream());
      });
  def(type, "__rdiv__(self, other, /)", "The same as `other / self`.",
      [](const array& self, Argument other) {
        return divide(operand_beside(other, self.dtype()), self, current_stream());
      });
  def(type, "_frozen_shape(self, /)",
      "The shape, for a fact that a shapeless recording may keep for other shapes.",
      [](ArrayObject* self) { return shape_to_python(self->value.shape()); });
  def(type, "is_ready(self, /)",
      "Whether the value has been computed, or has failed. It neither waits nor starts any work.",
      [](ArrayObject* self) { return self->value.is_ready(); });
  def(type, "item(self, /)", "Waits for the only element, and returns it as a Python number.",
      [](const array& self) { return item_of("item", self); });
  def(type, "tolist(self, /)", "Waits for the elements, and returns them in nested lists.",
      to_nested_lists);
  def(type, "__complex__(self, /) -> complex", "The only element.",
      [](const array& self) { return nb::handle(&PyComplex_Type)(item_of("complex", self)); });
  def(type, "__bytes__(self, /) -> bytes", "The elements' memory, in row-major order.", to_bytes);
  def(type, "__format__(self, format_spec: str, /) -> str",
      "An array of rank 0 is formatted as its element is.", format);
  def(type, "__array__(self, /, dtype: Any = None, copy=None)", "The elements as a NumPy array.",
      to_numpy);
  def(type, "__array_namespace__(self, /, api_version=None)",
      "The module `mlx_like.array_api`, which follows the Python array API standard.",
      [](ArrayObject* /*self*/, const std::optional<std::string>& version) {
        if (version && std::ranges::count(kApiVersions, *version) == 0) {
          fail("__array_namespace__", "The version is '", *version,
               "', but must be a release from ", kApiVersions.front(), " to ", kApiVersions.back(),
               ".");
        }
        return nb::module_::import_("mlx_like.array_api");
      });
  def(type, "to_device(self, device, /, *, stream=None)",
      "The same value, copied by the device unless it is already there. No op needs this.",
      [](const array& self, Device device, StreamOrDevice s) {
        return without_gil([&] { return to_device(self, device, s); });
      });
  def(type, "__copy__(self, /)",
      "An independent array. It costs no memory, unless a peer shares this one's, or this one is\n"
      "a small slice that would keep the rest of its array alive.",
      [](const array& self) { return independent_of(self); });
  def(type, "__deepcopy__(self, memo: object, /)", "The same as a shallow copy.",
      [](const array& self, Argument /*memo*/) { return independent_of(self); });
  def(type, "__getstate__(self, /) -> tuple[bytes, tuple[int, ...], Dtype]", "For pickle.",
      get_state);
  def(type, "__setstate__(self, state: tuple[bytes, tuple[int, ...], Dtype], /)", "For pickle.",
      set_state);
}

}  // namespace mlx_like::python
