// From Python objects to the types that C++ functions take.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "mlx_like/array/array.h"
#include "python/src/binding/array_object.h"
#include "python/src/binding/errors.h"

namespace mlx_like::python {

/// Specialised for each type that a bound function can take: `from(Argument)` converts, and
/// `annotation()` is the type as the stubs write it.
template <class T>
struct Parameter;

/// An object that was passed to an op, with the names that an error about it needs.
struct Argument {
  PyObject* object;
  const char* op;
  const char* name;

  template <class T>
  T as() const {
    return Parameter<T>::from(*this);
  }
  bool is_none() const { return object == Py_None; }
  /// Something found inside this argument.
  Argument part(nb::handle inner) const { return {inner.ptr(), op, name}; }
  /// Throws the TypeError that says what the argument should have been.
  [[noreturn]] void reject(std::string_view expected) const;
};

inline bool is_list_or_tuple(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// Whether it is an int or stands for one, as NumPy's integers and integer arrays of rank 0 do.
bool is_integer_like(nb::handle object);

/// The items of a sequence, in a tuple that Python code cannot change while they are converted.
nb::tuple items_of(Argument sequence, std::string_view expected);

#define MLX_LIKE_PARAMETER(Type, text)               \
  template <>                                        \
  struct Parameter<Type> {                           \
    static Type from(Argument argument);             \
    static std::string annotation() { return text; } \
  }

MLX_LIKE_PARAMETER(bool, "bool");
MLX_LIKE_PARAMETER(int, "int");
MLX_LIKE_PARAMETER(int64_t, "int");
MLX_LIKE_PARAMETER(uint64_t, "int");
MLX_LIKE_PARAMETER(float, "float");
MLX_LIKE_PARAMETER(double, "float");
MLX_LIKE_PARAMETER(std::string, "str");
MLX_LIKE_PARAMETER(array, "Operand");
MLX_LIKE_PARAMETER(std::vector<array>, "Sequence[Operand]");
MLX_LIKE_PARAMETER(Dtype, "Dtype");
MLX_LIKE_PARAMETER(Device, "Device | DeviceType");
MLX_LIKE_PARAMETER(Stream, "Stream");
MLX_LIKE_PARAMETER(StreamOrDevice, "StreamOrDevice");

#undef MLX_LIKE_PARAMETER

template <>
struct Parameter<ArrayObject*> {
  static ArrayObject* from(Argument argument) {
    if (!is_array(argument.object)) argument.reject("an array");
    return as_object(argument.object);
  }
  static std::string annotation() { return "array"; }
};

/// Left for the function to convert. It is most often an operand whose dtype depends on another's.
template <>
struct Parameter<Argument> {
  static Argument from(Argument argument) { return argument; }
  static std::string annotation() { return "Operand"; }
};

template <class T>
struct Parameter<std::optional<T>> {
  static std::optional<T> from(Argument argument) {
    if (argument.is_none()) return std::nullopt;
    return argument.as<T>();
  }
  static std::string annotation() { return concat(Parameter<T>::annotation(), " | None"); }
};

/// A shape or a list of axes.
template <class Vector>
requires std::is_integral_v<typename Vector::value_type>
struct Parameter<Vector> {
  static Vector from(Argument argument) {
    using Integer = typename Vector::value_type;
    if (is_integer_like(argument.object)) return Vector{argument.as<Integer>()};
    const nb::tuple items = items_of(argument, "an int or a sequence of ints");
    const Py_ssize_t count = PyTuple_GET_SIZE(items.ptr());
    Vector values;
    values.reserve(count);
    for (Py_ssize_t i = 0; i < count; ++i) {
      values.push_back(argument.part(PyTuple_GET_ITEM(items.ptr(), i)).as<Integer>());
    }
    return values;
  }
  static std::string annotation() { return "int | Sequence[int]"; }
};

/// An instance of a class that nanobind binds.
template <class T>
struct Parameter<T*> {
  static T* from(Argument argument) {
    if (!nb::isinstance<T>(argument.object) || !nb::inst_ready(argument.object)) {
      argument.reject("an initialised " + annotation());
    }
    return nb::inst_ptr<T>(argument.object);
  }
  static std::string annotation() { return nb::str(nb::type<T>().attr("__name__")).c_str(); }
};

}  // namespace mlx_like::python
