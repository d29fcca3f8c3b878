// Functions, their arguments and their exceptions that a graph holds, out of Python's sight.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

namespace mlx_like::python {

namespace nb = nanobind;

/// Like a SharedObject, but it lets go of the function once a cycle is all that keeps its holder
/// (transforms/cycles.cpp). Everything but copying and destroying it needs the GIL.
class GraphCallback {
 public:
  struct Held {
    /// A node's action or rules, or a failure's StoredError.
    std::weak_ptr<const void> holder;
    std::weak_ptr<nb::object> function;
  };

  explicit GraphCallback(nb::handle function);

  /// Says who has all its lasting copies.
  void set_holder(const std::shared_ptr<const void>& holder) const;
  nb::handle get() const { return *function_; }

  /// Those whose holders are alive.
  static const std::vector<Held>& all();

 private:
  std::shared_ptr<nb::object> function_;
};

}  // namespace mlx_like::python
