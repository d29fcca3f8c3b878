#pragma once

#include <span>
#include <vector>

#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// Puts arrays, in order, in the places of a tree's own, and can put those back. A list or a dict
/// gets new array objects. An array that lies in neither is rebound.
class TreeUpdate {
 public:
  TreeUpdate(nb::handle tree, std::span<const array> arrays);

  /// Restores the places that still exist, but for those that are now part of `kept`.
  void undo_outside(nb::handle kept);

 private:
  struct Change {
    /// A list, a dict, or an array that was rebound.
    nb::object holder;
    nb::object key;
    nb::object earlier;
  };

  /// What must take the tree's place in its container, if anything.
  nb::object update(nb::handle tree, bool can_be_replaced);
  nb::object update_tuple(nb::handle tuple, bool can_be_replaced);
  static void restore(const Change& change);

  std::span<const array> remaining_;
  std::vector<Change> changes_;
  bool has_rebound_ = false;
};

}  // namespace mlx_like::python
