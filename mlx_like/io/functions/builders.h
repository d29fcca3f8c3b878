// How each op of a file is built. A file may be wrong in any way, so these go through the public
// ops, or check all that the node's contract asks.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/base/error.h"
#include "mlx_like/io/functions/named_graph.h"

namespace mlx_like::functions {

/// An op with its operands. Whatever is asked of it and is not there throws std::invalid_argument.
struct Use {
  void require(bool holds, std::string_view what) const {
    if (!holds) fail(operation.name, "It needs ", what, ".");
  }

  const array& operator[](size_t position) const {
    require(position < inputs.size(), "more inputs");
    return inputs[position];
  }

  /// As it was recorded. Only an op that no shapeless graph has may read the shape.
  const ValueType& result() const { return operation.outputs.front(); }

  template <class T>
  const T& option(std::string_view name) const {
    const auto found = operation.options.find(name);
    const T* value = found == operation.options.end() ? nullptr : std::get_if<T>(&found->second);
    if (value == nullptr) fail(operation.name, "Its option '", name, "' is missing or mistyped.");
    return *value;
  }

  bool flag(std::string_view name) const { return option<bool>(name); }
  int small(int64_t number) const {
    require(number >= -1024 && number <= 1024, "smaller numbers as its options");
    return static_cast<int>(number);
  }
  int small(std::string_view name) const { return small(option<int64_t>(name)); }
  std::vector<int> axes() const {
    std::vector<int> all;
    for (const int64_t axis : option<Shape>("axes")) all.push_back(small(axis));
    return all;
  }

  /// The enumerator of an option that is one of these names.
  template <class Enum>
  Enum choice(std::string_view name, std::span<const std::string_view> names) const {
    const auto& given = option<std::string>(name);
    const auto found = std::ranges::find(names, given);
    if (found == names.end()) fail(operation.name, "It has no ", name, " '", given, "'.");
    return static_cast<Enum>(found - names.begin());
  }

  const Operation& operation;
  std::vector<array> inputs;
};

struct Builder {
  std::string_view name;
  std::vector<array> (*build)(const Use& use);
};

/// For a function that gives one array.
template <array (*kBuild)(const Use&)>
std::vector<array> one(const Use& use) {
  return {kBuild(use)};
}

std::span<const Builder> primitive_builders();
std::span<const Builder> routine_builders();

}  // namespace mlx_like::functions
