#pragma once

#include <exception>
#include <string>

#include "python/src/binding/errors.h"
#include "python/src/binding/graph_callback.h"

namespace mlx_like::python {

/// A Python exception in a form that the core may keep. Unlike `nb::python_error`, any thread may
/// destroy it, and it can be raised many times.
class StoredError : public RestorableError {
 public:
  /// Needs the GIL.
  explicit StoredError(const nb::python_error& error);

  const char* what() const noexcept override { return summary_->c_str(); }

  /// Makes a copy of it the pending Python error. The original would gather each reader's frames in
  /// its traceback, and with them the array that holds it, in a cycle that Python cannot see.
  void restore() const noexcept override;

  /// What stands for it and its copies among the holders of GraphCallbacks.
  const void* holder() const { return summary_.get(); }

 private:
  GraphCallback exception_;
  std::shared_ptr<const std::string> summary_;
};

}  // namespace mlx_like::python
