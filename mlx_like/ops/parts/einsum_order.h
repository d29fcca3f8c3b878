// What an einsum means, and the order in which to compute it. No array is involved.
#pragma once

#include <array>
#include <bitset>
#include <string>
#include <string_view>
#include <vector>

#include "mlx_like/base/shape.h"

namespace mlx_like::contraction {

/// One for each axis: its letter, or for an axis of "..." how many of those follow it.
using Labels = std::string;
using LabelSet = std::bitset<128>;

LabelSet set_of(const Labels& labels);

struct Equation {
  /// Throws unless the subscripts are well formed and fit the shapes.
  Equation(std::string_view op, std::string_view subscripts, const std::vector<Shape>& shapes);

  int64_t extent(char label) const { return extents[static_cast<unsigned char>(label)]; }
  Shape shape_of(const Labels& labels) const;
  /// The product of the extents.
  double volume(const LabelSet& labels) const;

  std::vector<Labels> inputs;
  Labels output;
  /// For each input, the labels along which it varies: those whose extent there is not 1.
  std::vector<LabelSet> varying;
  std::array<int64_t, 128> extents{};
};

/// Removes two operands from the list, and appends their product.
struct Step {
  int first;
  int second;
  /// The labels of the two, and those of them that are still needed afterwards.
  LabelSet involved;
  LabelSet kept;
};

/// Each step takes the pair that shrinks the data most, among those that share a label if any do.
std::vector<Step> greedy_order(const Equation& equation);

}  // namespace mlx_like::contraction
