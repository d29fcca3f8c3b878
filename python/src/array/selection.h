// NumPy's subscripts, in terms of slices, views, gathers and scatters.
#pragma once

#include <vector>

#include "python/src/binding/argument.h"
#include "python/src/binding/array_object.h"

namespace mlx_like::python {

/// The elements that a subscript picks from arrays of one shape, in three stages. Ints and slices
/// cut a *region*. Dropping the ints' axes and adding one for each None gives a *view*. Index
/// arrays then gather from the view.
class Selection {
 public:
  using Scatter = array (*)(const array& a, const std::vector<array>& indices, const array& updates,
                            const std::vector<int>& axes, StreamOrDevice s);

  /// Checks every index that is not an `mx.array`.
  Selection(Argument subscript, const Shape& shape);

  bool has_index_arrays() const { return !indices_.empty(); }

  /// From a Python array. Of what its NumPy views have written, it looks only at what it picks.
  array read(nb::handle source, StreamOrDevice s) const;
  array write(const array& target, const array& values, StreamOrDevice s) const;

  // The stages of `write`, for updates that combine with what is there.

  array view_of(const array& source, StreamOrDevice s) const;
  /// The values, checked against the selection's shape, and without leading axes that it lacks.
  array fitted(const array& values, StreamOrDevice s) const;
  array scatter_into(const array& view, Scatter combine, const array& values,
                     StreamOrDevice s) const;
  array with_view(const array& target, const array& view, StreamOrDevice s) const;

 private:
  void add_range(int64_t start, int64_t count, int64_t step, int64_t extent);
  void add_slice(Argument item, int64_t extent);
  void add_integer(Argument item, int64_t extent);
  void add_index_array(Argument item, int64_t extent);

  /// Whether the first index array is known, and views have written nothing where it points.
  bool picks_only_unwritten(ArrayObject& source) const;
  array view_of_region(array region, StreamOrDevice s) const;

  /// The shape of what `read` gives.
  Shape shape() const;
  /// For each axis of that, the axis of the gather's result.
  std::vector<int> gathered_axes() const;

  const char* op_;
  Shape start_;
  Shape stop_;
  Shape step_;
  Shape count_;
  bool is_whole_ = true;

  std::vector<int> dropped_;  // axes of the region
  std::vector<int> added_;    // axes of the view
  Shape view_shape_;

  std::vector<array> indices_;
  std::vector<int> indexed_;  // axes of the view
  size_t first_indexed_ = 0;  // an axis of the source
  Shape index_shape_;
  /// Where the index arrays' axes go in the result.
  int position_ = 0;
};

}  // namespace mlx_like::python
