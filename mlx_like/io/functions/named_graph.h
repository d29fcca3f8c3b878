// A function's graph as a file has it. Ops, options and dtypes go by name, and nothing in it
// depends on a device or on how the library numbers things. The names here are part of the file
// format.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/shape.h"

namespace mlx_like::functions {

struct ValueType {
  bool operator==(const ValueType&) const = default;

  Dtype dtype;
  Shape shape;
};

using Option = std::variant<bool, int64_t, double, std::string, Shape>;
using Options = std::map<std::string, Option, std::less<>>;

/// Values are numbered in the order in which they appear: the inputs, and then each op's outputs.
struct Operation {
  std::string name;
  std::vector<size_t> inputs;
  Options options;
  std::vector<ValueType> outputs;
};

struct Signature {
  /// Whether a graph that was recorded for this signature serves the other.
  bool serves(const Signature& call, bool is_shapeless) const;

  std::vector<ValueType> inputs;
  /// The names of the last inputs, in ascending order.
  std::vector<std::string> keywords;
};

struct Graph {
  Signature signature;
  std::vector<Operation> operations;
  std::vector<size_t> outputs;
};

std::string to_string(const ValueType& type);
std::string to_string(const Signature& signature);

// The names of enumerators, in their order.

inline constexpr auto kReductions =
    std::to_array<std::string_view>({"sum", "prod", "max", "min", "argmax", "argmin"});
inline constexpr auto kCombines =
    std::to_array<std::string_view>({"replace", "add", "multiply", "maximum", "minimum"});
inline constexpr auto kScans =
    std::to_array<std::string_view>({"sum", "prod", "max", "min", "logsumexp"});
inline constexpr auto kConvolutionParts =
    std::to_array<std::string_view>({"image", "filter", "result"});
inline constexpr auto kSelections =
    std::to_array<std::string_view>({"shared", "gathered", "segments"});
inline constexpr auto kEncodings =
    std::to_array<std::string_view>({"dense", "affine", "mxfp4", "mxfp8", "nvfp4"});
inline constexpr auto kFactorisations =
    std::to_array<std::string_view>({"lu", "cholesky", "triangular_solve", "qr", "eigh", "eig",
                                     "svd", "pseudo_inverse", "determinant"});

}  // namespace mlx_like::functions
