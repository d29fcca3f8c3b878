#include "python/src/errors.h"

#include <new>

#include "mlx_like/interop/exchange.h"
#include "python/src/module.h"
#include "python/src/stored_error.h"

namespace mlx_like::python {
namespace {

PyObject* axis_error = nullptr;
PyObject* exchange_error = nullptr;

template <class Error>
bool is(const std::exception& error) {
  return dynamic_cast<const Error*>(&error) != nullptr;
}

PyObject* python_class_of(const std::exception& error) {
  if (is<TypeError>(error)) return PyExc_TypeError;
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

}  // namespace

void set_python_error(std::exception& error) noexcept {
  if (auto* from_python = dynamic_cast<nb::python_error*>(&error)) {
    from_python->restore();
  } else if (const auto* stored = dynamic_cast<const StoredError*>(&error)) {
    stored->restore();
  } else {
    // A message may quote a path or a file's header, which need not be UTF-8.
    PyErr_Format(python_class_of(error), "%s", error.what());
  }
}

void bind_errors(nb::module_& m) {
  const nb::tuple bases =
      nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_IndexError));
  axis_error = PyErr_NewExceptionWithDoc(
      "mlx_like.core.AxisError", "An axis that the array does not have.", bases.ptr(), nullptr);
  m.attr("AxisError") = nb::handle(axis_error);

  const nb::tuple exchange_bases =
      nb::make_tuple(nb::handle(PyExc_BufferError), nb::handle(PyExc_ValueError));
  exchange_error =
      PyErr_NewExceptionWithDoc("mlx_like.core.ExchangeError",
                                "Memory that cannot be shared with another framework as asked.",
                                exchange_bases.ptr(), nullptr);
  m.attr("ExchangeError") = nb::handle(exchange_error);
}

}  // namespace mlx_like::python
