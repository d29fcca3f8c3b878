#include "python/src/array/dtypes.h"

#include <nanobind/stl/string.h>

#include <cmath>
#include <limits>

#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

/// nanobind would bind Dtype itself as an enumeration, with members that MLX's class lacks.
struct DtypeObject {
  Dtype dtype;
};

PyObject* dtype_objects[kDtypeCount];

/// Each category is the set of its dtypes, so that inclusion is a test of bits.
using DtypeSet = uint32_t;

constexpr DtypeSet set_of(Dtype dtype) { return DtypeSet{1} << static_cast<int>(dtype); }
constexpr DtypeSet set_of(Dtype first, Dtype last) { return 2 * set_of(last) - set_of(first); }

enum class DtypeCategory : DtypeSet {
  complexfloating = set_of(complex64),
  floating = set_of(float16, float64),
  inexact = complexfloating | floating,
  signedinteger = set_of(int8, int64),
  unsignedinteger = set_of(uint8, uint64),
  integer = signedinteger | unsignedinteger,
  number = inexact | integer,
  generic = number | set_of(bool_),
};

std::string attribute_name(Dtype dtype) { return dtype == bool_ ? "bool_" : to_string(dtype); }

/// Programs that are written for MLX parse the text of a dtype.
const char* package_name() {
  PyObject* modules = PyImport_GetModuleDict();
  const PyObject* theirs = PyDict_GetItemString(modules, "mlx");
  return theirs != nullptr && theirs == PyDict_GetItemString(modules, "mlx_like") ? "mlx"
                                                                                  : "mlx_like";
}

DtypeSet members_of(Argument argument) {
  if (nb::isinstance<DtypeObject>(argument.object)) return set_of(argument.as<Dtype>());
  auto category = DtypeCategory::generic;
  if (!nb::try_cast(nb::handle(argument.object), category, /*convert=*/false)) {
    argument.reject("a Dtype or a DtypeCategory");
  }
  return static_cast<DtypeSet>(category);
}

bool is_subtype(Argument narrow, Argument wide) {
  const bool is_included = (members_of(narrow) & ~members_of(wide)) == 0;
  return is_included &&
         (nb::isinstance<DtypeObject>(narrow.object) || !nb::isinstance<DtypeObject>(wide.object));
}

bool is_of_kind(Dtype dtype, Argument kind) {
  if (PyTuple_Check(kind.object)) {
    bool is_any = false;
    for (const nb::handle one : nb::borrow<nb::tuple>(kind.object)) {
      if (PyTuple_Check(one.ptr())) kind.part(one).reject("a Dtype or a str");
      is_any |= is_of_kind(dtype, kind.part(one));
    }
    return is_any;
  }
  if (!PyUnicode_Check(kind.object)) return dtype == kind.as<Dtype>();
  const auto name = kind.as<std::string>();
  if (name == "bool") return dtype == bool_;
  if (name == "signed integer") return is_signed(dtype);
  if (name == "unsigned integer") return is_unsigned(dtype);
  if (name == "integral") return is_integer(dtype);
  if (name == "real floating") return is_floating(dtype);
  if (name == "complex floating") return is_complex(dtype);
  if (name == "numeric") return dtype != bool_;
  fail(kind.op, "\"", name, "\" is not one of the array API's kinds: bool, signed integer, ",
       "unsigned integer, integral, real floating, complex floating, numeric.");
}

Dtype dtype_of_either(Argument argument) {
  return is_array(argument.object) ? as_object(argument.object)->value.dtype()
                                   : argument.as<Dtype>();
}

nb::object result_type(Argument all) {
  const nb::tuple items = nb::borrow<nb::tuple>(all.object);
  if (items.empty()) fail(all.op, "At least one array or dtype is needed.");
  Dtype dtype = bool_;
  for (const nb::handle item : items) dtype = promote_types(dtype, dtype_of_either(all.part(item)));
  return dtype_to_python(dtype);
}

struct FloatInfo {
  explicit FloatInfo(Dtype given) : dtype(is_complex(given) ? float32 : given) {
    if (!is_inexact(given)) fail("finfo", given, " is not a floating-point dtype. Use iinfo.");
    const int exponent_bits = dtype == float16 ? 5 : dtype == float64 ? 11 : 8;
    const int largest_exponent = (1 << (exponent_bits - 1)) - 1;
    eps = std::ldexp(1.0, exponent_bits + 1 - 8 * static_cast<int>(size_of(dtype)));
    max = std::ldexp(2 - eps, largest_exponent);
    smallest_normal = std::ldexp(1.0, 1 - largest_exponent);
  }

  Dtype dtype;
  double eps;
  double max;
  double smallest_normal;
};

struct IntegerInfo {
  explicit IntegerInfo(Dtype given) : dtype(given) {
    if (!is_integer(dtype)) fail("iinfo", dtype, " is not an integer dtype.");
    max = std::numeric_limits<uint64_t>::max() >> (64 - 8 * size_of(dtype) + is_signed(dtype));
    min = is_signed(dtype) ? -static_cast<int64_t>(max) - 1 : 0;
  }

  Dtype dtype;
  int64_t min;
  uint64_t max;
};

template <class Info>
nb::class_<Info> bind_info(nb::module_& m, const char* name, const char* doc) {
  return nb::class_<Info>(m, name, doc)
      .def(
          "__init__", [](Info* self, DtypeObject of) { new (self) Info(of.dtype); },
          nb::arg("dtype"))
      .def_prop_ro(
          "bits", [](const Info& self) { return 8 * size_of(self.dtype); }, "Bits in one element.")
      .def_prop_ro(
          "dtype", [](const Info& self) { return dtype_to_python(self.dtype); },
          nb::sig("def dtype(self, /) -> Dtype"), "The dtype that it describes.")
      .def_ro("max", &Info::max, "The largest finite value.");
}

}  // namespace

nb::object dtype_to_python(Dtype dtype) {
  return nb::borrow(dtype_objects[static_cast<int>(dtype)]);
}

Dtype Parameter<Dtype>::from(Argument argument) {
  for (int i = 0; i < kDtypeCount; ++i) {
    if (argument.object == dtype_objects[i]) return static_cast<Dtype>(i);
  }
  argument.reject("a Dtype such as mx.float32");
}

void bind_dtypes(nb::module_& m) {
  nb::class_<DtypeObject>(m, "Dtype", "The type of an array's elements.", nb::is_final())
      .def_prop_ro(
          "size", [](DtypeObject self) { return size_of(self.dtype); }, "Bytes in one element.")
      .def("__repr__",
           [](DtypeObject self) { return concat(package_name(), ".core.", self.dtype); })
      .def("__reduce__", [](DtypeObject self) { return attribute_name(self.dtype); });
  for (int i = 0; i < kDtypeCount; ++i) {
    const auto dtype = static_cast<Dtype>(i);
    dtype_objects[i] = nb::cast(DtypeObject{dtype}).release().ptr();
    m.attr(attribute_name(dtype).c_str()) = nb::handle(dtype_objects[i]);
  }

  nb::enum_<DtypeCategory>(m, "DtypeCategory", "A family of dtypes, for `issubdtype`.")
      .value("complexfloating", DtypeCategory::complexfloating)
      .value("floating", DtypeCategory::floating)
      .value("inexact", DtypeCategory::inexact)
      .value("signedinteger", DtypeCategory::signedinteger)
      .value("unsignedinteger", DtypeCategory::unsignedinteger)
      .value("integer", DtypeCategory::integer)
      .value("number", DtypeCategory::number)
      .value("generic", DtypeCategory::generic)
      .export_values();

  bind_info<FloatInfo>(m, "finfo", "The limits of a floating-point dtype.")
      .def_prop_ro(
          "min", [](const FloatInfo& self) { return -self.max; }, "The lowest finite value.")
      .def_ro("eps", &FloatInfo::eps, "The gap between 1 and the next larger value.")
      .def_ro("smallest_normal", &FloatInfo::smallest_normal,
              "The smallest positive value that has full precision.")
      .def("__repr__", [](const FloatInfo& self) {
        return concat("finfo(min=", -self.max, ", max=", self.max, ", dtype=", self.dtype, ')');
      });
  bind_info<IntegerInfo>(m, "iinfo", "The limits of an integer dtype.")
      .def_ro("min", &IntegerInfo::min, "The lowest value.")
      .def("__repr__", [](const IntegerInfo& self) {
        return concat("iinfo(min=", self.min, ", max=", self.max, ", dtype=", self.dtype, ')');
      });

  def(m, "issubdtype(arg1: Dtype | DtypeCategory, arg2: Dtype | DtypeCategory)",
      "Whether the first is the second, or belongs to it.", is_subtype);
  def(m, "isdtype(dtype, kind: Dtype | str | tuple[Dtype | str, ...])",
      "Whether the dtype is of a kind that the array API names, such as \"integral\".", is_of_kind);
  def(m, "result_type(*arrays_and_dtypes: array | Dtype) -> Dtype",
      "The dtype to which all of these promote.", result_type);
  def(m, "can_cast(from_: array | Dtype, to)", "Whether promoting the two gives `to`.",
      [](Argument from, Dtype to) { return promote_types(dtype_of_either(from), to) == to; });
}

}  // namespace mlx_like::python
