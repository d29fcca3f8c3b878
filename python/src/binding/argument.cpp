#include "python/src/binding/argument.h"

#include <limits>
#include <utility>

#include "python/src/binding/array_object.h"
#include "python/src/binding/scalar.h"

namespace mlx_like::python {
namespace {

template <class Integer>
[[gnu::noinline]] Integer checked_integer_from(Argument argument) {
  nb::object exact;
  PyObject* number = argument.object;
  if (!PyLong_Check(number)) {
    if (!is_integer_like(number)) argument.reject("an int");
    exact = owned(PyNumber_Index(number));
    number = exact.ptr();
  }
  const Scalar scalar = integer_scalar(number);
  constexpr Integer kLeast = std::numeric_limits<Integer>::min();
  constexpr Integer kMost = std::numeric_limits<Integer>::max();
  if (scalar.integer < kLeast || scalar.integer > kMost) {
    fail(argument.op, "`", argument.name, "` must be between ", kLeast, " and ", kMost, ", not ",
         scalar, ".");
  }
  return static_cast<Integer>(scalar.integer);
}

template <class Integer>
Integer integer_from(Argument argument) {
  if (PyLong_CheckExact(argument.object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongAndOverflow(argument.object, &overflow);
    if (overflow == 0 && std::in_range<Integer>(value)) return static_cast<Integer>(value);
  }
  return checked_integer_from<Integer>(argument);
}

}  // namespace

void Argument::reject(std::string_view expected) const {
  fail<TypeError>(op, "`", name, "` must be ", expected, ", not ", type_name_of(object), ".");
}

bool is_integer_like(nb::handle object) {
  if (PyLong_Check(object.ptr())) return true;
  if (PyTuple_CheckExact(object.ptr()) || PyIndex_Check(object.ptr()) == 0) return false;
  if (is_array(object)) {
    const array& value = as_object(object)->value;
    return value.ndim() == 0 && is_integer(value.dtype());
  }
  // Every NumPy array has `__index__`, but only one of rank 0 has no length.
  if (PyObject_Length(object.ptr()) >= 0) return false;
  PyErr_Clear();
  return true;
}

nb::tuple items_of(Argument sequence, std::string_view expected) {
  if (PyTuple_CheckExact(sequence.object)) return nb::borrow<nb::tuple>(sequence.object);
  if (PySequence_Check(sequence.object) == 0 || PyUnicode_Check(sequence.object)) {
    sequence.reject(expected);
  }
  return nb::borrow<nb::tuple>(owned(PySequence_Tuple(sequence.object)));
}

bool Parameter<bool>::from(Argument argument) {
  if (PyBool_Check(argument.object)) return argument.object == Py_True;
  const std::optional<Scalar> scalar = scalar_from(argument);
  if (!scalar || scalar->kind > Scalar::Kind::integer) argument.reject("a bool");
  return scalar->integer != 0;
}

int Parameter<int>::from(Argument argument) { return integer_from<int>(argument); }
int64_t Parameter<int64_t>::from(Argument argument) { return integer_from<int64_t>(argument); }
uint64_t Parameter<uint64_t>::from(Argument argument) { return integer_from<uint64_t>(argument); }

double Parameter<double>::from(Argument argument) {
  if (PyFloat_CheckExact(argument.object)) return PyFloat_AS_DOUBLE(argument.object);
  if (PyNumber_Check(argument.object) == 0 || PyComplex_Check(argument.object)) {
    argument.reject("a float");
  }
  const double value = PyFloat_AsDouble(argument.object);
  if (value == -1.0 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

float Parameter<float>::from(Argument argument) {
  return static_cast<float>(argument.as<double>());
}

std::string Parameter<std::string>::from(Argument argument) {
  if (!PyUnicode_Check(argument.object)) argument.reject("a str");
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(argument.object, &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<size_t>(size)};
}

}  // namespace mlx_like::python
