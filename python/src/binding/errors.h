#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <stdexcept>
#include <type_traits>

#include "mlx_like/base/error.h"

namespace mlx_like::python {

namespace nb = nanobind;

/// An argument of the wrong type, for use with `fail`.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// A wait whose time ran out.
struct TimeoutError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One that began in Python, and can go back there.
struct RestorableError : std::exception {
  /// Makes it the pending Python error.
  virtual void restore() const noexcept = 0;
};

/// Makes the exception that is being handled the pending Python error.
void set_python_error(std::exception& error) noexcept;

/// Runs the body of a type slot. If it throws, the result is the C API's sign of an error.
template <class Body>
auto guarded(Body&& body) {
  using Result = decltype(body());
  try {
    return body();
  } catch (std::exception& error) {
    set_python_error(error);
    if constexpr (std::is_pointer_v<Result>) {
      return Result{nullptr};
    } else {
      return Result{-1};
    }
  }
}

/// Takes ownership of what a C API function returned, or throws the error that it set.
inline nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

inline const char* type_name_of(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

}  // namespace mlx_like::python
