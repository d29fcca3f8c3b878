// Drawing a graph.
#pragma once

#include <iosfwd>
#include <string>
#include <unordered_map>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// Names for some of a graph's arrays.
class NodeNamer {
 public:
  /// The namer keeps the array alive.
  void set_name(const array& a, std::string name);
  /// Empty if it has none.
  std::string get_name(const array& a) const;

 private:
  /// Each with its array, so that no other node gets that address.
  std::unordered_map<const Node*, std::pair<array, std::string>> names_;
};

/// Writes the ops that the outputs still need, in Graphviz's DOT language. It evaluates nothing.
void export_to_dot(std::ostream& out, const NodeNamer& namer, const std::vector<array>& outputs);
void export_to_dot(std::ostream& out, const std::vector<array>& outputs);

/// The same, of the arguments.
template <class... More>
void export_to_dot(std::ostream& out, const array& output, const More&... more) {
  export_to_dot(out, std::vector<array>{output, more...});
}

}  // namespace mlx_like
