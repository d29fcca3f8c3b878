// Python numbers, which have a kind but no dtype until they meet an array.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "python/src/binding/argument.h"

namespace mlx_like::python {

struct Scalar {
  enum class Kind : uint8_t { boolean, integer, real, complex };

  Kind kind;
  /// For the first two kinds. A value that no dtype holds is clamped to one that none holds either.
  __int128 integer = 0;
  double real = 0;
  double imaginary = 0;

  /// bool, int32, float32 or complex64, unless an integer needs 64 bits.
  Dtype default_dtype() const;

  /// Writes one element. An integer that is too large for the dtype wraps, as in a cast.
  void store(const char* op, Dtype dtype, void* element) const;
  /// A literal. An integer that is too large for the dtype is an error.
  array to_array(const char* op, Dtype dtype) const;
  /// A literal that adopts the dtype of the array that it meets, if its kind allows.
  array beside(const char* op, Dtype partner) const;
};

std::string to_string(const Scalar& scalar);

/// `number` is an int.
Scalar integer_scalar(PyObject* number);

/// Whether it is a NumPy scalar, as opposed to an array of rank 0.
bool is_foreign_scalar(nb::handle object);

/// Empty unless the argument is a Python or NumPy scalar.
std::optional<Scalar> scalar_from(Argument argument);

/// An element as a Python bool, int, float or complex.
nb::object element_to_python(const void* element, Dtype dtype);

}  // namespace mlx_like::python
