#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace mlx_like::cuda {

/// Where users' kernels find the toolkit's headers.
struct ToolkitHeaders {
  /// Looks beside the compiler's library, which serves both a toolkit and NVIDIA's pip packages,
  /// and then in `toolkit_roots()`.
  explicit ToolkitHeaders(const std::filesystem::path& nvrtc_library);

  /// Those that exist, in the order of search.
  std::vector<std::string> folders;
  /// Changes when headers are installed, removed or upgraded there.
  std::string stamp;
};

/// The paths and contents of the user's own files that a source includes, at any depth, as text for
/// a cache's key. It is empty if there are none.
std::string stamp_of_own_headers(std::string_view source);

}  // namespace mlx_like::cuda
