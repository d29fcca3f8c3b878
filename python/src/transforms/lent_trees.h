#pragma once

#include <vector>

#include "mlx_like/base/address_map.h"
#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// A transform gives its function copies of the caller's trees, so that nobody else who holds them
/// meets a tracer. This carries what the function assigns in the copies back to the caller's own.
class LentTrees {
 public:
  /// The two have one form, with arrays for leaves.
  LentTrees(nb::handle originals, nb::handle copies);

  /// Repeats in the originals each change that was made to a list or a dict of the copies.
  void write_back() const;

 private:
  struct Part {
    nb::object original;
    nb::object copy;
    /// What the copy first held: a container's items, or an array's value.
    nb::object earlier;
  };

  void add(nb::handle original, nb::handle copy);
  void write_back_list(const Part& part) const;
  bool is_dict_untouched(const Part& part) const;
  void write_back_dict(const Part& part) const;
  /// The caller's own object, if this one still stands for it.
  nb::handle original_of(nb::handle item) const;
  bool is_untouched(nb::handle item, nb::handle earlier) const;

  std::vector<Part> parts_;
  AddressMap<size_t> position_of_copy_;
};

}  // namespace mlx_like::python
