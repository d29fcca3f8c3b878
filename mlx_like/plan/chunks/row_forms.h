// Which items can be computed a few rows at a time. A value's *rows* are the points of its first
// axes, which have a given number of them in all. Its *width* is the number of elements in a row.
#pragma once

#include <optional>
#include <vector>

#include "mlx_like/plan/lower/flatten.h"

namespace mlx_like::plan {

/// What an item needs of one input, to compute some of its rows.
struct RowOperand {
  enum class Role : uint8_t {
    shared,   ///< all of it
    rows,     ///< the same rows
    columns,  ///< those columns of a matrix
    counter,  ///< nothing, since it is a gather's index that only says which row this is
  };

  Role role = Role::shared;
  /// For rows and columns: the input's shape, once it is repeated to have all of them.
  Syms shape = {};
  /// The last of the axes that count them.
  size_t axis = 0;
};

struct RowForm {
  enum class Kind : uint8_t {
    rows,        ///< each row comes from the same row of the inputs
    transposed,  ///< a matrix whose columns are its input's rows
    sum,         ///< a sum over the rows
  };

  Kind kind = Kind::rows;
  /// Unless it is a sum, the last of the axes that count the rows.
  size_t axis = 0;
  std::vector<RowOperand> operands = {};
};

/// Each function gives nothing if the item has no such form.
class RowForms {
 public:
  /// `rows` is more than 1.
  RowForms(const std::vector<Item>& items, const std::vector<Syms>& shapes, Symbols& symbols,
           Sym rows)
      : items_(items), shapes_(shapes), symbols_(symbols), rows_(rows) {}

  std::optional<RowForm> row_by_row(ItemId id);
  std::optional<RowForm> transposed(ItemId id);
  /// A reduction over the rows, or a matmul that has them as its depth.
  std::optional<RowForm> sum(ItemId id);

 private:
  std::optional<size_t> last_row_axis(const Syms& shape);
  std::optional<RowOperand> rows_of(ItemId id);
  RowOperand repeated(ItemId id, const Syms& shape, size_t axis) const;
  bool keeps_rows_apart(const Item& item, size_t axis);
  bool add_gather_operands(const Item& item, RowForm& form);
  bool counts_along(ItemId index, size_t axis, Sym extent);

  const std::vector<Item>& items_;
  const std::vector<Syms>& shapes_;
  Symbols& symbols_;
  Sym rows_;
};

/// Whether it is a matmul or a projection whose rows all meet the same weights.
bool has_shared_weights(const Item& item, const std::vector<Item>& items);

}  // namespace mlx_like::plan
