// What reshapes and splits remember for a recording that is to serve other extents. Outside such a
// recording their nodes have no attributes.
#pragma once

#include <optional>

#include "mlx_like/array/array.h"

namespace mlx_like::nodes {

/// Says whether the calling thread's newest recording is shapeless, for as long as it lives.
class ShapelessScope {
 public:
  /// An op that is given one of the `suspects` may have got it from an argument's shape, and so
  /// serves only its own extents.
  explicit ShapelessScope(bool is_shapeless, Shape suspects = {});
  ~ShapelessScope();
  ShapelessScope(const ShapelessScope&) = delete;
  ShapelessScope& operator=(const ShapelessScope&) = delete;

  static bool is_active();
  /// Whether one is active, and takes this number for a constant.
  static bool trusts(int64_t number);
  /// For an array whose extents the program reads, and may compute with. If there are suspects,
  /// which means that the function can be recorded again, it will be for each shape.
  static void note_read_of(const array& a);

 private:
  const Shape suspects_;
  const uint64_t trace_;
  const ShapelessScope* const outer_;
};

/// A reshape as it was asked for: `count` axes from `first` on become `extents`.
struct Regrouping {
  /// That of a whole shape, with a -1. The extents at its ends that repeat the input's are pinned.
  static Regrouping of_all(const Shape& input, const Shape& extents);
  /// Nothing if the node has no attributes.
  static std::optional<Regrouping> of(const Integers& attributes);

  /// Empty unless a ShapelessScope trusts it. The first is `first`.
  Integers attributes() const;
  /// Throws std::invalid_argument if the input does not fit.
  Shape shape_for(std::string_view op, const Shape& input) const;

  int64_t first;
  int64_t count;
  /// One may be -1.
  Shape extents;
  /// So many of them at each end are pinned: they may be constants or come from the input's shape,
  /// and the two agree only while the input keeps those extents.
  int64_t leading = 0;
  int64_t trailing = 0;
};

/// Replaces a -1, and tells whether the shape then has `count` elements.
bool resolve_extents(std::string_view op, Shape& shape, int64_t count);

/// One of `count` equal parts of an axis, which they must divide. Under a ShapelessScope its
/// attributes are these three numbers.
array section(const array& a, int axis, int64_t number, int64_t count, StreamOrDevice s);

}  // namespace mlx_like::nodes
