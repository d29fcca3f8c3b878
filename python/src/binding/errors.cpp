#include "python/src/binding/errors.h"

#include <new>

#include "mlx_like/interop/exchange.h"

namespace mlx_like::python {
namespace {

PyObject* argument_error = nullptr;
PyObject* axis_error = nullptr;
PyObject* exchange_error = nullptr;

template <class Error>
bool is(const std::exception& error) {
  return dynamic_cast<const Error*>(&error) != nullptr;
}

PyObject* python_class_of(const std::exception& error) {
  if (is<TypeError>(error)) return argument_error;
  if (is<AxisError>(error)) return axis_error;
  if (is<ExchangeError>(error)) return exchange_error;
  if (is<std::invalid_argument>(error)) return PyExc_ValueError;
  if (is<std::out_of_range>(error)) return PyExc_IndexError;
  if (is<OutOfMemory>(error) || is<std::bad_alloc>(error) || is<std::length_error>(error)) {
    return PyExc_MemoryError;
  }
  if (is<TimeoutError>(error)) return PyExc_TimeoutError;
  return PyExc_RuntimeError;
}

/// Adds a class for a mistake that programs catch under either of two names.
PyObject* value_error_that_is(PyObject* also, nb::module_& m, const char* name, const char* doc) {
  const nb::tuple bases = nb::make_tuple(nb::handle(also), nb::handle(PyExc_ValueError));
  PyObject* error =
      PyErr_NewExceptionWithDoc(concat("mlx_like.core.", name).c_str(), doc, bases.ptr(), nullptr);
  m.attr(name) = nb::handle(error);
  return error;
}

}  // namespace

void set_python_error(std::exception& error) noexcept {
  if (auto* from_python = dynamic_cast<nb::python_error*>(&error)) {
    from_python->restore();
  } else if (const auto* stored = dynamic_cast<const RestorableError*>(&error)) {
    stored->restore();
  } else {
    // A message may quote a path or a file's header, which need not be UTF-8.
    PyErr_Format(python_class_of(error), "%s", error.what());
  }
}

void bind_errors(nb::module_& m) {
  argument_error = value_error_that_is(PyExc_TypeError, m, "ArgumentError",
                                       "An argument that is missing, unknown or of a wrong type.");
  axis_error = value_error_that_is(PyExc_IndexError, m, "AxisError",
                                   "An axis that the array does not have.");
  exchange_error =
      value_error_that_is(PyExc_BufferError, m, "ExchangeError",
                          "Memory that cannot be shared with another framework as asked.");
}

}  // namespace mlx_like::python
