// The callable objects that transforms return.
#pragma once

#include <memory>
#include <vector>

#include "python/src/binding/argument.h"

namespace mlx_like {
struct CompiledGraph;
}  // namespace mlx_like

namespace mlx_like::python {

/// The arguments of a vectorcall.
struct Call {
  nb::tuple positional() const;
  nb::dict keywords() const;
  /// (positional, keywords), as one tree.
  nb::tuple tree() const { return nb::make_tuple(positional(), keywords()); }

  /// The positional ones, and then one for each name.
  PyObject* const* values;
  size_t positional_count;
  /// A tuple, or null.
  PyObject* names;
};

/// Calls a function with a tree like that of `Call::tree`.
nb::object call_with_tree(nb::handle function, nb::handle tree);

class Transformed {
 public:
  /// Throws unless the argument is callable.
  explicit Transformed(Argument given);
  virtual ~Transformed() = default;
  Transformed(const Transformed&) = delete;
  Transformed& operator=(const Transformed&) = delete;

  virtual nb::object call(const Call& call) = 0;
  /// Shows the garbage collector the objects that it holds beside `function`.
  virtual int traverse(visitproc /*visit*/, void* /*arg*/) const { return 0; }
  /// Those that it alone holds. They last while the caller keeps the GIL.
  virtual std::vector<const CompiledGraph*> recordings() const { return {}; }
  /// Lets go of the objects that it has come to hold since it was made.
  virtual void clear() {}

  /// Whether the function's first parameter is `self` or `cls`. Only then does it bind to an
  /// instance, so that an activation can be a class's attribute.
  bool is_method() const;

  const nb::object function;
};

/// It has the name, the docstring and the signature of the function.
nb::object to_callable(std::unique_ptr<Transformed> transformed);

/// A public class of such objects, whose `__init__` calls `initialise_callable`.
nb::handle make_callable_class(const char* name, const char* doc, initproc initialise);
void initialise_callable(PyObject* self, std::unique_ptr<Transformed> transformed);
/// Null if the object is no such callable, or is not initialised.
Transformed* transformed_of(PyObject* object);

}  // namespace mlx_like::python
