#include "python/src/binding/stored_error.h"

#include "python/src/binding/errors.h"
#include "python/src/binding/support.h"

namespace mlx_like::python {

StoredError::StoredError(const nb::python_error& error) : exception_(error.value()) {
  std::string summary = type_name_of(error.value());
  try {
    const nb::object message =
        call_python(nb::handle(&PyUnicode_Type), nb::make_tuple(error.value()));
    summary += concat(": ", PyBytes_AS_STRING(owned(PyUnicode_AsUTF8String(message.ptr())).ptr()));
  } catch (const nb::python_error&) {
    summary += ", whose message cannot be printed";
  }
  summary_ = std::make_shared<const std::string>(std::move(summary));
  exception_.set_holder(summary_);
  // They would keep the call's inputs.
  call_support("release_frames", nb::make_tuple(error.value()));
}

void StoredError::restore() const noexcept {
  guarded([this] {
    // It was on its way to a reader when the last array that had it was collected.
    if (exception_.get().is_none()) throw std::runtime_error(*summary_);
    const nb::object copy = call_support("copy_exception", nb::make_tuple(exception_.get()));
    PyErr_SetObject(copy.type().ptr(), copy.ptr());
    return 0;
  });
}

}  // namespace mlx_like::python
