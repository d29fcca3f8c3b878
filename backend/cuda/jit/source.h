// The text of kernels. It only names what the headers in kernels/ define.
#pragma once

#include <string>
#include <vector>

#include "backend/cuda/jit/variant.h"
#include "mlx_like/runtime/program.h"

namespace mlx_like::cuda {

/// Every source defines one kernel, of this name.
inline constexpr const char* kKernelName = "mlx_like_kernel";

/// The kernel takes FusedParameters.
std::string fused_source(const Program& program, const Profile& profile, const Variant& variant);

/// The members of a struct that runs the program in a bundle (kernels/common/bundle.cuh).
std::string piece_source(const Program& program, const Profile& profile, const Variant& variant);

/// How a program's operands change within another kernel. Both lists go by slot.
struct Embedding {
  /// An expression that takes the place of a load, or nothing.
  std::vector<std::string> loads;
  /// The destinations to which a store goes (kernels/fused/tile.cuh).
  std::vector<std::vector<std::string>> stores;
  /// Whether its first loads are only those that are likely to be weights, as a norm's are.
  /// Otherwise they are all that need no reduction, and nothing that is replaced.
  bool starts_with_weights = false;
};

/// The text of a program with an `embedded_variant`. It works on the tile `at`, and if it reduces,
/// on `row` and with `team`.
struct EmbeddedSource {
  /// The members of the struct Variant.
  std::string variant;
  /// Calls `warm_operand` for each load.
  std::string warming;
  /// Its first loads, and all the rest.
  std::string loads;
  std::string body;
};

EmbeddedSource embedded_source(const Program& program, const Profile& profile,
                               const Variant& variant, const Embedding& embedding);

}  // namespace mlx_like::cuda
