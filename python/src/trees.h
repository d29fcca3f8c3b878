// Trees: lists, tuples and dicts, nested to any depth, with anything else as their leaves.
#pragma once

#include <functional>
#include <vector>

#include "python/src/argument.h"

namespace mlx_like::python {

/// The arrays among the leaves, in order.
std::vector<array> arrays_in(nb::handle tree);

/// What becomes of an instance of a subclass of dict, such as a module.
enum class DictClass : bool { plain, kept };

/// A tree of the same form, with each leaf replaced. Named tuples keep their class.
nb::object map_leaves(nb::handle tree, DictClass dicts,
                      const std::function<nb::object(nb::handle)>& replace);

}  // namespace mlx_like::python
