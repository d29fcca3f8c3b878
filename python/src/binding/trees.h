// Trees: lists, tuples and dicts, nested to any depth, with anything else as their leaves.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// One level of a walk or of nested calls. It turns too many, as in a tree that contains itself,
/// into a RecursionError.
class Descent {
 public:
  explicit Descent(const char* where = " in a tree of arrays");
  ~Descent() { Py_LeaveRecursiveCall(); }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
};

/// The arrays among the leaves, in order.
std::vector<array> arrays_in(nb::handle tree);

/// Visits each container, and then what it holds. `visit` must not change them.
void for_each_part(nb::handle tree, const std::function<void(nb::handle)>& visit);

/// What becomes of an instance of a subclass of dict, such as a module.
enum class DictClass : bool { plain, kept };

/// A tree of the same form, with each leaf replaced. Named tuples keep their class.
nb::object map_leaves(nb::handle tree, DictClass dicts,
                      const std::function<nb::object(nb::handle)>& replace);

/// A tuple with these items, which is a named one if `like` is.
nb::object tuple_like(nb::handle like, const nb::list& items);

/// The same tree with a hole in place of each array, so that it keeps none alive.
nb::object skeleton_of(nb::handle tree);
/// Whether a leaf is an array, or a hole for one.
bool is_place_of_array(nb::handle leaf);

/// A copy of a tree or a skeleton with these arrays, in order, in the places of its own.
nb::object refilled(nb::handle tree, std::span<const array> arrays,
                    DictClass dicts = DictClass::kept);

}  // namespace mlx_like::python
